"""The part of `bench filter` that runs the job on real photos, and judges it by labels that it never sees."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.api.home import Home
from mediastorm.bench.figures import Figure, plot_file
from mediastorm.bench.harness import scratch_name
from mediastorm.bench.job_driver import JobDriver
from mediastorm.filter import api
from mediastorm.filter.bench.chains import Query
from mediastorm.filter.model_file import chain_path, write_chain
from mediastorm.io.kafka.client import topic_name

_RATE = 100  # Two cores, shared with the stack and this sender, keep up with that at the first stage.
_CAPACITY = _RATE / 5
_PAPERS_LOAD = 0.7
_OPTIONS = {"deadline": 5.0, "interval": 0.1}
_WARM_SECONDS, _LEARNING_SECONDS, _MEASURED_SECONDS = 3, 90, 30  # an interval takes about a second
_FIRST_PHOTOS = np.arange(20)  # They start the job's workers, and are not measured.

_TUNED, _PAPERS, _FULL = "tuned", "fixed, shed to load 0.7", "fixed, shed to load 1"


@dataclass(frozen=True)
class Tally:
    """For each 1,000 photos offered. An answer that misses the deadline does not count."""

    detections: float
    false_alarms: float
    shed: float
    shed_unseen: float  # by the first stage, which has no budget: any means that the machine did not keep up
    delays: np.ndarray  # of the accepted

    @property
    def utility(self) -> float:
        return self.detections - self.false_alarms


class _PhotoDriver(JobDriver):
    """At first, every stage is pinned at the point that did best on the held-out labels."""

    def __init__(self, home: Home, query: Query, capacity: float) -> None:
        self._query, self._photos = query, [photo.read_bytes() for photo in query.photos]
        self._random, self._sent = np.random.default_rng(0), 0
        write_chain(query.chain(capacity, **_OPTIONS), chain_path(home.settings, name := scratch_name()))
        for stage in query.trained.stages:
            api.pin(home.settings, name, stage.name, stage.start)
        super().__init__(home, "filter", name, ["decisions"], linger_ms=10)

    def offer(self, photos: np.ndarray, lead_seconds: float = 0) -> Tally:
        """As a Poisson stream, after random ones that do not count. Returns when each has its decision."""
        lead = self._random.integers(len(self._photos), size=round(lead_seconds * _RATE))
        photos, first = np.concatenate([lead, photos]), self._sent + len(lead)
        started, wanted = time.monotonic(), {}
        for photo, due in zip(photos, self._random.exponential(1 / _RATE, len(photos)).cumsum(), strict=True):
            time.sleep(max(started + due - time.monotonic(), 0))
            self._sent += 1
            id = str(self._sent)
            if self._sent > first:
                wanted[id] = self._query.wanted[photo]
            self.sender.send(topic_name(self.name, "images"), self._photos[photo], key=id.encode())
        self.sender.flush()
        decisions: dict[str, dict[str, Any]] = {}
        for message in self.answers(lambda: len(wanted) - len(decisions)):
            if (decision := orjson.loads(message.value))["id"] in wanted:
                decisions[decision["id"]] = decision
        accepted = [each for each in decisions.values() if each["outcome"] == "accepted"]
        right = [wanted[each["id"]] for each in accepted if each["delay"] <= _OPTIONS["deadline"]]
        shed = [each["stage"] for each in decisions.values() if each["outcome"] == "shed"]
        counts = sum(right), len(right) - sum(right), len(shed), shed.count(self._query.trained.stages[0].name)
        detections, false_alarms, shed_in_all, unseen = (1000 * count / len(wanted) for count in counts)
        delays = np.array([each["delay"] for each in accepted] or [np.nan])
        return Tally(detections, false_alarms, shed_in_all, unseen, delays)

    def measure(self, lead_seconds: float) -> Tally:
        """Every photo equally often, so that all policies meet the same ones, and with no budget saved up."""
        passes = round(_MEASURED_SECONDS * _RATE / len(self._photos))
        photos = np.concatenate([self._random.permutation(len(self._photos)) for _ in range(passes)])
        return self.offer(photos, lead_seconds)


def run_policies(home: Home, query: Query) -> dict[str, Tally]:
    tallies = {}
    with _PhotoDriver(home, query, _PAPERS_LOAD * _CAPACITY) as driver:
        driver.offer(_FIRST_PHOTOS)
        tallies[_PAPERS] = driver.measure(_WARM_SECONDS)
    with _PhotoDriver(home, query, _CAPACITY) as driver:
        driver.offer(_FIRST_PHOTOS)
        tallies[_FULL] = driver.measure(_WARM_SECONDS)
        for stage in query.trained.stages:
            api.pin(home.settings, driver.name, stage.name, "auto")
        tallies[_TUNED] = driver.measure(_LEARNING_SECONDS)
    return tallies


def figures(name: str, tallies: dict[str, Tally]) -> Iterator[Figure]:
    for policy, tally in tallies.items():
        for measure in ("detections", "false_alarms", "shed", "shed_unseen", "utility"):
            yield Figure(f"job, {name}, {policy}: {measure.replace('_', ' ')}", getattr(tally, measure), "per 1,000")
        for percent in (50, 99):
            yield Figure(f"job, {name}, {policy}: delay p{percent}", float(np.percentile(tally.delays, percent)), "s")
    for policy, target in ((_PAPERS, 1.3), (_FULL, None)):
        ratio = tallies[_TUNED].utility / tallies[policy].utility if tallies[policy].utility > 0 else np.nan
        yield Figure(f"job, {name}: utility tuned / {policy}", ratio, "x", target)


def plot(results: dict[str, dict[str, Tally]], folder: Path) -> None:
    with plot_file(folder / "filter-job.png", 5.5 * len(results), 3.4) as picture:
        for place, (name, tallies) in enumerate(results.items(), 1):
            axes = picture.add_subplot(1, len(results), place)
            for shift, (measure, colour) in enumerate({"detections": "#0050a0", "false_alarms": "#e69f00"}.items()):
                heights = [getattr(tally, measure) for tally in tallies.values()]
                bars = axes.bar(np.arange(len(heights)) + 0.4 * shift - 0.2, heights, 0.4, color=colour)
                bars.set_label(measure.replace("_", " "))
                axes.bar_label(bars, fmt="%.0f")
            axes.set_xticks(range(len(tallies)), [policy.replace(", ", ",\n") for policy in tallies])
            axes.set(title=name, ylabel="For 1,000 photos offered")
            axes.margins(y=0.2)
        picture.axes[0].legend(loc="upper left", ncols=2)
