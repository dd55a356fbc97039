"""The `shed` job. Algorithm 1 spends one budget on all tasks in turn, so all readings meet under one key."""

import pickle
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import orjson
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedCoProcessFunction, MapFunction, OutputTag, RuntimeContext
from pyflink.datastream.state import ListStateDescriptor, MapStateDescriptor
from threadpoolctl import threadpool_limits

from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.records.messages import Message
from mediastorm.runtime.flink.batching import BatchLimits
from mediastorm.runtime.flink.environment import Submission
from mediastorm.runtime.flink.kafka_source import bytes_tag, bytes_type
from mediastorm.runtime.flink.workers import Counters, Operator
from mediastorm.settings import Settings
from mediastorm.shed.algorithm.model import Model
from mediastorm.shed.declaration import JOB
from mediastorm.shed.model_file import decode_model, encode_model, model_path, read_model
from mediastorm.shed.stream import ShedMessage, Stream, topic_partition

_TURN_MS = 100
_BATCH = BatchLimits(ms=25, rows=2048, size=4 * 2**20)
_READ = (*JOB.inputs, *JOB.controls)


class Shed(Operator, KeyedCoProcessFunction):
    """Messages wait in keyed state for the next turn, so the models are saved once for many steps."""

    def __init__(self, settings: Settings, name: str, model: Model) -> None:
        self._settings, self._name = settings, name
        self._packed_model = zlib.compress(encode_model(model), 1)

    def open(self, context: RuntimeContext) -> None:
        threadpool_limits(1)
        message = Types.TUPLE([Types.STRING(), Types.INT(), Types.LONG(), Types.LONG(), bytes_type()])
        self._inbox = context.get_list_state(ListStateDescriptor("inbox-1", message))
        self._state = context.get_map_state(MapStateDescriptor("shed", Types.STRING(), bytes_type()))
        self._tags = {kind: bytes_tag(kind) for kind in JOB.outputs}
        self._limits = {kind: SizeLimit(self._settings, topic_name(self._name, kind)) for kind in JOB.outputs}
        self._topics = self.opened.enter_context(Topics(self._settings))
        self._earliest = self._offsets(earliest=True)
        self._stream: Stream | None = None
        self._turn_is_set = False

    def process_element1(self, value: Any, ctx: KeyedCoProcessFunction.Context) -> None:
        self._receive("readings", pickle.loads(value), ctx)

    def process_element2(self, value: Any, ctx: KeyedCoProcessFunction.Context) -> None:
        self._receive("control", [Message(value[0], value[1], value[2], value[3].to_epoch_milli())], ctx)

    def on_timer(
        self, timestamp: int, ctx: KeyedCoProcessFunction.OnTimerContext
    ) -> Iterator[tuple[OutputTag, bytes] | bytes]:
        self._turn_is_set = False
        if self._stream is None:  # keyed state cannot be read in `open`
            model = decode_model(zlib.decompress(self._packed_model), "the job's model")
            self._stream = Stream(model, self._state, self._end_offsets, time.time)
        batch = [
            ShedMessage(kind, topic_name(self._name, kind), partition, offset, arrived / 1000, bytes(payload))
            for kind, partition, offset, arrived, payload in self._inbox.get()
        ]
        if batch:
            self._inbox.clear()
        for output in self._stream.turn(batch):
            kind, payload = self._limits[output[0]].or_refusal(*output)
            yield self._tags[kind], payload
        if +self._stream.tally:
            yield orjson.dumps(self._stream.tally)
        if self._stream.waiting:
            self._set_turn(ctx)

    def _receive(self, kind: str, messages: Iterable[Message], ctx: KeyedCoProcessFunction.Context) -> None:
        self._inbox.add_all([(kind, one.partition, one.offset, one.time, one.payload or b"") for one in messages])
        self._set_turn(ctx)

    def _set_turn(self, ctx: KeyedCoProcessFunction.Context) -> None:
        if not self._turn_is_set:
            self._turn_is_set = True
            # On a grid, so that a timer restored from a checkpoint merges with ours.
            ctx.timer_service().register_processing_time_timer((int(time.time() * 1000) // _TURN_MS + 1) * _TURN_MS)

    def _offsets(self, *, earliest: bool) -> dict[str, int]:
        return {
            topic_partition(kind, partition): offset
            for kind in _READ
            for partition, offset in self._topics.offsets(topic_name(self._name, kind), earliest=earliest).items()
        }

    def _end_offsets(self) -> dict[str, int]:
        return {at: end for at, end in self._offsets(earliest=False).items() if end > self._earliest.get(at, 0)}


class Count(MapFunction):
    """An operator of its own, because PyFlink drops what a timer adds to a counter."""

    def open(self, context: RuntimeContext) -> None:
        self._count = Counters(context)

    def map(self, tally: bytes) -> bytes:
        self._count(**orjson.loads(tally))
        return b""


def wire_shed(readings: DataStream, control: DataStream, shed: Shed) -> dict[str, DataStream]:
    decided = (
        readings.connect(control)
        .key_by(lambda _: 0, lambda _: 0, Types.INT())
        .process(shed, bytes_type())
        .name("SHED")
        .uid("shed")
    )
    decided.map(Count(), bytes_type()).name("COUNT").uid("count")
    return {kind: decided.get_side_output(bytes_tag(kind)) for kind in JOB.outputs}


def build(submission: Submission) -> None:
    settings, name = submission.settings, submission.name
    model = read_model(model_path(settings, name))
    env = submission.environment()
    env.set_parallelism(1)
    with Topics(settings) as topics:
        # Never from committed offsets: the readings of open steps lie before them.
        starts = {kind: topics.offsets(topic_name(name, kind), earliest=True) for kind in _READ}
    readings = submission.read_pickled(env, "readings", _BATCH, starts["readings"])
    control = submission.read(env, "control", starts["control"])
    submission.write(wire_shed(readings, control, Shed(settings, name, model)))
    submission.start(env)
