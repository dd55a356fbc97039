"""A plain dictionary that a collection must agree with, and seeded writes for both."""

import numpy as np
import pytest


def scan_distances(metric, query, vectors):
    query, vectors = np.asarray(query, np.float64), np.asarray(vectors, np.float64)
    if metric == "hamming":
        return np.bitwise_count(vectors.astype(int) ^ query.astype(int)).sum(axis=1).astype(float)
    if metric == "ip":
        return -(vectors @ query)
    if metric == "cosine":
        return 1 - (vectors @ query) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)
    return np.linalg.norm(vectors - query, axis=1)


def clustered(random, count, dim, dtype="float32", clusters=30):
    centres = np.random.default_rng(dim).uniform(40, 215, (clusters, dim))
    vectors = centres[random.integers(clusters, size=count)] + random.normal(0, 20, (count, dim))
    return np.clip(vectors, 1, 255).astype(dtype) if dtype == "uint8" else ((vectors - 110) / 64).astype(dtype)


def random_writes(random, count, dim, ids, versions=None):
    """Upserts, deletes and records of many vectors. `versions` is an iterator of distinct numbers."""
    writes = []
    for id, kind in zip(random.integers(ids, size=count).tolist(), random.random(count), strict=True):
        write = {"id": f"id-{id}"} | ({"version": next(versions)} if versions else {})
        if kind < 0.2:
            write["delete"] = True
        elif kind < 0.3:
            write["vectors"] = random.integers(1, 256, (random.integers(4), dim)).tolist()
        else:
            write |= {"vector": random.integers(1, 256, dim).tolist(), "tags": {"group": id % 7}}
        writes.append(write)
    return writes


class Model:
    def __init__(self):
        self.latest = {}

    def apply(self, writes):
        for write in writes:
            if write.get("version", 0) >= self.latest.get(write["id"], {}).get("version", 0):
                self.latest[write["id"]] = write

    def contents(self):
        return {
            id: (write.get("version"), write.get("vectors", [write.get("vector")]), write.get("tags", {}))
            for id, write in self.latest.items()
            if not write.get("delete")
        }

    def check(self, collection, query=None):
        expected = self.contents()
        assert contents(collection, self.latest) == expected
        assert collection.info()["count"] == len(expected)
        if query is not None:
            metric = collection.spec.metric
            nearest = {id: scan_distances(metric, query, held[1]).min() for id, held in expected.items() if held[1]}
            for exact in (True, False):
                (hits,) = collection.search(query, k=8, exact=exact)
                assert len({hit.id for hit in hits}) == len(hits) == min(8, len(nearest))
                assert all(hit.id in nearest and hit.tags == expected[hit.id][2] for hit in hits)
                if exact:
                    assert [hit.distance for hit in hits] == pytest.approx(sorted(nearest.values())[:8], abs=1e-9)


def contents(collection, ids):
    records = filter(None, collection.get(list(ids)))
    return {record.id: (record.version, record.vectors.tolist(), record.tags) for record in records}
