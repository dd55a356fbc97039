"""The part of `bench filter` that runs the job on real photos, and judges it by labels that it never sees."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from kafka import TopicPartition
from matplotlib.figure import Figure as Plot

from mediastorm.bench.figures import Figure
from mediastorm.bench.scratch_job import scratch_name
from mediastorm.errors import ServiceError
from mediastorm.filter import api
from mediastorm.filter.bench.chains import Query
from mediastorm.filter.model import Chain
from mediastorm.filter.model_file import FILES, chain_path, write_chain
from mediastorm.io.kafka.client import Sender, consumer, topic_name
from mediastorm.settings import Settings

_RATE = 100  # Two cores, shared with the stack and this sender, keep up with that at the first stage.
_CAPACITY = _RATE / 5
_PAPERS_LOAD = 0.7
_OPTIONS = {"deadline": 5.0, "interval": 0.1}
_WARM_SECONDS, _LEARNING_SECONDS, _MEASURED_SECONDS = 3, 90, 30  # an interval takes about a second
_PATIENCE_SECONDS = 90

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


class _PhotoDriver:
    def __init__(self, settings: Settings, name: str, query: Query, sender: Sender, reader: Any) -> None:
        self.name, self._query, self._sender, self._reader = name, query, sender, reader
        self._settings, self._photos = settings, [photo.read_bytes() for photo in query.photos]
        self._random, self._sent = np.random.default_rng(0), 0

    def pin(self, points: dict[str, float | str]) -> None:
        for stage, point in points.items():
            api.pin(self._settings, self.name, stage, point)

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
            self._sender.send(topic_name(self.name, "images"), self._photos[photo], key=id.encode())
        self._sender.flush()
        decisions: dict[str, dict[str, Any]] = {}
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while len(decisions) < len(wanted):
            if time.monotonic() > deadline:
                raise ServiceError(f"the job decided {len(decisions)} of {len(wanted)}; see {self._settings.logs}")
            for message in (one for batch in self._reader.poll(100, max_records=10_000).values() for one in batch):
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


@contextlib.contextmanager
def _job(settings: Settings, query: Query, chain: Chain) -> Iterator[_PhotoDriver]:
    """Warm, with every stage pinned at the points that did best on the held-out labels."""
    with scratch_name(settings, FILES) as name:
        write_chain(chain, chain_path(settings, name))
        with Sender(settings, linger_ms=10) as sender, contextlib.closing(consumer(settings)) as reader:
            driver = _PhotoDriver(settings, name, query, sender, reader)
            driver.pin({stage.name: stage.start for stage in chain.stages})
            api.submit(settings, name)
            reader.assign([TopicPartition(topic_name(name, "decisions"), 0)])
            driver.offer(np.arange(20))
            yield driver


def run_policies(settings: Settings, query: Query) -> dict[str, Tally]:
    tallies = {}
    with _job(settings, query, query.chain(_PAPERS_LOAD * _CAPACITY, **_OPTIONS)) as driver:
        tallies[_PAPERS] = driver.measure(_WARM_SECONDS)
    with _job(settings, query, query.chain(_CAPACITY, **_OPTIONS)) as driver:
        tallies[_FULL] = driver.measure(_WARM_SECONDS)
        driver.pin({stage.name: "auto" for stage in query.trained.stages})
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
    picture = Plot(figsize=(5.5 * len(results), 3.4), layout="constrained")
    for (name, tallies), axes in zip(results.items(), picture.subplots(1, len(results), squeeze=False)[0], strict=True):
        for shift, (measure, colour) in enumerate({"detections": "#0050a0", "false_alarms": "#e69f00"}.items()):
            heights = [getattr(tally, measure) for tally in tallies.values()]
            bars = axes.bar(np.arange(len(heights)) + 0.4 * shift - 0.2, heights, 0.4, color=colour)
            bars.set_label(measure.replace("_", " "))
            axes.bar_label(bars, fmt="%.0f")
        axes.set_xticks(range(len(tallies)), [policy.replace(", ", ",\n") for policy in tallies])
        axes.set(title=name, ylabel="For 1,000 photos offered")
        axes.margins(y=0.2)
    picture.axes[0].legend(loc="upper left", ncols=2)
    folder.mkdir(parents=True, exist_ok=True)
    picture.savefig(folder / "filter-job.png", dpi=90)
