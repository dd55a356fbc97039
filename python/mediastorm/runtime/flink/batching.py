"""Batch in the JVM, so that Python is called once for thousands of messages.

A `BatchFunction` runs as one of Flink's vectorised functions: the JVM gathers rows in an Arrow batch, in their order,
and hands it over when it is full, when its time is up, and before every checkpoint. So nothing waits in state.

Flink counts only rows. To bound a batch's bytes too, a large value is followed by empty rows that take up its room.
"""

import gc
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from pyflink.table import DataTypes, ScalarFunction, StreamTableEnvironment, Table
from pyflink.table.expressions import col
from pyflink.table.udf import FunctionContext, udf

from mediastorm.io.allocator import HeapTrimmer
from mediastorm.runtime.flink.workers import Operator


@dataclass(frozen=True)
class BatchLimits:
    """A batch holds at most `rows` values, and `size` bytes before its last one. It waits `ms` to twice that."""

    ms: int
    rows: int = 8192
    size: int = 8 * 2**20


BATCHED = ", in batches"  # ends the description of a batch function's operator
_YOUNG_OBJECTS = 50_000  # at Python's 700, the collector walks a batch's parsed JSON for as long as parsing it took


class BatchFunction(Operator):
    """It may keep nothing of a batch beyond its call, since a checkpoint can follow at once."""

    def open(self, context: FunctionContext) -> None:
        pass

    def process(self, batch: Any) -> Iterable[bytes | None]:
        """`batch` is `Messages` if it comes from a topic, and else a list of bytes. None is no output."""
        raise NotImplementedError


class PickleBatch(BatchFunction):
    def process(self, batch: Any) -> list[bytes]:
        return [pickle.dumps(batch)]


class _Vectorised(ScalarFunction):
    """Flink wants a result for every row, so the first row carries those of the batch."""

    def __init__(self, function: BatchFunction, unpack: Callable[..., Any]) -> None:
        self._function, self._unpack = function, unpack

    def open(self, context: FunctionContext) -> None:
        gc.set_threshold(_YOUNG_OBJECTS)
        self._function.open(context)
        self._heap = HeapTrimmer()

    def close(self) -> None:
        self._function.close()

    def eval(self, places: pd.Series, *columns: pd.Series) -> pd.Series:
        self._heap.trim_if_grown()
        results, real = np.empty(len(places), object), places.to_numpy() == 1
        if real.any():
            results[0] = list(self._function.process(self._unpack(*(column.values[real] for column in columns))))
        return pd.Series(results, copy=False)


def table_environment(env: StreamExecutionEnvironment) -> StreamTableEnvironment:
    tables = StreamTableEnvironment.create(env)
    tables.get_config().set("table.local-time-zone", "UTC")
    return tables


def in_batches(
    stream: DataStream,
    function: BatchFunction,
    name: str,
    limits: BatchLimits,
    parallelism: int | None = None,
    routed: bool = False,
) -> DataStream:
    """`batched`, for a stream of bytes."""
    env = StreamExecutionEnvironment(stream._j_data_stream.getExecutionEnvironment())
    tables, subtasks = table_environment(env), parallelism or env.get_parallelism()
    table = tables.from_data_stream(stream)
    table = table.select(col(table.get_resolved_schema().get_column_names()[-1]).alias("payload"))
    return batched(tables, table, np.ndarray.tolist, function, name, limits, subtasks, routed)


def batched(
    tables: StreamTableEnvironment,
    table: Table,
    unpack: Callable[..., Any],
    function: BatchFunction,
    name: str,
    limits: BatchLimits,
    parallelism: int,
    routed: bool = False,
    payload: str = "payload",
) -> DataStream:
    """The function's outputs, as a stream of bytes. If `routed`, a batch's i-th output goes to subtask i.

    The table's first column is `payload`, and the function gets the SQL expression of that name in its place. `unpack`
    makes the function's batch of an array for each column.
    """
    result = DataTypes.ARRAY(DataTypes.BYTES())
    vectorised = udf(_Vectorised(function, unpack), result_type=result, func_type="pandas", name=name)
    tables.create_temporary_system_function("batch", vectorised)
    tables.create_temporary_view("input", table)
    columns = {column: f"`{column}`" for column in table.get_resolved_schema().get_column_names()}
    given = [
        f"CASE WHEN place = 1 THEN {sql} END" if column in ("payload", "key") else sql
        for column, sql in (columns | {"payload": payload}).items()
    ]
    outputs = tables.sql_query(f"""
        SELECT {"number - 1, " * routed}output
        FROM (
            SELECT batch(place, {", ".join(given)}) AS outputs
            FROM (SELECT *, {_room(limits)} AS room FROM input)
            CROSS JOIN UNNEST(room) WITH ORDINALITY AS filler (nothing, place)
        )
        CROSS JOIN UNNEST(outputs) WITH ORDINALITY AS each_one (output, number)
        WHERE output IS NOT NULL
    """)
    jvm = get_gateway().jvm
    types, java = jvm.org.apache.flink.table.api.DataTypes, tables._j_tenv
    stream = java.toDataStream(outputs._j_table) if routed else java.toDataStream(outputs._j_table, types.BYTES())
    _label(stream.getTransformation(), name, parallelism, limits)
    if routed:
        stream = stream.partitionCustom(
            jvm.org.apache.flink.python.legacy.IdPartitioner(), jvm.PartitionCustomKeySelector()
        )
    return DataStream(stream)


def _room(limits: BatchLimits) -> str:
    """SQL for an array with an element for each row that a payload counts as. SQL can only measure bytes by cutting."""
    unit, sizes = limits.size // limits.rows, (2**power for power in range(limits.rows.bit_length() - 1))
    steps = " ".join(f"WHEN CAST(payload AS VARBINARY({rows * unit})) = payload THEN {rows}" for rows in sizes)
    return f"SPLIT('x' || REPEAT(',', CASE WHEN payload IS NULL THEN 1 {steps} ELSE {limits.rows} END - 1), ',')"


def _label(step: Any, name: str, parallelism: int, limits: BatchLimits) -> None:
    """Give the operators that SQL has just made their name, parallelism and limits, back to its input."""
    while step.getInputs():
        made = step.getName()
        step.setParallelism(parallelism)
        step.setName(name if "Python" in made else "rows")
        step.setDescription(name + BATCHED if "Python" in made else "rows")
        if "Python" in made:
            # Not in the table's settings, which Flink copies to the whole job.
            for key, value in {
                "bundle.time": limits.ms,
                "bundle.size": limits.rows,
                "arrow.batch.size": limits.rows,
            }.items():
                step.getOperator().getConfiguration().setString(f"python.fn-execution.{key}", str(value))
        if made.startswith("DataStreamToTable"):
            return
        step = step.getInputs()[0]
