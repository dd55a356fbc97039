"""Streams that break other indexes."""

import numpy as np
import pytest

from mediastorm.io.stores import open_store
from support.model import clustered, scan_distances

pytestmark = pytest.mark.parametrize("key", ["cells", "dvc"])


def bytes_in(home):
    return sum(len(key) + len(value) for key, value in open_store(home.settings).scan("", "~"))


def recall(collection, vectors, queries):
    truths = [np.sort(scan_distances("l2", query, vectors))[9] for query in queries]
    return (collection.search(queries).distances <= np.array(truths)[:, None] + 1e-9).mean()


def test_100000_identical_vectors_are_all_kept_and_harm_no_other_query(home, key):
    random = np.random.default_rng(0)
    others, queries = clustered(random, 20_000, 16), clustered(random, 100, 16)
    collection = home.create("c", 16, key=key)
    collection.add(others, range(len(others)))
    before = recall(collection, others, queries)
    collection.add(np.tile(others[0] + 3, (100_000, 1)), [f"copy-{number}" for number in range(100_000)])
    assert collection.info()["count"] == 120_000
    (hits,) = collection.search(others[0] + 3, k=1000)
    assert len({hit.id for hit in hits if hit.distance == 0}) == 1000
    assert recall(collection, others, queries) >= before - 0.05


@pytest.mark.slow
@pytest.mark.long
def test_5000_single_writes_end_within_three_times_one_batch(home, key):
    vectors = clustered(np.random.default_rng(1), 5000, 128, "uint8")
    home.create("batch", 128, dtype="uint8", key=key).add(vectors, range(5000))
    batch = bytes_in(home)
    home.drop("batch")
    collection = home.create("single", 128, dtype="uint8", key=key)
    for id, vector in enumerate(vectors):
        collection.add(vector, [id])
    assert collection.info()["count"] == 5000
    assert bytes_in(home) <= 3 * batch


def test_data_that_arrives_cluster_by_cluster(home, key):
    random, collection, parts = np.random.default_rng(2), home.create("c", 16, key=key), []
    for cluster in range(20):
        parts.append((random.normal(0, 10 + cluster, 16) + random.normal(size=(2020, 16))).astype(np.float32))
        collection.add(parts[-1][20:], [f"{cluster}-{row}" for row in range(2000)])
        found = recall(collection, np.concatenate([part[20:] for part in parts]), parts[-1][:20])
        assert found >= (0.9 if key == "cells" else 0.5)


def test_one_id_rewritten_10000_times_takes_the_room_of_one(home, key):
    collection = home.create("c", 128, key=key)
    for start in range(0, 10_000, 25):
        collection.add(np.arange(start, start + 25)[:, None] * np.ones(128), ["a"] * 25)
    assert collection.get("a")[0].vector[0] == 9999
    assert [hit.id for hit in collection.search(np.zeros(128))[0]] == ["a"]
    assert bytes_in(home) < 10_000


def test_space_comes_back_by_itself(home, key):
    vectors, collection = clustered(np.random.default_rng(3), 40_000, 64), home.create("c", 64, key=key)
    collection.add(vectors, range(len(vectors)))
    once = bytes_in(home)
    for _ in range(3):
        collection.add(vectors, range(len(vectors)))
    assert bytes_in(home) < 1.4 * once
    collection.delete(range(len(vectors)))
    home.close()
    assert sum(path.stat().st_size for path in home.settings.home.glob("store*")) < 0.2 * once
