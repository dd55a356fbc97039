"""A job for `flink run -py timer_job.py NAME` in which only checkpoints end bundles, and the first timer crashes."""

from pyflink.common import Types
from pyflink.datastream import KeyedProcessFunction
from pyflink.datastream.state import ListStateDescriptor

from mediastorm.runtime.contract import Job
from mediastorm.runtime.flink.environment import run_job
from mediastorm.runtime.flink.kafka_source import bytes_type


class CrashOnce(KeyedProcessFunction):
    def open(self, context):
        self.attempt = context.get_attempt_number()
        self.held = context.get_list_state(ListStateDescriptor("held", bytes_type()))

    def process_element(self, keyed, ctx):
        self.held.add(keyed[1])
        ctx.timer_service().register_processing_time_timer(ctx.timer_service().current_processing_time())

    def on_timer(self, timestamp, ctx):
        if not self.attempt:
            raise RuntimeError("the crash that the test wants")
        if held := b"".join(self.held.get()):
            yield held
        self.held.clear()


class TimerJob(Job):
    name, inputs, outputs = "timer", ("in",), ("out",)

    def build(self, submission):
        config = {"python.fn-execution.bundle.time": "3600000"}
        config |= {"execution.checkpointing.interval": "1 s", "execution.checkpointing.min-pause": "1 s"}
        env = submission.environment(config=config)
        gathered = (
            submission.read(env, "in")
            .map(lambda row: ("key", row[0]), Types.TUPLE([Types.STRING(), bytes_type()]))
            .key_by(lambda keyed: keyed[0], Types.STRING())
            .process(CrashOnce(), bytes_type())
        )
        submission.write({"out": gathered})
        submission.start(env)


run_job(TimerJob())
