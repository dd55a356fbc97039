"""The `pivots` job: it chooses pivots from the `records` topic, keeps their table, and verifies each new photo.

    records > SIEVE > SELECT > the pivots, in the store > TABLE
           \\> AWAIT > VERDICT > AMEND > duplicates                    (duplicates/job.py)

Only pivots wait in state, and losing those would change no answer. So it can resume from committed offsets.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedProcessFunction, ProcessFunction, RuntimeContext
from pyflink.datastream.state import ValueStateDescriptor

from mediastorm.errors import InputError
from mediastorm.index.derived import parse_derived
from mediastorm.index.pivots.selection import SAMPLE
from mediastorm.index.storage import pivot_sets, rows
from mediastorm.index.storage.loads import Meter
from mediastorm.index.storage.pivot_table import fill_table, remove_strays
from mediastorm.index.workers import Metered, Target
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.pivots.declaration import JOB
from mediastorm.records.parsing.messages import parse_message
from mediastorm.runtime.flink.environment import Submission
from mediastorm.runtime.flink.kafka_source import bytes_type
from mediastorm.runtime.flink.workers import Background

_REFRESH_SECONDS = 1
_STRAY_SECONDS = 300
_SMALL_ROWS, _SMALL_SECONDS = 1000, 5  # Small segments are quickly scanned, and most are compacted away within seconds.
_PHOTO_BUNDLE = 10  # Verdicts leave only when their whole bundle is done, and a checkpoint waits for it too.


class Sieve(Metered, ProcessFunction):
    """Passes on the vectors that are far from every known pivot. TABLE works beside it, as it holds no stream data."""

    stage = "SIEVE"

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._read_at = self._cleaned_at = self._small_at = -float(_STRAY_SECONDS)
        self._table_meter = Meter(self._stored, "TABLE", *self._worker)
        self._table = Background(f"the pivot table of {self._target.name}", self._fill_table, _REFRESH_SECONDS)
        self.opened.callback(self._table.stop)

    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Iterator[bytes]:
        if time.monotonic() - self._read_at >= _REFRESH_SECONDS:
            self._pivots = pivot_sets.read_pivots(self._stored, self._stored.manifest().pivots)
            self._read_at = time.monotonic()
        if self._pivots.is_full:
            return
        start, spec = time.monotonic(), self._target.spec
        try:
            with blaming_the_message:
                derived = parse_derived(value[0], spec, "") if spec.features else None
                vectors = (derived.records if derived else parse_message(value[0], spec, "")[0]).vectors
                far = self._pivots.far(vectors)
        except InputError:
            return  # `index` reports what is bad, and no answer depends on which vectors become pivots
        self._meter.add(len(vectors), start)
        if len(far):
            yield rows.frame({}, [far])

    def _fill_table(self) -> bool:
        start, least_rows = time.monotonic(), _SMALL_ROWS
        if start - self._small_at >= _SMALL_SECONDS:
            self._small_at, least_rows = start, 1
        if count := fill_table(self._stored, *self._worker, least_rows):
            self._table_meter.add(count, start)
        elif self._worker[0] == 0 and start - self._cleaned_at >= _STRAY_SECONDS:
            remove_strays(self._stored)
            self._cleaned_at = start
        return count > 0


class Select(Metered, KeyedProcessFunction):
    """All candidates meet under one key. Its state has the first sample while that is gathered, and then the pivots.

    After a restore the state can be behind the store, so it only saves work: the stored set has the last word.
    """

    stage = "SELECT"

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._state = context.get_state(ValueStateDescriptor("selection", bytes_type()))

    def process_element(self, value: bytes, ctx: KeyedProcessFunction.Context) -> Iterator[bytes]:
        start, spec, id = time.monotonic(), self._target.spec, self._stored.manifest().pivots
        arrived = np.frombuffer(bytes(rows.unframe(value)[1][0]), spec.dtype).reshape(-1, spec.dim)
        header, parts = rows.unframe(saved) if (saved := self._state.value()) else ({"id": None}, [])
        known = pivot_sets.decode(spec, parts[0]) if header["id"] == id else None
        stale = known is None or not known.largest  # another writer may have estimated it
        if known is None or stale:
            known = pivot_sets.read_pivots(self._stored, id)
        sample = np.frombuffer(bytes(parts[1]), spec.dtype) if parts else arrived[:0]
        waiting = np.concatenate([sample.reshape(-1, spec.dim), arrived])
        try:
            with blaming_the_message:
                if grows := known.offered(waiting) is not known:
                    known = pivot_sets.offer(self._stored, id, waiting)
        except InputError:
            return
        if grows or stale:
            kept = waiting[:0] if known.largest else waiting[-SAMPLE:]
            self._state.update(rows.frame({"id": id}, [pivot_sets.encode(known), kept]))
        self._meter.add(len(arrived), start)
        yield from ()


def wire_pivots(records: DataStream, target: Target) -> None:
    (
        records.process(Sieve(target), bytes_type())
        .name("SIEVE and TABLE")
        .uid("sieve")
        .key_by(lambda _: "pivots", Types.STRING())
        .process(Select(target), bytes_type())
        .name("SELECT")
        .uid("select")
        .set_parallelism(1)
    )


def build(submission: Submission) -> None:
    target = Target.named(submission.settings, submission.name)
    stored, verifies = target.open(), "duplicates" in JOB.own_topics(target.spec)
    pivot_sets.offer_stored(stored, pivot_sets.adopt_rule(stored, {}))
    env = submission.environment(config={"python.fn-execution.bundle.size": str(_PHOTO_BUNDLE)} if verifies else {})
    records = submission.read(env, "records")
    wire_pivots(records, target)
    if verifies:
        from mediastorm.duplicates.job import wire_verdicts

        submission.write({"duplicates": wire_verdicts(records, target, submission.binding.epoch)})
    submission.start(env)
