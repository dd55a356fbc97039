"""Messages in, messages out: all that the `shed` job does, apart from Flink and Kafka."""

import base64
import collections
import functools
import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, NamedTuple

import msgspec
import orjson

from mediastorm.errors import DamagedError, InputError
from mediastorm.io.kafka.poison import blaming_the_message, encode_refusal
from mediastorm.limits import MAX_MESSAGE_RECORDS
from mediastorm.records.messages import check_size
from mediastorm.shed import messages
from mediastorm.shed.algorithm.model import Model
from mediastorm.shed.algorithm.step_closer import StepCloser, StepProgress, budget_for
from mediastorm.shed.decider import Decider, Step
from mediastorm.shed.model_file import fingerprint

_STATE_VERSION = 1
_FURTHEST_AHEAD = 86_400.0

Output = tuple[str, bytes]


class ShedMessage(NamedTuple):
    kind: str  # readings or control
    topic: str
    partition: int
    offset: int
    arrived: float  # the broker's clock, in seconds
    payload: bytes


def topic_partition(kind: str, partition: int) -> str:
    return f"{kind}:{partition}"


class Stream:
    """Everything that a restart needs is in `state` by the time `turn` is exhausted.

    `state` may be Flink's MapState. `end_offsets` gives the end of each partition that holds messages.
    """

    def __init__(
        self,
        model: Model,
        state: MutableMapping[str, bytes],
        end_offsets: Callable[[], dict[str, int]],
        clock: Callable[[], float],
    ) -> None:
        self._options = model.options
        self._state, self._end_offsets, self._clock = state, end_offsets, clock
        self._is_camera = {source.name: source.camera is not None for source in model.sources}
        self._fingerprint = fingerprint(model)
        self._decider = Decider(model, _frame)
        self._budgets: list[tuple[int | None, Any]] = []  # (first step, budget) from the control topic
        self._plan: dict[str, Any] = {}
        self._open: dict[int, dict[str, Any]] = {}  # the open steps that this turn has loaded
        self._changed: set[int] = set()
        self.tally: collections.Counter[str] = collections.Counter()  # of the last turn, as all jobs count
        self._closer = StepCloser(model.options, len(model.sources), self._restore())

    @property
    def waiting(self) -> bool:
        """Whether a later turn may have work to do without a new message."""
        return bool(self._closer.progress.arrived)

    def turn(self, batch: Iterable[ShedMessage]) -> Iterator[Output]:
        """Take in these messages, and decide every step that can be closed."""
        oldest = now = self._clock()
        received = decided = False
        self.tally.clear()
        before = dict(self._decider.counts)
        for message in batch:
            received, oldest = True, min(oldest, message.arrived)
            yield from self._receive(message, now)
        progress = self._closer.progress
        end_offsets = functools.cache(self._end_offsets)
        while not (self.waiting and self._control_is_unread(end_offsets(), now)):
            first = progress.next_step
            if not (closed := self._closer.close_next(now, self._is_complete, end_offsets)):
                break
            step, arrived = closed
            # Time that a step spent waiting for a silent source is no backlog.
            delay = self._clock() - max(arrived, oldest)
            for empty in self._decider.catch_up(first, step):
                yield from self._publish(empty)
            yield from self._decide(step, delay)
            decided = True
        if decided:
            self._state["memory"] = self._decider.save_memory()
        if decided or received:
            self._save()
        self._open.clear()
        self.tally.update(accepted=self._decider.counts["observed"] - before["observed"])
        self.tally.update(shed=self._decider.counts["shed"] - before["shed"])

    def _control_is_unread(self, ends: dict[str, int], now: float) -> bool:
        """A budget that was sent before a reading holds for it, although Flink keeps no order between topics."""
        return self._closer.awaits({name: end for name, end in ends.items() if name.startswith("control:")}, now)

    def _receive(self, message: ShedMessage, now: float) -> Iterator[Output]:
        self._closer.note_message(topic_partition(message.kind, message.partition), message.offset, now)
        for document in _documents(message.payload):
            try:
                with blaming_the_message:
                    if message.kind == "control":
                        self._set_budget(*messages.parse_control(document, self._options.dates))
                        continue
                    time, values = messages.parse_readings(document, self._options.dates)
                    if time > message.arrived + _FURTHEST_AHEAD:
                        raise InputError("its time is more than a day ahead of the broker's; check the sender's clock")
                    step = self._options.step_of(time)
            except InputError as error:
                self.tally["read"] += message.kind == "readings"
                yield self._refuse(message, None, "unreadable", str(error))
                continue
            faults = [(name, self._add_reading(message, name, step, value)) for name, value in values.items()]
            self.tally["read"] += sum(values[name] is not None or bool(fault) for name, fault in faults)
            yield from (self._refuse(message, name, *fault) for name, fault in faults if fault)

    def _add_reading(self, message: ShedMessage, name: str, step: int, value: object) -> tuple[str, str] | None:
        """Put a reading in its step, or return the count that it adds to and the reason."""
        if name not in self._is_camera:
            return "unknown", "the model has no such source; check its name, or train again with it"
        if not self._closer.admit(topic_partition(message.kind, message.partition), name, step, message.arrived):
            return "late", f"step {step} was already decided; send sooner, or raise lateness"
        readings = self._readings(step)
        if readings.get(name) is not None:
            return "repeated", f"it already has a reading in step {step}, and the first one stands"
        self._changed.add(step)
        camera = self._is_camera[name]
        readings[name] = (value if isinstance(value, str) else None) if camera else messages.number_in(value)
        if readings[name] is None and value is not None:
            return "not_numeric", f"{reprlib.repr(value)} is not {'a frame in base64' if camera else 'a number'}"
        return None

    def _refuse(self, message: ShedMessage, name: str | None, count: str, reason: str) -> Output:
        self._decider.counts[count] += 1
        self.tally["refused"] += message.kind == "readings"
        where = f"{message.topic}, partition {message.partition}, offset {message.offset}"
        return _refusal(where, name, count, reason)

    def _set_budget(self, budget: float | str, start: float | None) -> None:
        first = None if start is None else self._options.step_of(start)
        kept = [] if first is None else [(step, old) for step, old in self._budgets if step is None or step < first]
        self._budgets = [*kept, (first, budget)]

    def _budget(self, step: int, delay: float) -> float:
        due = [budget for first, budget in self._budgets if first is None or first <= step]
        del self._budgets[: max(len(due) - 1, 0)]
        budget = due[-1] if due else self._options.budget
        return budget_for(delay, self._options.max_delay) if budget == "auto" else float(budget)

    def _readings(self, step: int) -> dict[str, Any]:
        if step not in self._open:
            self._open[step] = orjson.loads(self._state.get(f"step:{step}") or b"{}")
        return self._open[step]

    def _is_planned(self, step: int) -> bool:
        return self._options.ahead and self._plan.get("step") == step

    def _is_complete(self, step: int) -> bool:
        readings = self._readings(step)
        return all(name in readings for name in (self._plan["sources"] if self._is_planned(step) else self._is_camera))

    def _decide(self, step: int, delay: float) -> Iterator[Output]:
        budget = self._plan["budget"] if self._is_planned(step) else self._budget(step, delay)
        readings = self._readings(step)
        try:
            with blaming_the_message:
                result = self._decider.decide(step, readings, budget)
        except InputError as error:
            yield _refusal(f"step {step}", None, "unreadable", str(error))
            self.tally["refused"] += sum(value is not None for value in readings.values())
            result = self._decider.decide(step, {}, 0.0)
        del self._open[step]
        self._changed.discard(step)
        self._forget(f"step:{step}")
        yield from self._publish(result)
        budget = self._budget(step + 1, delay)
        time = round((step + 1) * self._options.step, 6)
        self._plan = {"step": step + 1, "time": time, "budget": budget, "sources": self._decider.plan(budget)}
        yield "plan", orjson.dumps(self._plan)

    def _publish(self, result: Step) -> Iterator[Output]:
        for decision in result.decisions:
            yield "decisions", orjson.dumps(decision)
        self.tally["refused"] += len(result.unreadable)
        for name, reason in (*result.unreadable.items(), *result.faults.items()):
            yield _refusal(f"step {result.step}", name, "unreadable", reason)
        summary = {"step": result.step, "time": result.time, "budget": result.budget, "spent": round(result.spent, 6)}
        yield "steps", orjson.dumps({**summary, "counts": self._decider.counts})

    def _forget(self, key: str) -> None:
        if self._state.get(key) is not None:
            del self._state[key]

    def _save(self) -> None:
        for step in self._changed:
            self._state[f"step:{step}"] = orjson.dumps(self._open[step])
        self._changed.clear()
        head = {
            "version": _STATE_VERSION,
            "model": self._fingerprint,
            "step": self._options.step,
            "progress": self._closer.progress,
            "budgets": self._budgets,
            "plan": self._plan,
            "counts": self._decider.counts,
        }
        self._state["head"] = orjson.dumps(head, option=orjson.OPT_NON_STR_KEYS)

    def _restore(self) -> StepProgress:
        """A model that was trained again starts learning afresh, and keeps its place in the stream."""
        if not (saved := self._state.get("head")):
            return StepProgress()
        head = orjson.loads(saved)
        if head["version"] != _STATE_VERSION:
            raise DamagedError(f"the job's saved state has version {head['version']}; use the release that wrote it")
        progress = msgspec.convert(head["progress"], StepProgress, str_keys=True)
        self._budgets = [(first, budget) for first, budget in head["budgets"]]
        self._decider.counts.update(head["counts"])
        if head["model"] != self._fingerprint:
            self._forget("memory")
        elif memory := self._state.get("memory"):
            self._decider.load_memory(memory)
            self._plan = head["plan"]
        if head["step"] != self._options.step:
            # Steps of another length have other numbers.
            for step in progress.arrived:
                self._forget(f"step:{step}")
            self._budgets = [(first, budget) for first, budget in self._budgets if first is None]
            progress = StepProgress(read=progress.read)
        return progress


def _documents(payload: bytes) -> list[object]:
    """A message that cannot be taken apart is one document: its error."""
    try:
        with blaming_the_message:
            check_size(payload)
            documents = list(itertools.islice(messages.documents(payload), MAX_MESSAGE_RECORDS + 1))
    except InputError as error:
        return [error]
    if len(documents) > MAX_MESSAGE_RECORDS:
        return [InputError(f"it holds over {MAX_MESSAGE_RECORDS} JSON values; send smaller messages")]
    return documents


def _refusal(where: str, name: str | None, count: str, reason: str) -> Output:
    return "refused", encode_refusal({"source": where, "id": name and name[:512], "count": count, "reason": reason})


def _frame(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        raise InputError("the frame is not valid base64") from None
