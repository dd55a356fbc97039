import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import mediastorm
from mediastorm import InputError, UsageError
from mediastorm.index.storage import mirror
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.files.source import open_source
from mediastorm.search import layout_manager, scan_layout
from mediastorm.search.searcher import Searcher
from support.model import clustered, scan_distances

KEYS = ["cells", "dvc"]


def filled(home, vectors, pieces=3, tags=None, **spec):
    collection = home.create("c", vectors.shape[1], dtype=vectors.dtype.name, **spec)
    for rows in np.array_split(np.arange(len(vectors)), pieces):
        assert collection.add(vectors[rows], rows, tags=tags and [tags[row] for row in rows]).indexed == len(rows)
    return collection


def recall(collection, vectors, queries, **options):
    found, metric = collection.search(queries, **options), collection.spec.metric
    truths = [scan_distances(metric, query, vectors) for query in queries]
    return np.mean([t[ids.astype(int)] <= np.sort(t)[9] + 1e-9 for t, ids in zip(truths, found.ids, strict=True)])


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_exact_search_equals_a_numpy_scan_and_lists_need_no_tuning(home, dtype, metric, key):
    random = np.random.default_rng(1)
    vectors, queries = clustered(random, 11_000, 21, dtype), clustered(random, 40, 21, dtype)
    collection = filled(home, vectors, metric=metric, key=key)
    for asked in (queries, queries[:5] + 0.37):
        found = collection.search(asked, k=10, exact=True)
        for query, ids, distances in zip(asked, found.ids, found.distances, strict=True):
            truth = scan_distances(metric, query.astype(np.float32), vectors)
            assert distances == pytest.approx(np.sort(truth)[:10], abs=1e-9)
            assert distances == pytest.approx(truth[ids.astype(int)], abs=1e-9)
    if key == "cells":
        assert 0 < collection.info()["probes"] < collection.info()["cells"]
        assert recall(collection, vectors, queries) >= 0.9


@pytest.mark.parametrize("key", KEYS)
def test_packed_bits_are_ranked_by_how_many_differ(home, key):
    vectors, queries = np.split(np.packbits(clustered(np.random.default_rng(1), 11_040, 256) > 0, axis=1), [11_000])
    collection = filled(home, vectors, metric="hamming", key=key)
    truths = np.array([scan_distances("hamming", query, vectors) for query in queries])
    assert np.array_equal(collection.search(queries, exact=True).distances, np.sort(truths)[:, :10])
    found = collection.search(queries)
    assert np.array_equal(found.distances, np.take_along_axis(truths, found.ids.astype(int), 1))
    assert key == "dvc" or recall(collection, vectors, queries) >= 0.9
    assert [len(hits) for hits in collection.search(queries, radius=31)] == (truths <= 31).sum(axis=1).tolist()
    with pytest.raises(InputError, match="whole numbers from 0 to 255"):
        collection.search(queries[0] + 0.5)
    with pytest.raises(UsageError, match="packed bits"):
        home.create("floats", 32, dtype="float32", metric="hamming")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.int8])
def test_narrow_types_are_taken_exactly(home, dtype):
    vectors = np.random.default_rng(0).uniform(-128, 127, (3, 5)).astype(dtype)
    collection = home.collection("c")
    assert collection.add(vectors[:2], [0, 1]).indexed + collection.add([{"id": 2, "vector": vectors[2]}]).indexed == 3
    assert np.array_equal([record.vector for record in collection.get(range(3))], vectors.astype(np.float32))
    assert collection.search(vectors, k=1).distances.tolist() == [[0]] * 3


def test_real_sift_finds_the_published_neighbours(home, shared):
    folder = shared / "data/vectors/sift5k"
    collection = home.collection("sift")
    collection.add(folder / "sift5k_base.bvecs")
    truth = np.fromfile(folder / "sift5k_groundtruth.ivecs", np.int32).reshape(100, -1)[:, 1:11]
    with open_source(folder / "sift5k_query.fvecs") as source:
        queries = next(source.vectors())

    def share(results):
        rows = [{int(id.rsplit(":")[-1]) for id in ids} for ids in results.ids]
        return np.mean([len(found & set(true)) / 10 for found, true in zip(rows, truth, strict=True)])

    assert share(collection.search(queries, exact=True)) > 0.998  # but for a tie
    assert share(collection.search(folder / "sift5k_query.fvecs")) >= 0.9
    assert share(collection.search(queries, probes=1)) < 0.7


