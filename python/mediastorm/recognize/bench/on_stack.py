"""The part of `bench recognize` that runs the job: its speed-up, its latency, and its controller."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import orjson

from mediastorm.api.home import Home
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import cluster, scratch_name
from mediastorm.bench.job_driver import JobDriver
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.one_core import work_on_one_core
from mediastorm.progress import Report
from mediastorm.recognize import api
from mediastorm.recognize.bench.scenes import Scenes
from mediastorm.recognize.controller import decisions_path
from mediastorm.recognize.messages import decode_frame, encode_frame
from mediastorm.recognize.pipeline.local import LocalPipeline
from mediastorm.recognize.setups import TILES, Setup
from mediastorm.recognize.submission import RecognizeJob
from mediastorm.settings import Settings

_SCENES = 30  # sent over and over
_WARM_UP, _TIMED = 60, 120
_BOUND = 1.0
_OVERLOAD, _OVERLOAD_SECONDS = 3, 15
_PATIENCE = 4
_WAIT_SECONDS = 180


class FrameDriver(JobDriver):
    """A job with a name of its own, which is sent frames. `latency` is from the sending to the outcome's append."""

    def __init__(self, home: Home, setup: Setup, images: Sequence[str]) -> None:
        self._images = images
        self.sent: list[float] = []
        self.outcomes: dict[int, dict[str, Any]] = {}
        self.repeats, self.event_frames = 0, list[int]()
        api.set_up(home.settings, name := scratch_name(), setup)
        super().__init__(home, "recognize", name, ["outcomes", "events"])

    def send(self, count: float, rate: float = np.inf, until: Callable[[], object] = bool) -> range:
        """Returns the frames' numbers."""
        first, started = len(self.sent), time.time()
        while (done := len(self.sent) - first) < count and not until():
            time.sleep(max(0, started + done / rate - time.time()))
            message = orjson.dumps({"frame": len(self.sent), "image": self._images[len(self.sent) % len(self._images)]})
            self.sent.append(time.time())
            self.sender.send(topic_name(self.name, "frames"), message)
        self.sender.flush()
        return range(first, len(self.sent))

    def settle(self, frames: range) -> list[dict[str, Any]]:
        """Their outcomes, once all have one."""
        # Reading each as it comes would take processor time from the job.
        for message in self.answers(lambda: sum(frame not in self.outcomes for frame in frames), pause=0.5):
            found = orjson.loads(message.value)
            if message.topic.endswith("events"):
                self.event_frames.append(found["frame"])
                continue
            self.repeats += found["frame"] in self.outcomes
            at = message.timestamp / 1000
            self.outcomes[found["frame"]] = found | {"at": at, "latency": at - self.sent[found["frame"]]}
        return [self.outcomes[frame] for frame in frames]

    def rate(self) -> float:
        """Frames a second, while a backlog lasts."""
        times = [one["at"] for one in self.settle(self.send(_WARM_UP + _TIMED + 10))]
        return _TIMED / (times[_WARM_UP + _TIMED] - times[_WARM_UP])

    def disorder(self) -> int:
        return int(np.sum(np.diff(self.event_frames) < 0))


def measure_job(settings: Settings, scenes: Scenes, parts: Sequence[str], report: Report) -> Iterator[Figure]:
    images = [orjson.loads(encode_frame("", 0, 0, scene.rgb))["image"] for scene in scenes.make("plain", _SCENES)]
    with cluster(settings, report) as home:
        collection = home.create(gallery := scratch_name(), features="sift")
        try:
            report(f"Indexing a gallery of {len(scenes.gallery)} photos")
            collection.add(scenes.gallery)
            for job in ("extract", "index"):
                home.stop(job, gallery, force=True)
            if "speed" in parts:
                yield from measure_speed(home, gallery, images, report)
            if "control" in parts:
                yield from measure_control(home, gallery, images, report)
        finally:
            home.drop(gallery)


def _setup(home: Home, gallery: str, workers: int | list[int], latency: float, tiled: bool = True) -> Setup:
    setup = api.choose(home.settings, gallery, tiles=TILES if tiled else (1, 1), latency=latency)
    for keys in setup.document["stages"].values():
        if "parallelism" in keys:
            keys["parallelism"] = workers
    return Setup(setup.document | {"patience": _PATIENCE})


