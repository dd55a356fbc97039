"""Search through pivots gives what a scan gives."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mediastorm
from mediastorm.api import pivots
from mediastorm.errors import UsageError
from mediastorm.features.distances import to_candidates
from mediastorm.index.pivots.simplex import Simplex
from mediastorm.index.pivots.triangle import Triangle
from mediastorm.index.storage import pivot_table, rows
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.pivot_sets import adopt_rule, offer
from mediastorm.index.storage.sweep import sweep
from mediastorm.io.stores.base import prefixed
from mediastorm.records.where import parse_where
from mediastorm.search.pivot_search import PivotSearch
from mediastorm.search.scan import SegmentSet
from support.model import clustered, random_writes

SPACES = [("l2", "uint8"), ("l2", "float16"), ("l2", "float32"), ("cosine", "float32"), ("mpeg7", "float16")]


def descriptors(random, count):
    """Families of similar MPEG-7 descriptors."""
    tops = np.repeat([7, 60, 31], [80, 32, 64])
    centres = np.random.default_rng(0).integers(0, tops + 1, (40, 176))
    changes = random.integers(-1, 2, (count, 176)) * (random.random((count, 176)) < 0.1)
    return np.clip(centres[random.integers(40, size=count)] + changes, 0, tops).astype("float16")


def awkward_vectors(random, metric, dtype, shape, dim, count):
    if metric == "mpeg7":
        vectors = descriptors(random, count)
    elif shape == "lattice" or dtype == "uint8":  # ties everywhere
        vectors = random.integers(1, 5, (count, dim)).astype(dtype)
    elif shape == "flat":  # pivots that span next to nothing
        line = random.normal(size=(count, 1)) * np.ones(dim)
        vectors = (3 + line + 1e-3 * random.normal(size=(count, dim))).astype(dtype)
    else:
        vectors = clustered(random, count, dim, dtype)
    if dtype == "float32":
        vectors = {"far": vectors + 1e4, "tiny": vectors * 1e-18, "huge": vectors * 1e18}.get(shape, vectors)
        vectors[:3] *= 1e12 if shape == "outliers" else 1
    vectors[-20:] = vectors[20:40]
    return vectors


def through_pivots(collection, queries, k, radius, bound, where=None):
    mirror = collection.handle.current().mirror
    mirror.refresh(with_vectors=True)
    segments = SegmentSet(
        collection.spec, (segment for segment in mirror.segments.values() if segment.info.rows), mirror.memory
    )
    found = PivotSearch(mirror).find(segments, queries, k, radius, where and parse_where(where), only=bound)
    assert found.answered.all()
    return segments.describe(found.names)[0], found.distances, found.computed


@pytest.mark.parametrize(("metric", "dtype"), SPACES)
@settings(max_examples=12, phases=[Phase.generate])
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from(["clusters", "lattice", "flat", "far", "tiny", "huge", "outliers"]),
    dim=st.sampled_from([2, 3, 8, 40]),
    k=st.sampled_from([1, 7, 1000]),
    alpha=st.sampled_from([0.02, 0.3]),
)
def test_pivots_equal_a_scan_before_during_and_after_a_back_fill(
    tmp_path_factory, metric, dtype, seed, shape, dim, k, alpha
):
    random = np.random.default_rng(seed)
    vectors = awkward_vectors(random, metric, dtype, shape, dim, 900)
    queries = np.concatenate([vectors[[0, 25]], awkward_vectors(random, metric, dtype, shape, dim, 60)[5:7]])
    queries = queries.astype(np.float32)
    truth = to_candidates(metric, queries, np.tile(vectors, (len(queries), 1, 1)))

    def check(count):
        for bound in [Triangle] if metric == "mpeg7" else [Triangle, Simplex]:
            for query, distances in zip(queries, truth[:, :count], strict=True):
                edge = float(np.sort(distances)[random.integers(12)])
                for radius in (None, edge, float(np.nextafter(edge, -1))):
                    ids, found, _ = through_pivots(collection, query[None], k, radius, bound)
                    expected = np.sort(distances[distances <= (np.inf if radius is None else radius)])[:k]
                    hits = [int(id) for id in ids[0] if id is not None]
                    assert found[0, : len(hits)].tolist() == expected.tolist()
                    assert distances[hits].tolist() == expected.tolist()
                    assert len(set(hits)) == len(hits)

    with mediastorm.open(tmp_path_factory.mktemp("home")) as home:
        shaped = {"features": "mpeg7"} if metric == "mpeg7" else {"dim": dim, "dtype": dtype, "metric": metric}
        collection = home.create("c", **shaped)
        stored = collection.handle.current().stored
        collection.add(vectors[:600], range(600))
        largest = float(truth[3, 3:].max()) or 1.0
        id = adopt_rule(stored, {"alpha": alpha, "max_pivots": 20, "max_distance": max(largest, 1e-30)})
        offer(stored, id, vectors[:4])
        pivot_table.fill_table(stored)
        collection.add(vectors[600:800], range(600, 800))
        offer(stored, id, vectors)
        check(800)  # a segment with the first columns, and one with none
        pivot_table.fill_table(stored, seed % 2, 2)
        collection.add(vectors[800:], range(800, 900))
        check(900)
        pivot_table.fill_table(stored)
        assert pivots.describe(collection)["filled"] == 1
        check(900)


def test_ties_at_the_last_place_fall_as_in_the_scan(home):
    vectors = descriptors(np.random.default_rng(1), 300).repeat(4, axis=0)
    collection = home.create("c", features="mpeg7")
    collection.add(vectors[::2], range(600))
    collection.add(vectors[1::2][:500], range(600, 1100))
    queries = vectors[:40:4].astype(np.float32)
    scanned = collection.search(queries, 3, exact=True)
    pivots.build(collection)
    ids, _, _ = through_pivots(collection, queries, 3, None, Triangle)
    assert np.sort(ids).tolist() == np.sort(scanned.ids).tolist()


@pytest.mark.parametrize("key", ["cells", "dvc"])
def test_updates_deletes_filters_and_records_of_many_vectors_are_followed(home, key):
    random, collection = np.random.default_rng(2), home.create("c", 4, key=key)
    queries = random.integers(1, 256, (5, 4)).astype(np.float32)
    collection.add(random_writes(random, 1500, 4, 1200))
    pivots.build(collection, alpha=0.2)
    for round_ in range(4):
        collection.add(random_writes(random, 200, 4, 1200))
        if round_ % 2:
            pivots.build(collection)
        for where in (None, "group = 3", "group = 99"):
            scanned = collection.search(queries, 10, exact=True, where=where)
            assert {method["method"] for method in scanned.methods()} == {"scan"}  # too few rows for pivots to pay
            for bound in (Triangle, Simplex):
                ids, distances, _ = through_pivots(collection, queries, 10, None, bound, where)
                assert distances.tolist() == scanned.distances.tolist()
                assert [set(row) for row in ids] == [set(row) for row in scanned.ids]


@pytest.fixture
def large(home):
    collection = home.create("large", 176, dtype="float16")
    vectors = descriptors(np.random.default_rng(3), 12_000)
    collection.add(vectors, range(len(vectors)))
    return collection, vectors[:6]


def methods(results):
    return {method["method"] for method in results.methods()}


def table_rows(stored):
    return [key for salt in rows.SALTS for key in stored.store.keys(*prefixed(rows.tables_prefix(stored.uid, salt)))]


def test_pivots_are_used_where_they_beat_the_scan_and_the_answer_says_so(large):
    collection, queries = large
    assert collection.search(queries).methods() == [{}] * 6
    scanned = collection.search(queries, radius=4)
    assert scanned.methods() == [{"more": False, "method": "scan", "distances_computed": 12_000}] * 6
    pivots.build(collection)
    found = collection.search(queries, radius=4)
    assert list(found) == list(scanned)
    assert methods(found) == {"pivots"}
    assert all(10 < method["distances_computed"] < 600 for method in found.methods())
    assert methods(collection.search(queries[:, ::-1] + 99, 1000, exact=True)) == {"scan"}
    assert collection.search(queries, radius=4, probes=2).effort is None


def test_a_damaged_table_costs_only_speed(large):
    collection, queries = large
    scanned, stored = collection.search(queries, radius=4), collection.handle.current().stored
    pivots.build(collection)
    stored.store.put([(key, b"rubbish") for key in table_rows(stored)])
    assert list(collection.search(queries, radius=4)) == list(scanned)


def test_a_backup_keeps_the_table(home, large, tmp_path):
    collection, queries = large
    pivots.build(collection)
    collection.backup(tmp_path / "backup")
    found = home.restore("again", tmp_path / "backup").search(queries, radius=4)
    assert methods(found) == {"pivots"}
    assert list(found) == list(collection.search(queries, radius=4))


def test_tables_go_with_their_segments_and_their_pivots(home):
    random, collection = np.random.default_rng(4), home.collection("c")
    collection.add(clustered(random, 600, 8), range(600))
    stored = collection.handle.current().stored
    pivots.build(collection)
    first = table_rows(stored)
    pivots.build(collection, alpha=0.3)
    assert len(table_rows(stored)) == len(first) > 0
    assert not set(table_rows(stored)) & set(first)
    collection.add(clustered(random, 600, 8), range(600))
    Compactor(stored).settle()
    sweep(stored, grace=0)
    assert (table_rows(stored), stored.manifest().tables) == ([], {})


def test_the_inner_product_is_scanned(home):
    collection, vectors = home.create("c", 8, metric="ip"), clustered(np.random.default_rng(5), 700, 8)
    collection.add(vectors, range(700))
    with pytest.raises(UsageError, match="no metric"):
        pivots.build(collection)
    found = collection.search(vectors[0], 5, radius=0)
    assert found.methods() == [{"more": True, "method": "scan", "distances_computed": 700}]
    assert found.distances[0] == pytest.approx(np.sort(-vectors @ vectors[0])[:5], rel=1e-5)