@pytest.mark.parametrize("dim", [1, 4096])
def test_the_smallest_and_the_largest_dimension(home, dim):
    vectors = np.random.default_rng(2).normal(size=(2100, dim)).astype(np.float32)
    found = filled(home, vectors, pieces=1).search(vectors[:3], k=1)
    assert found.ids[:, 0].tolist() == ["0", "1", "2"]
    assert not found.distances.any()


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_filter_that_matches_few_still_gives_k(home, key, dtype):
    random = np.random.default_rng(3)
    vectors = clustered(random, 12_000, 16, dtype)
    tags = [{"site": "rare" if row % 1000 == 0 else "usual", "year": 2000 + row % 5} for row in range(len(vectors))]
    collection, queries = filled(home, vectors, tags=tags, key=key), clustered(random, 30, 16, dtype)
    for query, hits in zip(queries, collection.search(queries, where="site = 'rare'"), strict=True):
        truth = np.sort(scan_distances("l2", query, vectors[::1000]))[:10]
        assert [hit.distance for hit in hits] == pytest.approx(truth)
    for hits in collection.search(queries, where="year IN (2001, 2003) AND NOT site = 'rare'"):
        assert len(hits) == 10
        assert all(hit.tags == tags[int(hit.id)] and hit.tags["year"] in (2001, 2003) for hit in hits)
    assert collection.search(queries[0], where="site = 'nowhere'")[0] == []


def test_a_radius_is_inclusive(home):
    collection = filled(home, np.array([[0, 0], [3, 4], [6, 8]], np.uint8), pieces=1)
    assert [hit.id for hit in collection.search([0, 0], radius=5)[0]] == ["0", "1"]
    assert [hit.id for hit in collection.search([0, 0], radius=4.999)[0]] == ["0"]


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_vectors_far_outside_what_the_codebook_saw_are_found(home, metric):
    random = np.random.default_rng(4)
    usual = clustered(random, 6000, 16)
    wild = np.concatenate([clustered(random, 500, 16) * 50 + 300, np.full((1, 16), -3e38, np.float32)])
    collection = filled(home, usual, pieces=1, metric=metric)
    collection.add(wild, np.arange(len(wild)) + len(usual))
    assert recall(collection, np.concatenate([usual, wild]), wild[:20]) >= 0.95


def test_neighbours_closer_together_than_a_code_are_ranked_truly(home):
    random = np.random.default_rng(5)
    vectors = clustered(random, 5000, 16)
    vectors[:300] = vectors[0] + random.normal(0, 1e-4, (300, 16))
    assert recall(filled(home, vectors), vectors, vectors[:20]) == 1


@pytest.mark.parametrize("key", KEYS)
def test_a_record_of_many_vectors_is_one_hit(home, key):
    random = np.random.default_rng(6)
    groups = clustered(random, 12_000, 8, "uint8", clusters=1).reshape(30, 400, 8)
    collection = home.create("c", 8, dtype="uint8", key=key)
    collection.add([{"id": number, "vectors": group} for number, group in enumerate(groups)])
    (hits,) = collection.search(groups[7, 5], k=30)
    assert hits[0][:2] == ("7", 0)
    assert len({hit.id for hit in hits}) == 30


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_segments_of_older_codebooks_are_searched_before_and_while_they_are_moved(home, monkeypatch, dtype):
    monkeypatch.setattr(layout_manager, "_AT_ONCE_PRODUCTS", 0)
    random = np.random.default_rng(8)
    vectors, queries = clustered(random, 40_000, 16, dtype), clustered(random, 200, 16, dtype)
    collection, exact = filled(home, vectors, pieces=16), np.sort(scan_distances("l2", queries[0], vectors))[:10]
    collection.handle.release()
    opened = collection.handle.current()
    opened.searcher.close()  # so that it does not tidy
    for is_tidy in (False, True):
        assert collection.search(queries[0], exact=True).distances[0] == pytest.approx(exact)
        assert recall(collection, vectors, queries) >= 0.88
        assert (opened.searcher._snapshot.manager._stale() == []) == is_tidy
        opened.searcher = Searcher(Mirror(opened.stored, opened.mirror.memory))
        opened.searcher.tidy()


