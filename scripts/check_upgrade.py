"""Fill a local stack with an earlier release, upgrade it as CHANGELOG.md says, and check that nothing is lost.

    python scripts/check_upgrade.py EARLIER

EARLIER is the `mediastorm` command of that release. The new one is that of the Python that runs this.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from run_every_job import write_filter_files, write_photos, write_shed_files

import mediastorm
from mediastorm.index.storage.paging_policy import LARGE_ROWS
from mediastorm.io.waiting import wait_until

Run = Callable[..., list[Any]]

COUNT = LARGE_ROWS + 100_000  # so that the new release pages it
COLLECTIONS = ("vectors", "mpeg7", "sift")
JOBS = [("index", "vectors"), ("search", "vectors"), ("pivots", "vectors"), ("extract", "mpeg7"), ("index", "mpeg7")]
JOBS += [("filter", "chain"), ("shed", "room")]


def run(command: list[str], *arguments: object) -> list[Any]:
    print(*command[-1:], *arguments, flush=True)
    printed = subprocess.check_output([*command, "--home", "home", "--json", *map(str, arguments)])
    return [json.loads(line) for line in printed.splitlines()]


def write_vectors(path: str, ids: np.ndarray, version: int) -> None:
    values = np.random.default_rng(version).integers(256, size=8 * len(ids), dtype=np.uint8)
    vectors = pa.FixedSizeListArray.from_arrays(values, 8)
    pq.write_table(pa.table({"id": ids, "vector": vectors, "version": ids * 0 + version, "n": ids % 7}), path)


def contents(release: Run, name: str) -> pa.Table:
    release("export", name, "all.parquet")
    return pq.read_table("all.parquet").sort_by("id")


def fill(old: Run) -> None:
    old("up")
    old("create", "vectors", "--dim", 8, "--dtype", "uint8", "--versioned")
    for version, ids in enumerate([np.arange(COUNT), np.arange(0, COUNT, 50)], 1):
        write_vectors("vectors.parquet", ids, version)
        old("add", "vectors", "vectors.parquet")
    old("delete", "vectors", 1, 2, 50, "--version", 9)
    old("alias", "current", "vectors")
    for features in COLLECTIONS[1:]:
        old("create", features, "--features", features)
        old("add", features, "photos")
    for job in ("extract", "index"):
        old("stop", job, "sift")
    old("filter", "train", "chain", "items.csv", "--stages", "stages.toml")
    old("shed", "train", "room", "readings.csv", "--tasks", "tasks.toml")
    for job, name in JOBS[1:3] + JOBS[5:]:
        old("submit", job, name, *([] if name in ("chain", "room") else ["-p", 1]))
    old("filter", "send", "chain", "items.csv")
    old("shed", "send", "room", "readings.csv")
    wait_for_filter(old, 300)
    old("backup", "vectors", "vectors.backup")
    for job, name in JOBS:
        old("stop", job, name)


def wait_for_filter(release: Run, count: int) -> None:
    def has_read() -> bool:
        with contextlib.suppress(subprocess.CalledProcessError):  # it has not reported yet
            return release("filter", "status", "chain")[0]["read"] == count
        return False

    assert wait_until(has_read, 120), f"the filter never counted {count} items"


def check(earlier: str) -> None:
    old, new = partial(run, [earlier]), partial(run, [sys.executable, "-m", "mediastorm"])
    try:
        fill(old)
        before = {name: contents(old, name) for name in COLLECTIONS}
        write_vectors("late.parquet", np.arange(COUNT, COUNT + 10), 3)
        old("add", "vectors", "late.parquet", "--no-wait")  # waits in Kafka through the upgrade
        old("down")
        new("up")
        assert all(contents(new, name).equals(before[name]) for name in COLLECTIONS)
        new("restore", "restored", "vectors.backup")
        assert contents(new, "restored").equals(before["vectors"])
        for job, name in JOBS:
            new("submit", job, name)
        new("filter", "send", "chain", "items.csv")
        wait_for_filter(new, 600)  # it counts on from its savepoint
        with mediastorm.open("home") as home:
            vectors = home.collection("current")
            assert all(home.collection("mpeg7").thumbnails(before["mpeg7"]["id"]))

            def is_paged() -> bool:
                assert vectors.search(before["vectors"]["vector"][7].as_py())[0][0].distance == 0
                manifest = vectors.handle.current().stored.manifest()
                return bool(manifest.paged) and sum(one.records for one in manifest.segments) < 100

            assert wait_until(is_paged, 300), "the collection was not paged"
        after = contents(new, "current")
        is_late = np.asarray(after["version"]) == 3
        assert is_late.sum() == 10
        assert after.filter(~is_late).equals(before["vectors"])
        assert {job["state"] for job in new("status")[0]["jobs"] if job["name"] != "sift"} == {"RUNNING"}
        refused = subprocess.run([earlier, "--home", "home", "info", "vectors"], capture_output=True, text=True)
        assert refused.returncode
        assert "upgrade" in refused.stderr, refused.stderr
        print(f"Nothing was lost, and the earlier release now says: {refused.stderr}")
    finally:
        new("down")


if __name__ == "__main__":
    command = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_photos()
        write_filter_files()
        write_shed_files()
        check(command)
