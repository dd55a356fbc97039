"""Embeddings are scanned in their principal dimensions, and still found and measured truly."""

import numpy as np
import pytest

import mediastorm
from mediastorm.index.ivf import projection
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.records.search_options import SearchOptions
from mediastorm.search.searcher import Searcher
from support.model import scan_distances
from support.storage import shrink_limits

DIM = 128
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((DIM, DIM)))[0]


@pytest.fixture(autouse=True)
def projected_early(monkeypatch):
    monkeypatch.setattr(projection, "_LEAST_ROWS", 0)


def embeddings(seed, count, axes=AXES):
    """Off the origin, in clusters of unlike tightness, with a variance that falls from axis to axis."""
    random, spread = np.random.default_rng(seed), 1 / np.arange(3, DIM + 3) ** 0.9
    centres, homes = np.random.default_rng(1).standard_normal((40, DIM)), random.integers(40, size=count)
    own = centres[homes] + random.standard_normal((count, DIM)) * (0.3 + homes[:, None] / 30)
    return ((own * spread + 0.08) @ axes).astype("f4")


def filled(home, vectors, **spec):
    collection = home.create("c", DIM, dtype=vectors.dtype.name, **spec)
    collection.add(vectors, np.arange(len(vectors)))
    assert collection.info()["code_bytes"] <= 3 * DIM // 4
    return collection


def checked_recall(found, metric, vectors, queries):
    truths = np.array([scan_distances(metric, query, vectors) for query in queries])
    assert found.distances == pytest.approx(np.take_along_axis(truths, found.ids.astype(int), 1), rel=1e-9, abs=1e-12)
    tenths = np.sort(truths)[:, 9:10]
    return (found.distances <= tenths + 1e-9 * abs(tenths)).mean()


@pytest.mark.parametrize(
    ("metric", "dtype", "scale"),
    [
        ("cosine", "float32", 1),
        ("cosine", "float16", 1),
        ("l2", "float32", 1e30),
        ("l2", "float32", 1e-30),
        ("ip", "float32", 1e3),
        ("ip", "float16", 1),
    ],
)
def test_short_codes_find_the_neighbours_at_their_true_distances(home, metric, dtype, scale):
    vectors, queries = (embeddings(2, 8000) * scale).astype(dtype), embeddings(3, 60) * np.float32(scale)
    collection = filled(home, vectors, metric=metric)
    assert checked_recall(collection.search(queries), metric, vectors, queries) >= 0.97
    assert np.array_equal(collection.get("5")[0].vector, vectors[5])
    if metric != "ip":
        found = collection.search(vectors[::40], k=1)
        assert (found.ids[:, 0].astype(int).tolist(), found.distances.max()) == ([*range(0, 8000, 40)], 0)


def test_queries_of_another_kind_keep_their_recall(home):
    """As words do among photos, they lie far from all the data, and mostly outside its principal dimensions."""
    vectors = embeddings(2, 8000)
    queries = (0.7 * (embeddings(3, 60) - vectors.mean(axis=0)) + AXES[-1]).astype("f4")
    stored = (collection := filled(home, vectors, metric="cosine")).handle.current().stored
    codebook = stored.codebook(stored.manifest().codebook)
    assert codebook.are_foreign(codebook.scan_queries(queries)[0]).all()
    assert checked_recall(collection.search(queries), "cosine", vectors, queries) >= 0.95


@pytest.mark.parametrize("metric", ["cosine", "l2", "ip"])
def test_later_vectors_that_vary_in_other_dimensions_are_found_and_soon_bring_a_training(home, metric):
    vectors = np.concatenate([embeddings(2, 8000), embeddings(4, 2000, AXES[::-1])])
    collection, queries = filled(home, vectors[:8000], metric=metric), embeddings(5, 40, AXES[::-1])
    first = (stored := collection.handle.current().stored).manifest().codebook
    for start, stop, is_retrained in ((8000, 8300, False), (8300, 10_000, True)):
        collection.add(vectors[start:stop], np.arange(start, stop))
        assert checked_recall(collection.search(queries), metric, vectors[:stop], queries) >= 0.9
        assert (stored.manifest().codebook != first) == is_retrained


def test_a_crowd_that_shares_one_code_is_ranked_truly(home):
    collection, random = filled(home, vectors := embeddings(2, 8000), metric="l2"), np.random.default_rng(0)
    crowd = (vectors[0] + random.normal(0, 1e-5, (3000, DIM))).astype("f4")
    collection.add(crowd, np.arange(8000, 11_000))
    assert checked_recall(collection.search(crowd[-5:]), "l2", np.concatenate([vectors, crowd]), crowd[-5:]) == 1


def test_vectors_with_no_principal_dimensions_keep_them_all(home):
    collection = home.create("c", DIM)
    collection.add(np.random.default_rng(0).standard_normal((3000, DIM)))
    assert collection.info()["code_bytes"] == DIM


@pytest.mark.parametrize("budget", [2**16, 2**30])
def test_paged_embeddings_answer_alike_before_and_after_they_are_laid_out(home, monkeypatch, tmp_path, budget):
    shrink_limits(monkeypatch, 2048, 4096, 2**20)
    vectors, queries = embeddings(2, 8000), embeddings(3, 40)
    collection = filled(home, vectors, metric="cosine")
    searcher = Searcher(Mirror(collection.handle.current().stored, Memory(budget)))
    searcher.close()  # so that nothing is laid out unasked
    cold = searcher.search(queries, SearchOptions())
    assert checked_recall(cold, "cosine", vectors, queries) >= 0.97
    searcher = Searcher(Mirror(collection.handle.current().stored, Memory(budget)))
    searcher.tidy()
    assert [ivf.paged for ivf in searcher._snapshot.ivfs] == [None]
    assert np.array_equal(searcher.search(queries, SearchOptions()).ids, cold.ids)

    collection.delete(gone := cold.ids[:, :3].ravel().tolist())
    collection.add(queries[:1], ["8000"], tags={"new": True})
    vectors = np.concatenate([vectors, queries[:1]])
    vectors[np.array(gone, int)] *= -1
    assert checked_recall(searcher.search(queries, SearchOptions()), "cosine", vectors, queries) >= 0.97
    searcher.tidy()
    assert [hit.id for hit in searcher.search(queries[:1], SearchOptions(where="new = true"))[0]] == ["8000"]
    searcher.close()
    collection.backup(tmp_path / "backup")
    with mediastorm.open(tmp_path / "other") as other:
        restored = other.restore("c", tmp_path / "backup")
        assert checked_recall(restored.search(queries), "cosine", vectors, queries) >= 0.97