def test_answers_stay_exact_while_layouts_are_joined_and_records_die(home, monkeypatch):
    monkeypatch.setattr(layout_manager, "_AT_ONCE_BYTES", 0)
    monkeypatch.setattr(scan_layout, "_STEP_BYTES", 16 * 500)
    random = np.random.default_rng(9)
    vectors, live = clustered(random, 30_000, 16, "uint8"), np.zeros(30_000, bool)
    collection = home.create("c", 16, dtype="uint8", sample=vectors)
    searcher = collection.handle.current().searcher
    for rows in np.split(np.arange(30_000), 10):
        collection.add(vectors[rows], rows)
        live[rows] = True
        for _ in range(3):
            dead = random.choice(np.flatnonzero(live), 40, replace=False)
            collection.delete(dead)
            live[dead] = False
            found = collection.search(vectors[dead], exact=True)
            assert live[found.ids.astype(int)].all()
            assert found.distances[0] == pytest.approx(
                np.sort(scan_distances("l2", vectors[dead[0]], vectors[live]))[:10]
            )
    searcher.tidy()
    assert len(searcher._snapshot.manager.layouts) <= 3
    assert (collection.search(vectors[live][:500], k=1).distances == 0).all()


def test_a_query_does_not_wait_for_a_compactions_result_and_misses_no_write_after_it(home, monkeypatch):
    monkeypatch.setattr(mirror, "_AT_ONCE_BYTES", 0)
    vectors = np.arange(400, dtype=np.float32)[:, None] * [1, 1]
    collection = filled(home, vectors[:300].astype(np.float32))
    opened = collection.handle.current()
    opened.searcher.close()  # so that it does not tidy
    collection.delete([0])
    assert collection.search([0, 0], k=1).ids[0].tolist() == ["1"]
    home.collection("c").purge()
    (rewrite,) = (segment for segment in opened.stored.manifest().segments if segment.rewrite and segment.rows > 99)
    collection.delete([1])
    collection.add(vectors[300:], range(300, 400))
    assert collection.search([[0, 0], [399, 399]], k=1).ids[:, 0].tolist() == ["2", "399"]
    assert rewrite.id not in opened.mirror.segments
    assert collection.info()["count"] == 398


def test_bad_searches_say_what_is_wrong(home):
    collection = filled(home, np.ones((2, 3), np.float32), pieces=1)
    with pytest.raises(InputError, match=r"row 0 .*2 values"):
        collection.search([1, 2])
    with pytest.raises(UsageError, match="1 to 1000"):
        collection.search([1, 2, 3], k=1001)
    with pytest.raises(UsageError, match="use probes"):
        collection.search([1, 2, 3], window=5)
    with pytest.raises(mediastorm.NoSuchCollectionError, match="no collection named other"):
        home.collection("other").search([1, 2, 3])


MEASURE = """
import resource, sys, numpy as np, mediastorm
home = mediastorm.open(sys.argv[1])
queries = np.load(sys.argv[2])
home.collection("tiny").search(queries)
before = int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
np.save(sys.argv[2], home.collection("c").search(queries).distances)
print(int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]) - before)
"""


@pytest.mark.slow
@pytest.mark.long
def test_a_searcher_keeps_to_a_quarter_of_the_collection(home, tmp_path):
    random = np.random.default_rng(7)
    vectors, queries = np.tile(clustered(random, 50_000, 256), (5, 1)), clustered(random, 50, 256)
    vectors += random.random(vectors.shape, np.float32)
    collection = filled(home, vectors, pieces=1)
    home.collection("tiny").add(vectors[:3000])
    home.settings.save(search_memory_mb=vectors.nbytes // 4 // 2**20)
    np.save(tmp_path / "q.npy", queries)
    grew = subprocess.check_output([sys.executable, "-c", MEASURE, home.settings.home, tmp_path / "q.npy"])
    assert int(grew) * 1024 <= vectors.nbytes // 4
    assert np.array_equal(np.load(tmp_path / "q.npy"), collection.search(queries).distances)
