"""Decide, from stage times and back-pressure, how many workers each stage should have."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

# It raises only while frames are lost or held back, and lowers only to where workers are idle half the time.
# No steady load meets both, so none makes it swing.
_DROPPING = 0.05
_PRESSED = 0.5
_BUSY = 0.55
_RAISE_TO_LOAD = 0.7
_LOWER_TO_LOAD = 0.5
_CALM_PATIENCES = 3
_WORTHWHILE = 1.1


@dataclass(frozen=True)
class Reading:
    """A job's totals since it started."""

    time: float
    offered: int
    processed: int
    dropped: int
    busy: Mapping[str, float]  # by stage: seconds of work, summed over its workers
    pressure: Mapping[str, float]  # by stage: the share of the time that those before it wait for it, just now


@dataclass(frozen=True)
class Decision:
    action: str  # raise, lower, drop or keep
    reason: str
    parallelism: dict[str, int]  # of every stage, from now on


class _Span:
    """The rates between the first and the last of some readings."""

    def __init__(self, readings: list[Reading]) -> None:
        first, last = readings[0], readings[-1]
        seconds = last.time - first.time
        self.offered, self.done = (last.offered - first.offered) / seconds, (last.processed - first.processed) / seconds
        self.dropped = (last.dropped - first.dropped) / max(last.offered - first.offered, 1)
        self.load = {stage: (busy - first.busy.get(stage, 0)) / seconds for stage, busy in last.busy.items()}
        self.pressure = {
            stage: sum(one.pressure.get(stage, 0) for one in readings) / len(readings) for stage in self.load
        }
        self.overloaded = self.dropped > _DROPPING or max(self.pressure.values(), default=0) > _PRESSED

    def need(self, stage: str) -> float:
        """How many workers the offered frames would keep busy."""
        return self.load[stage] * max(1, self.offered / max(self.done, 1e-3))


class Controller:
    """`limits` has each stage's least and most workers. It judges `patience` seconds at a time."""

    def __init__(self, limits: Mapping[str, tuple[int, int]], patience: float) -> None:
        self._limits, self._patience = limits, patience
        self._readings: list[Reading] = []
        self._calm: list[_Span] = []
        self._calm_needed = _CALM_PATIENCES
        self._lowered_at = -math.inf
        self._raised: tuple[str, float] | None = None  # the last stage raised, and the frames a second before that
        self._said = ""  # why frames are being dropped, so that it is said once

    def restart(self) -> None:
        """The job has started again, and its totals with it."""
        self._readings, self._calm = [], []

    def see(self, reading: Reading, parallelism: Mapping[str, int], slots: int) -> Decision | None:
        """`slots` is the most workers that the cluster could give one stage."""
        if self._readings and reading.offered < self._readings[-1].offered:
            self.restart()
        self._readings.append(reading)
        if reading.time - self._readings[0].time < self._patience:
            return None
        span, self._readings = _Span(self._readings), [reading]
        if span.overloaded:
            self._calm = []
            return self._relieve(span, dict(parallelism), slots, reading.time)
        if not span.offered:  # a silent camera says nothing of what it will need
            return None
        self._raised, self._calm = None, [*self._calm, span][-self._calm_needed :]
        if self._said:
            self._said = ""
            return Decision("keep", f"it keeps up with {span.offered:.1f} frames/s again", dict(parallelism))
        return self._shrink(dict(parallelism), reading.time) if len(self._calm) == self._calm_needed else None

    def _relieve(self, span: _Span, parallelism: dict[str, int], slots: int, now: float) -> Decision | None:
        shares = {stage: span.load[stage] / parallelism[stage] for stage in parallelism}
        stage = max(shares, key=lambda name: shares[name])
        count, most = parallelism[stage], self._limits[stage][1]
        seen = (
            f"{span.offered:.1f} frames/s come, {span.done:.1f} are done and {span.dropped:.0%} dropped; {stage} takes "
            f"{1000 * span.load[stage] / max(span.done, 1 / self._patience):.0f} ms a frame, "
            f"is {shares[stage]:.0%} busy and holds back its input {span.pressure[stage]:.0%} of the time"
        )
        if shares[stage] < _BUSY:
            why = "no stage is short of workers, so frames come late or in bursts, or the bound is too tight"
        elif count >= most:
            why = f"{stage} has the most workers that the template allows, {most}"
        elif count >= slots:
            why = "Flink has no free slot"
        elif self._raised and self._raised[0] == stage and span.done < _WORTHWHILE * self._raised[1]:
            why = f"the last workers given to {stage} gained nothing, so the machines are full"
        else:
            wanted = min(most, slots, max(count + 1, math.ceil(span.need(stage) / _RAISE_TO_LOAD)))
            if now - self._lowered_at < 4 * self._calm_needed * self._patience:
                self._calm_needed *= 2  # lowering was a mistake, so a load that comes and goes is waited out for longer
            self._raised, self._said, self._lowered_at = (stage, span.done), "", -math.inf
            return Decision("raise", f"{stage} from {count} to {wanted}: {seen}", parallelism | {stage: wanted})
        if why == self._said:
            return None
        self._said = why
        return Decision("drop", f"{why}: {seen}", parallelism)

    def _shrink(self, parallelism: dict[str, int], now: float) -> Decision | None:
        needs = {stage: max(span.need(stage) for span in self._calm) for stage in parallelism}
        enough = {stage: max(self._limits[stage][0], math.ceil(need / _LOWER_TO_LOAD)) for stage, need in needs.items()}
        fewer = {stage: count for stage, count in enough.items() if count < parallelism[stage]}
        if not fewer:
            return None
        self._lowered_at = now
        changes = (
            f"{stage} from {parallelism[stage]} to {count}: it has had work for at most {needs[stage]:.2f} workers"
            for stage, count in fewer.items()
        )
        return Decision(
            "lower", f"{'; '.join(changes)} for {len(self._calm) * self._patience:g} s", parallelism | fewer
        )
