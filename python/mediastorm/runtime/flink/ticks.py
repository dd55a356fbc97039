"""A stream that never rests. PyFlink opens an operator only at its first value, so one with a thread needs these."""

from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway

from mediastorm.runtime.flink.batching import table_environment


def ticks(env: StreamExecutionEnvironment) -> DataStream:
    """Empty bytes, once a second in each subtask."""
    tables, rate = table_environment(env), env.get_parallelism()
    tables.execute_sql(
        f"CREATE TABLE ticks (tick BOOLEAN) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}')"
    )
    empty, types = (
        tables.sql_query("SELECT CAST(x'' AS BYTES) FROM ticks"),
        get_gateway().jvm.org.apache.flink.table.api,
    )
    stream = tables._j_tenv.toDataStream(empty._j_table, types.DataTypes.BYTES())
    step = stream.getTransformation()
    while step.getInputs():
        step = step.getInputs()[0]
    step.setUid("ticks")
    step.setName("ticks")
    return DataStream(stream)
