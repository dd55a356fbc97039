"""Run each job once on the cluster of a home, on a little data, and look at what it sends. Drops what it makes.

    python scripts/run_every_job.py HOME [--flink-run] [photos] [filter] [shed] [recognize]

It uses the mediastorm of the Python that runs it. With --flink-run, the files of jobs/ start the jobs, not `submit`.
"""

import argparse
import base64
import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from kafka import TopicPartition
from skimage import data

from mediastorm.io.kafka.client import Sender, consumer, topic_name
from mediastorm.settings import Settings
from mediastorm.stack.flink import flink_conf_dir, flink_home
from mediastorm.stack.java import java_environment

JOBS = Path(__file__).resolve().parents[1] / "jobs"
PHOTOS = {"astronaut": data.astronaut, "cat": data.chelsea, "coffee": data.coffee}


class Trial:
    def __init__(self, settings: Settings, by_flink_run: bool) -> None:
        self.settings, self.by_flink_run, self.names = settings, by_flink_run, list[str]()

    def name(self) -> str:
        self.names.append(f"trial-{secrets.token_hex(4)}")
        return self.names[-1]

    def run(self, *arguments: object) -> None:
        command = [sys.executable, "-m", "mediastorm", "--home", self.settings.home, *arguments]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)

    def start(self, job: str, name: str) -> None:
        if not self.by_flink_run:
            self.run("submit", job, name, *([] if job in ("filter", "shed", "recognize") else ["-p", 1]))
            return
        command = [flink_home() / "bin/flink", "run", "-d", "-py", JOBS / f"{job}.py", name]
        variables = {"FLINK_CONF_DIR": str(flink_conf_dir(self.settings))} | dict(os.environ) | java_environment()
        subprocess.run([*command, "--home", self.settings.home, "--subtasks", "1"], check=True, env=variables)

    def expect(self, name: str, kind: str, wanted: Callable[[dict], Any]) -> None:
        deadline, seen = time.monotonic() + 180, None
        with contextlib.closing(consumer(self.settings)) as reader:
            reader.assign([place := TopicPartition(topic_name(name, kind), 0)])
            while time.monotonic() < deadline:
                for message in reader.poll(2000).get(place, ()):
                    if wanted(seen := json.loads(message.value.splitlines()[0])):
                        return print(f"{kind}: {json.dumps(seen)[:150]}", flush=True)
        sys.exit(f"{place.topic} never had the message that was expected; its last was {seen}")

    def drop_all(self) -> None:
        while self.names:
            with contextlib.suppress(subprocess.CalledProcessError):
                self.run("drop", self.names.pop(), "--yes")


def write_photos() -> None:
    os.mkdir("photos")
    for name, photo in PHOTOS.items():
        cv2.imwrite(f"photos/{name}.png", photo()[..., ::-1])


def photos(trial: Trial) -> None:
    """extract, index, pivots and search."""
    trial.run("create", name := trial.name(), "--features", "mpeg7")
    for job in ("extract", "index", "pivots", "search"):
        trial.start(job, name)
    cv2.imwrite("photos/copy.jpg", cv2.imread("photos/cat.png"))
    trial.run("add", name, "photos")
    trial.expect(name, "duplicates", lambda verdict: verdict["duplicates"])
    query = {"query_id": "q", "image": base64.b64encode(Path("photos/coffee.png").read_bytes()).decode()}
    with Sender(trial.settings) as sender:
        sender.send(topic_name(name, "queries"), json.dumps(query).encode())
        sender.flush()
    trial.expect(name, "results", lambda result: result["hits"][0]["id"].endswith("coffee.png"))


def write_filter_files() -> None:
    points = np.random.default_rng(0).normal(size=(300, 2))
    rows = (f"r{row},{'yes' if x + y / 2 > 0 else 'no'},{x:.3f},{y:.3f}\n" for row, (x, y) in enumerate(points))
    Path("items.csv").write_text("id,wanted,v0,v1\n" + "".join(rows))
    Path("stages.toml").write_text('features = "vector"\n[stages.wanted]\ncolumn = "wanted"\nkeep = "yes"\n')


def filter(trial: Trial) -> None:
    write_filter_files()
    trial.run("filter", "train", name := trial.name(), "items.csv", "--stages", "stages.toml")
    trial.start("filter", name)
    trial.run("filter", "send", name, "items.csv")
    trial.expect(name, "status", lambda status: status["read"] == 300 and status["accepted"])


def write_shed_files() -> None:
    rows = (
        f"{step},{np.sin(step / 9):.3f},{np.cos(step / 5):.3f},{int(np.sin(step / 9) > 0)}\n" for step in range(300)
    )
    Path("readings.csv").write_text("time,light,noise,occupied\n" + "".join(rows))
    Path("tasks.toml").write_text('[tasks.occupied]\nsources = ["light", "noise"]\n')


def shed(trial: Trial) -> None:
    write_shed_files()
    trial.run("shed", "train", name := trial.name(), "readings.csv", "--tasks", "tasks.toml")
    trial.start("shed", name)
    trial.run("shed", "send", name, "readings.csv")
    trial.expect(name, "decisions", lambda decision: decision["task"] == "occupied")


def recognize(trial: Trial) -> None:
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (512, 512))
    for _ in range(5):
        video.write(cv2.imread("photos/astronaut.png"))
    video.release()
    trial.run("create", gallery := trial.name(), "--features", "sift")
    trial.run("add", gallery, "photos/astronaut.png")
    trial.run("video", "setup", name := trial.name(), "--gallery", gallery, "--tiles", "1x1", "--latency", 0)
    trial.start("recognize", name)
    trial.run("video", "send", name, "clip.avi", "--speed", 0)
    trial.expect(name, "events", lambda event: "astronaut" in json.dumps(event))


def main() -> None:
    parts = {part.__name__: part for part in (photos, filter, shed, recognize)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; else all")
    parser.add_argument("--flink-run", action="store_true")
    arguments = parser.parse_intermixed_args()
    trial = Trial(Settings.load(arguments.home), arguments.flink_run)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_photos()
        for part in arguments.parts or parts:
            started = time.monotonic()
            try:
                parts[part](trial)
            finally:
                trial.drop_all()
            print(f"{part} works ({time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
