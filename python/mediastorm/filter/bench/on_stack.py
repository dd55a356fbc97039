"""The part of `bench filter` that runs the job on real photos, and judges it by labels that it never sees."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from mediastorm.api.home import Home
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import scratch_name
from mediastorm.bench.job_driver import JobDriver
from mediastorm.filter import api
from mediastorm.filter.bench.chains import Query
from mediastorm.filter.bench.replayed import OVERLOAD, RATE
from mediastorm.filter.model_file import chain_path, write_chain
from mediastorm.io.kafka.client import topic_name

_OPTIONS = {"deadline": 5.0}
_WARM_SECONDS, _MEASURED_SECONDS = 5, 20
_FIRST_PHOTOS = np.arange(20)  # They start the job's workers, and are not measured.


@dataclass(frozen=True)
class Tally:
    """For each 1,000 photos offered. An answer that misses the deadline does not count."""

    detections: float
    false_alarms: float
    shed: float  # unscored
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
        lead = self._random.integers(len(self._photos), size=round(lead_seconds * RATE))
        photos, first = np.concatenate([lead, photos]), self._sent + len(lead)
        started, wanted = time.monotonic(), {}
        for photo, due in zip(photos, self._random.exponential(1 / RATE, len(photos)).cumsum(), strict=True):
            time.sleep(max(started + due - time.monotonic(), 0))
            self._sent += 1
            id = str(self._sent)
            if self._sent > first:
                wanted[id] = self._query.wanted[photo]
            self.sender.send(topic_name(self.name, "images"), self._photos[photo], key=id.encode())
        self.sender.flush()
        decisions: dict[str, dict[str, Any]] = {}
        for message in self.answers(lambda: len(wanted) - len(decisions)):
            if (decision := orjson.loads(message.value))["id"] in wanted and "retried" not in decision:
                decisions[decision["id"]] = decision
        accepted = [each for each in decisions.values() if each["outcome"] == "accepted"]
        right = [wanted[each["id"]] for each in accepted if each["delay"] <= _OPTIONS["deadline"]]
        shed = [each["stage"] for each in decisions.values() if each.get("reason") in ("budget", "deadline")]
        counts = sum(right), len(right) - sum(right), len(shed), shed.count(self._query.trained.stages[0].name)
        detections, false_alarms, shed_in_all, unseen = (1000 * count / len(wanted) for count in counts)
        delays = np.array([each["delay"] for each in accepted] or [np.nan])
        return Tally(detections, false_alarms, shed_in_all, unseen, delays)

    def measure(self, lead_seconds: float) -> Tally:
        """Every photo equally often, so that all policies meet the same ones, and with no budget saved up."""
        passes = round(_MEASURED_SECONDS * RATE / len(self._photos))
        photos = np.concatenate([self._random.permutation(len(self._photos)) for _ in range(passes)])
        return self.offer(photos, lead_seconds)


def measure(home: Home, query: Query) -> Iterator[Figure]:
    with _PhotoDriver(home, query, RATE * query.passing / OVERLOAD) as driver:
        driver.offer(_FIRST_PHOTOS)
        fixed = driver.measure(_WARM_SECONDS)
        for stage in query.trained.stages:
            api.pin(home.settings, driver.name, stage.name, "auto")
        tuned = driver.measure(_WARM_SECONDS)
    for policy, tally in {"fixed points and shedding": fixed, "the default": tuned}.items():
        label = f"job, {query.name}, {policy}"
        for count in ("detections", "false_alarms", "shed", "shed_unseen", "utility"):
            yield Figure(f"{label}: {count.replace('_', ' ')}", getattr(tally, count), "per 1,000")
        yield from (Figure(f"{label}: delay p{at}", float(np.percentile(tally.delays, at)), "s") for at in (50, 99))
    ratio = tuned.utility / fixed.utility if fixed.utility > 0 else np.nan
    yield Figure(f"job, {query.name}: default / fixed", ratio, "x", 1.3)