def measure_speed(home: Home, gallery: str, images: Sequence[str], report: Report) -> Iterator[Figure]:
    disorder = 0
    for label, tiled in (("whole frames", False), ("tiles and shards", True)):
        rates = []
        for workers in (1, 2):
            report(f"Running the job on {label} at parallelism {workers}")
            with FrameDriver(home, _setup(home, gallery, workers, 0, tiled), images) as driver:
                rates.append(driver.rate())
                yield Figure(f"{label}, parallelism {workers}", rates[-1], "frames/s")
                if workers > 1:
                    alone = float(np.median([one["latency"] for one in driver.settle(driver.send(_SCENES, rate=5))]))
                    yield Figure(f"{label}, parallelism 2: median latency at 5 frames/s", 1000 * alone, "ms")
                disorder += driver.disorder()
        plain = plain_rate(home.settings, _setup(home, gallery, 1, 0, tiled), images)
        yield Figure(f"{label}, a plain loop in each of two processes", plain, "frames/s")
        yield Figure(f"{label}, parallelism 2 over parallelism 1", rates[1] / rates[0], "x", at_least=1.5)
        yield Figure(f"{label}, parallelism 2 over the plain loop", rates[1] / plain, "x", at_least=0.8)
    yield Figure("events out of frame order", disorder, at_most=0)


def plain_rate(settings: Settings, setup: Setup, images: Sequence[str]) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        start = manager.Barrier(2)
        return sum(loop.result() for loop in [pool.submit(_loop, settings, setup, images, start) for _ in range(2)])


def _loop(settings: Settings, setup: Setup, images: Sequence[str], start: Any) -> float:
    work_on_one_core()
    with LocalPipeline(setup.template, settings, strict=True) as pipeline:
        for count in (len(images), 2 * len(images)):  # the first round warms it
            start.wait(_WAIT_SECONDS)
            started = time.perf_counter()
            for number in range(count):
                pipeline.process(decode_frame(images[number % len(images)]).rgb, "", number, number)
        return count / (time.perf_counter() - started)


def measure_control(home: Home, gallery: str, images: Sequence[str], report: Report) -> Iterator[Figure]:
    report("Overloading the job without its controller")
    with FrameDriver(home, _setup(home, gallery, 2, 0), images) as driver:
        capacity = driver.rate()
        offered = _OVERLOAD * capacity
        behind = [one["latency"] for one in driver.settle(driver.send(4 * offered, offered))]
    yield Figure("no controller, capacity at parallelism 2", capacity, "frames/s")
    for second, frame in ((1, len(behind) // 4), (2, len(behind) // 2), (4, -1)):
        yield Figure(f"no controller, 3 times that: latency after {second} s", behind[frame], "s")

    report("Overloading the job with its controller, from parallelism 1")
    with FrameDriver(home, _setup(home, gallery, [1, 2], _BOUND), images) as driver:
        log = decisions_path(home.settings, driver.name)

        def actions() -> list[str]:
            return [orjson.loads(line)["action"] for line in (log.read_bytes().splitlines() if log.exists() else ())]

        # Once it says that it has to drop, it has made every change that it can.
        rising = driver.send(_WAIT_SECONDS * offered, offered, lambda: "raise" in actions() and actions()[-1] == "drop")
        steady = driver.send(_OVERLOAD_SECONDS * offered, offered)
        report("Offering it little")
        light = capacity / 5
        job, first = RecognizeJob(home.settings, driver.name), len(driver.sent)
        wide = job.find()
        while job.find() in (wide, None) and len(driver.sent) - first < _WAIT_SECONDS * light:
            driver.send(4 * light, light)
        driver.send(_OVERLOAD_SECONDS * light, light)
        done = [one for one in driver.settle(steady) if one["status"] == "processed"]
        seconds = driver.sent[steady[-1]] - driver.sent[steady[0]]
        driver.settle(range(len(driver.sent)))
        report("\n".join(orjson.loads(line)["reason"] for line in log.read_bytes().splitlines()))
        yield Figure(
            "controller, 3 times capacity: share of capacity done", len(done) / seconds / capacity, at_least=0.7
        )
        p99 = float(np.quantile([one["latency"] for one in done] or [np.inf], 0.99))
        yield Figure("controller, 3 times capacity: p99 latency", p99, "s", at_most=_BOUND)
        for action, frames in (("raise", rising), ("lower", range(first, len(driver.sent)))):
            yield Figure(f"controller, decisions to {action}", actions().count(action), at_least=1)
            times = [one["at"] for one in driver.settle(frames) if one["status"] == "processed"]
            yield Figure(f"controller, the pause to {action} parallelism", float(np.diff(times).max()), "s")
        yield Figure(
            f"controller, frames of {len(driver.sent):,} with more than one outcome", driver.repeats, at_most=0
        )
        yield Figure("controller, events out of frame order", driver.disorder(), at_most=0)
