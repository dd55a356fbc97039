"""Put every timer of a Python operator into the checkpoint that holds the state it belongs to.

PyFlink registers a worker's timers by mail to the task's thread. A checkpoint ends the open bundle and takes its
snapshot without reading that mail, so it has the bundle's state and lacks its timers. Only a watermark makes PyFlink
catch up, with `drainUnregisteredTimers`. An operator chained behind it makes that call for a checkpoint too.

Flink compiles the operator, as it does those of its SQL, so no cluster needs a patched jar.
"""

from pyflink.common import Configuration
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from pyflink.util.java_utils import to_jarray

from mediastorm.runtime.flink.batching import BATCHED

_SOURCE = """
import java.lang.reflect.*;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.operators.python.AbstractPythonFunctionOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.*;

public class DrainTimers extends AbstractStreamOperator implements OneInputStreamOperator {
    public DrainTimers(Object[] unused, StreamTask task, StreamConfig config, Output out, ProcessingTimeService time) {
        setup(task, config, out);
        setProcessingTimeService(time);
    }

    public void processElement(StreamRecord record) {}

    // Flink calls this down the chain, so the Python operator has ended its bundle.
    public void prepareSnapshotPreBarrier(long checkpoint) throws Exception {
        Field head = StreamTask.class.getDeclaredField("mainOperator");
        Method drain = AbstractPythonFunctionOperator.class.getDeclaredMethod("drainUnregisteredTimers");
        head.setAccessible(true);
        drain.setAccessible(true);
        drain.invoke(head.get(getContainingTask()));
    }
}
"""


def checkpoint_timers(env: StreamExecutionEnvironment) -> None:
    """For every keyed Python operator of a finished graph. Each is the head of its task's chain."""
    jvm, graph = get_gateway().jvm, env._j_stream_execution_environment
    flink = jvm.org.apache.flink
    env.configure(Configuration().set_string("pipeline.operator-chaining.enabled", "true"))
    python, runtime = flink.python.util.PythonConfigUtil, flink.table.runtime
    # Python operators are fused first: one that already had a second reader would be left as it is.
    python.configPythonOperator(graph)
    flink.python.chain.PythonOperatorChainingOptimizer.apply(graph)
    code = runtime.generated.GeneratedOperator(
        "DrainTimers", _SOURCE, to_jarray(jvm.Object, []), flink.configuration.Configuration()
    )
    for step in list(graph.getTransformations()):
        if python.isPythonDataStreamOperator(step) and "getStateKeyType" in dir(step) and step.getStateKeyType():
            factory = runtime.operators.CodeGenOperatorFactory(code)
            drain = flink.streaming.api.transformations.OneInputTransformation(
                step, "timers", factory, step.getOutputType(), step.getParallelism()
            )
            drain.setChainingStrategy(flink.streaming.api.operators.ChainingStrategy.ALWAYS)
            graph.addOperator(drain)
        elif (step.getDescription() or "").endswith(BATCHED):
            # Fusing listed this batch function, and PyFlink would give what is listed the job's own bundle limits.
            graph.getTransformations().remove(step)
