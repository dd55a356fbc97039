"""The `pivots` job: it chooses pivots from the `records` topic, keeps their table, and verifies each new photo.

    records > SIEVE > SELECT > the pivots, in the store > TABLE
                   \\> AWAIT > VERDICT > AMEND > duplicates            (duplicates/job.py)
    checks > CHECK /

Only pivots wait in state, and losing those would change no answer. So it can resume from committed offsets.
"""

import contextlib
import time
from collections.abc import Iterator

import numpy as np
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedProcessFunction, RuntimeContext
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.table.udf import FunctionContext

from mediastorm.errors import InputError
from mediastorm.index.derived import Derived, parse_derived
from mediastorm.index.phases import with_vectors
from mediastorm.index.pivots.selection import SAMPLE
from mediastorm.index.storage import pivot_sets, rows
from mediastorm.index.storage.loads import Meter
from mediastorm.index.storage.pivot_table import fill_table, remove_strays
from mediastorm.index.workers import Metered, Target
from mediastorm.io.background import Background
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.pivots.declaration import JOB
from mediastorm.records.messages import Message, Messages
from mediastorm.records.parsing.messages import parse_messages
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits
from mediastorm.runtime.flink.environment import Submission
from mediastorm.runtime.flink.kafka_source import bytes_type

_BATCH = BatchLimits(ms=100, size=4 * 2**20)
_PASSED_BYTES = 32 * 2**20  # of one batch's vectors
_REFRESH_SECONDS = 1
_STRAY_SECONDS = 300
_SMALL_ROWS, _SMALL_SECONDS = 1000, 5  # Small segments are quickly scanned, and most are compacted away within seconds.
_PHOTO_BUNDLE = 10  # Verdicts leave only when their whole bundle is done, and a checkpoint waits for it too.


class Sieve(Metered, BatchFunction):
    """Passes on the vectors that are far from every known pivot, and the uploads that are due a verdict.

    TABLE works beside it, as it holds no stream data.
    """

    stage = "SIEVE"

    def open(self, context: FunctionContext) -> None:
        super().open(context)
        self._read_at = self._cleaned_at = self._small_at = -float(_STRAY_SECONDS)
        self._table_meter = Meter(self._stored, "TABLE", *self._worker)
        self._table = Background(f"the pivot table of {self._target.name}", self._fill_table, _REFRESH_SECONDS)
        self.opened.callback(self._table.stop)

    def process(self, batch: Messages) -> Iterator[bytes]:
        if time.monotonic() - self._read_at >= _REFRESH_SECONDS:
            self._pivots = pivot_sets.read_pivots(self._stored, self._stored.manifest().pivots)
            self._read_at = time.monotonic()
        self._passed, spec, plain = 0, self._target.spec, np.ones(len(batch), bool)
        for row, message in enumerate(batch) if spec.of_photos else ():
            if derived := parse_derived(message.payload, spec, ""):
                plain[row] = False
                yield from self._far(derived.records.vectors)
                yield from self._uploads(message, derived)
        if not self._pivots.is_full:
            for parsed in parse_messages(batch.payloads[plain], batch.keys[plain], spec, str):
                for records in with_vectors(spec, parsed.records):
                    yield from self._far(records.vectors)

    def _far(self, vectors: np.ndarray) -> list[bytes]:
        """`index` reports what is bad, and no answer depends on which vectors become pivots."""
        start = time.monotonic()
        if self._pivots.is_full or self._passed > _PASSED_BYTES:
            return []
        with contextlib.suppress(InputError), blaming_the_message:
            far = self._pivots.far(vectors)
            self._meter.add(len(vectors), start)
            self._passed += far.nbytes
            return [rows.frame({}, [far])] if len(far) else []
        return []

    def _uploads(self, message: Message, derived: Derived) -> list[bytes]:
        with contextlib.suppress(InputError), blaming_the_message:  # or it names no image
            if "duplicates" in JOB.own_topics(self._target.spec):
                from mediastorm.duplicates.job import awaiting

                return awaiting(message, derived)
        return []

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
        if not (far := rows.unframe(value)[1]):
            return  # it is for AWAIT
        start, spec, id = time.monotonic(), self._target.spec, self._stored.manifest().pivots
        arrived = np.frombuffer(bytes(far[0]), spec.dtype).reshape(-1, spec.dim)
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


def wire_selection(sieved: DataStream, target: Target) -> None:
    (
        sieved.key_by(lambda _: "pivots", Types.STRING())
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
    sieved = submission.read_batches(env, "records", Sieve(target), "SIEVE and TABLE", _BATCH)
    wire_selection(sieved, target)
    if verifies:
        from mediastorm.duplicates.job import wire_verdicts

        submission.write({"duplicates": wire_verdicts(submission, env, sieved, target)})
    submission.start(env)
