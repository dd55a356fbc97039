import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from mediastorm.index.pivots.selection import Pivots, Rule
from mediastorm.index.storage.loads import Meter, read_loads
from mediastorm.index.storage.pivot_sets import adopt_rule, offer, read_pivots
from support.model import clustered


def nothing_yet(dim, largest=0, **rule):
    return Pivots("l2", Rule(**rule), largest, np.empty((0, dim), np.float32))


def test_an_object_becomes_a_pivot_from_alpha_times_the_largest_distance():
    line = np.array([[0], [3], [4], [7.9], [8], [10]], np.float32)
    assert nothing_yet(1, 10).offered(line).vectors.ravel().tolist() == [0, 4, 8]
    assert nothing_yet(1, 10, max_pivots=2).offered(line).vectors.ravel().tolist() == [0, 4]


def test_the_largest_distance_waits_for_a_sample_that_is_not_all_alike():
    vectors, empty = clustered(np.random.default_rng(0), 600, 3), nothing_yet(3)
    assert empty.offered(vectors[:499]) is empty
    assert empty.offered(np.ones((600, 3), np.float32)) is empty
    assert empty.offered(vectors).largest == pytest.approx(pdist(vectors).max())


def test_writers_that_race_and_repeat_keep_the_rule(home):
    stored = home.create("c", 4).handle.current().stored
    id = adopt_rule(stored, {"alpha": 0.25, "max_pivots": 256})
    vectors = np.random.default_rng(1).random((4000, 4), np.float32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda block: offer(stored, id, block), np.split(vectors, 8) * 2))
    pivots = read_pivots(stored, id)
    assert 10 < len(pivots) < 256
    assert pdist(pivots.vectors).min() >= 0.25 * pivots.largest
    assert cdist(vectors, pivots.vectors).min(axis=1).max() < 0.25 * pivots.largest


def test_the_advice_keeps_every_stage_below_half(home):
    stored, now = home.create("c", 4).handle.current().stored, time.monotonic()
    for subtask in range(2):
        Meter(stored, "VERDICT", subtask, 2).add(100, now - 20)
    Meter(stored, "TABLE", 0, 2).add(1000, now - 1)
    table, verdict = read_loads(stored)
    assert (verdict.utilisation, verdict.parallelism, table.parallelism) == (1, 4, 1)
    assert verdict.service_ms >= 200


def test_the_commands(cli, tmp_path):
    vectors = clustered(np.random.default_rng(2), 20_000, 64)
    np.save(tmp_path / "all.npy", vectors)
    np.save(tmp_path / "some.npy", vectors[:2])
    cli("add", "c", tmp_path / "all.npy")
    assert "has no pivots" in cli("pivots", "c").out
    scanned = cli("search", "c", tmp_path / "some.npy", "--radius", 0.5, "--json").lines
    (built,) = cli("pivots", "c", "--build", "--max-pivots", 16, "--json").lines
    assert (built["pivots"], built["filled"], built["alpha"]) == (16, 1, 0.4)
    found = cli("search", "c", tmp_path / "some.npy", "--radius", 0.5, "--json").lines
    assert [line["method"] for line in scanned + found] == ["scan", "scan", "pivots", "pivots"]
    assert [line["hits"] for line in found] == [line["hits"] for line in scanned]
    assert "(by pivots, " in cli("search", "c", tmp_path / "some.npy", "--radius", 0.5).out
    for bad in (["--alpha", 0], ["--alpha", "nan"], ["--max-pivots", 257], ["--max-distance", -1]):
        assert cli("pivots", "c", "--build", *bad).status == 2
    assert cli("pivots", "c", "--alpha", 0.5).status == 2
    assert cli("pivots", "c", "--json").lines == [built]
