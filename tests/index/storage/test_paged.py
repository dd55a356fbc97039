"""A large collection, at a small scale: its segments are paged, and readers fetch only what they need."""

import contextlib

import numpy as np
import pytest

import mediastorm
from mediastorm.api import browse, pivots
from mediastorm.errors import DamagedError
from mediastorm.index.storage import compaction, paging, paging_policy, purge, rows
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.paged import rivals, writer
from mediastorm.index.storage.paged.disk_cache import DiskCache
from mediastorm.index.storage.paged.reader import PagedReader
from mediastorm.index.storage.paging import Pager
from mediastorm.index.storage.sweep import unpublished
from mediastorm.io.stores.sqlite import SqliteStore
from mediastorm.records import stamps
from mediastorm.records.hashing import shard_slots
from mediastorm.records.search_options import SearchOptions
from mediastorm.search import scan
from mediastorm.search.results import Results
from mediastorm.search.searcher import Searcher
from support.model import Model, clustered, random_writes, scan_distances
from support.pictures import encoded, noise
from support.storage import holds, shrink_limits

embedded = pytest.mark.parametrize("clocked", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    shrink_limits(monkeypatch)
    monkeypatch.setattr(purge, "_SORTING_SECONDS", 0)


def points(ids, x=1, **fields):
    return [{"id": str(n), "vector": [x, n % 251, n // 251, 3], **fields} for n in ids]


def settle(clocked):
    clocked.compactor.settle()
    clocked.compact()
    manifest = clocked.stored.manifest()
    assert (manifest.segments, manifest.failures) == ([], {})
    return manifest


def filled(home, vectors, pieces=5, **spec):
    collection = home.create("c", vectors.shape[1], dtype=vectors.dtype.name, **spec)
    for some in np.array_split(np.arange(len(vectors)), pieces):
        collection.add(vectors[some], some, tags=[{"n": row % 500} for row in some.tolist()])
    manifest = collection.handle.current().stored.manifest()
    assert (manifest.segments, manifest.failures) == ([], {})
    return collection


@contextlib.contextmanager
def counting(store):
    """Yields a list of the sizes of the values that are read."""
    sizes, get = [], store.get
    store.get = lambda keys: [sizes.append(len(value or b"")) or value for value in get(keys)]
    yield sizes
    del store.get


@pytest.mark.parametrize("versioned", [False, True])
def test_writes_replays_and_compactions_keep_to_a_dictionary(clocked, tmp_path, versioned):
    random, model, sent = np.random.default_rng(0), Model(), []
    collection = clocked.create(dtype="uint8" if versioned else "float32", versioned=versioned)
    versions = iter(random.permutation(10**4).tolist()) if versioned else None
    for turn in range(15 if isinstance(clocked.stored.store, SqliteStore) else 6):
        model.apply(writes := random_writes(random, 120, 4, 300, versions))
        sent.append((writes, clocked.write(writes)))
        clocked.write(*sent[random.integers(len(sent))])
        if turn % 3 == 1:
            assert settle(clocked).paged
        collection.handle.release()  # so that the first search meets ids that nothing has resolved
        found = collection.search([90, 90, 90, 90], k=40, probes=1000)
        assert found.distances.tolist() == collection.search([90, 90, 90, 90], k=40, exact=True).distances.tolist()
        model.check(collection, [1, 2, 3, 4])
    assert {item["id"] for item in browse.records(collection, 1000).items} == set(model.contents())
    assert collection.export(tmp_path / "all.jsonl") == len(model.contents())
    collection.backup(tmp_path / "backup")
    with mediastorm.open(tmp_path / "other") as other:
        model.check(other.restore("c", tmp_path / "backup"), [1, 2, 3, 4])
    collection.purge()
    model.check(collection, [1, 2, 3, 4])
    assert sum(one.records for one in clocked.stored.manifest().listed) == len(model.latest)
    assert unpublished(clocked.stored) == set()


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [("uint8", "l2"), ("uint8", "ip"), ("float16", "cosine"), ("float32", "l2"), ("uint8", "hamming")],
)
def test_searches_equal_a_scan(home, monkeypatch, dtype, metric):
    shrink_limits(monkeypatch, 2048, 4096, 2**18)
    monkeypatch.setattr(scan, "_ROWS_A_PART", 2500)
    random = np.random.default_rng(1)
    vectors, queries = clustered(random, 9000, 21, dtype), clustered(random, 30, 21, dtype)
    if metric == "hamming":
        vectors, queries = np.split(np.packbits(clustered(random, 9030, 168) > 0, axis=1), [9000])
    collection = filled(home, vectors, metric=metric)
    truths = np.array([scan_distances(metric, query, vectors) for query in queries])
    nearest = np.sort(truths, axis=1)
    assert (collection.search(queries).distances <= nearest[:, 9:10] + 1e-9).mean() >= 0.9
    rare = np.sort(truths[:, 7::500], axis=1)[:, :10]
    assert collection.search(queries, where="n = 7").distances == pytest.approx(rare, abs=1e-9)
    for with_pivots in (False, True)[: 1 + (metric != "ip")]:
        if with_pivots:
            pivots.build(collection)
            assert pivots.describe(collection)["filled"] == 1
        found = collection.search(queries, exact=True)
        assert found.distances == pytest.approx(nearest[:, :10], abs=1e-9)
        assert np.take_along_axis(truths, found.ids.astype(int), 1) == pytest.approx(found.distances, abs=1e-9)
        radius = (nearest[0, 1500] + nearest[0, 1501]) / 2
        assert len(collection.search(queries[0], radius=radius)[0]) == (truths[0] <= radius).sum()
    assert np.array_equal([record.vector for record in collection.get(range(0, 9000, 700))], vectors[::700])


@pytest.mark.parametrize(("dtype", "where"), [("uint8", None), ("uint8", "n = 7"), ("float32", None)])
def test_lists_that_outgrow_memory_are_read_from_their_files_with_the_same_answers(home, monkeypatch, dtype, where):
    shrink_limits(monkeypatch, 2048, 4096, 2**18)
    random = np.random.default_rng(1)
    vectors, queries = clustered(random, 9000, 21, dtype), clustered(random, 30, 21, dtype).astype("f4")
    collection = filled(home, vectors)
    searcher = Searcher(Mirror(collection.handle.current().stored, Memory(2**16)))
    for options in ({}, {"exact": True}):
        mapped = collection.search(queries, where=where, **options)
        read = searcher.search(queries, SearchOptions(where=where, **options))
        assert np.array_equal(read.distances, mapped.distances)
        assert (read.ids == mapped.ids).mean() > 0.95  # but for ties
    assert min(view.fetched.reader.pages.descriptor for view in searcher.mirror.paged.values()) >= 0
    searcher.close()


def test_a_new_reader_fetches_a_small_part(home, monkeypatch):
    shrink_limits(monkeypatch, 2048, 2048, 2**22)
    vectors = np.random.default_rng(2).integers(0, 256, (60_000, 64), np.uint8)
    collection = filled(home, vectors, pieces=2)
    stored = collection.handle.current().stored
    reads = {
        0.03: lambda: collection.search(vectors[5], probes=2).ids[0, 0] == "5",
        0.01: lambda: np.array_equal(collection.get("77")[0].vector, vectors[77]),
        0.015: lambda: collection.info()["count"] == 60_000,
        0.02: lambda: collection.delete("9").indexed == 1,
    }
    for share, read in reads.items():
        collection.handle.release()
        with counting(stored.store) as sizes:
            assert read()
        assert 0 < sum(sizes) < share * stored.manifest().size


@embedded
def test_a_flush_writes_no_list_of_the_paged_segments(clocked):
    clocked.create()
    clocked.write(points(range(100)))
    before = settle(clocked)
    clocked.write(points(range(5)))
    assert clocked.stored.manifest().paged_list == before.paged_list
    assert before.paged[0].id.encode() not in clocked.stored.store.get([rows.manifest_key(clocked.stored.uid)])[0]


@embedded
@pytest.mark.parametrize("deleted", [3, 400])
def test_a_search_skips_what_the_tail_has_deleted_or_moved(clocked, deleted):
    collection = clocked.create(dtype="uint8")
    clocked.write([{"id": str(n), "vector": [n // 4, 0, 0, 0]} for n in range(1000)])
    settle(clocked)
    clocked.write([{"id": str(n), "delete": True} for n in range(deleted)] + points([deleted], x=255))
    (hits,) = collection.search([0, 0, 0, 0], k=3, probes=1000)
    assert [hit.distance for hit in hits] == [n // 4 for n in range(deleted + 1, deleted + 4)]
    assert collection.handle.current().mirror.is_resolved == (deleted > 3)


@embedded
def test_two_ids_with_one_hash_stay_apart(clocked, monkeypatch):
    def few_hashes(ids, hash_ids=stamps.hash_ids):
        return hash_ids(ids) >> np.uint64(62) << np.uint64(62)

    monkeypatch.setattr(stamps, "hash_ids", few_hashes)
    monkeypatch.setattr("mediastorm.index.storage.lookup.hash_ids", few_hashes)
    collection, model, random = clocked.create(), Model(), np.random.default_rng(3)
    for _ in range(3):
        model.apply(writes := random_writes(random, 200, 4, 300))
        clocked.write(writes)
        model.check(collection, [1, 2, 3, 4])
        settle(clocked)


@embedded
@pytest.mark.parametrize("slow", ["merge", "page"])
def test_what_another_compactor_does_meanwhile_is_not_lost(clocked, monkeypatch, slow):
    collection, stored, model = clocked.create(), clocked.stored, Model()
    for writes in (points(range(100)), points(range(100, 200))):
        model.apply(writes)
        clocked.write(writes)
        manifest = settle(clocked)
    model.apply(writes := points(range(0, 200, 3), x=2))
    clocked.write(writes)
    manifest, waiting = stored.manifest(), [points(range(0, 200, 5), x=3)]

    def after_others(call):
        def late(*values):
            result = call(*values)
            if waiting:
                model.apply(writes := waiting.pop())
                clocked.write(writes)
                Pager(stored).page(stored.manifest(), stored.manifest().segments[-1:])
            return result

        return late

    monkeypatch.setattr(paging, "write_paged", after_others(writer.write_paged)) if slow == "merge" else None
    monkeypatch.setattr(paging, "contest", after_others(rivals.contest)) if slow == "page" else None
    inputs = manifest.paged if slow == "merge" else manifest.segments
    getattr(Pager(stored), slow)(manifest, inputs)
    assert not waiting
    assert not {one.id for one in inputs} & stored.manifest().segment_ids
    model.check(collection, [1, 2, 3, 4])
    assert sum(one.live for one in settle(clocked).paged) == 200
    assert unpublished(stored) == set()


@embedded
def test_more_shards_divide_the_segments_and_each_searcher_holds_its_own(clocked):
    collection, stored = clocked.create(dtype="uint8"), clocked.stored
    clocked.write(points(range(900)))
    settle(clocked)
    clocked.write(points(range(0, 900, 7), x=9))
    query, options = np.array([[5, 40, 1, 3]], np.float32), SearchOptions(30, probes=1000)
    for divided in (False, True):
        searchers = [Searcher(Mirror(stored, Memory(2**28), shard_slots(shard, 3))) for shard in range(3)]
        found = Results.joined([searcher.search(query, options) for searcher in searchers], axis=1).nearest(30)
        assert found.distances.tolist() == collection.search(query, 30, exact=True).distances.tolist()
        assert sum(searcher.mirror.count() for searcher in searchers) == 900
        held = [id for searcher in searchers for id in searcher.mirror.paged]
        assert (len(held) == len(set(held))) == divided
        for shard in (0, 1, 2):
            Compactor(stored, shard, 3, leads=False).settle()


@embedded
def test_records_expire_and_then_their_tombstones_end(clocked):
    collection = clocked.create(ttl=1000)
    for first in range(0, 400, 100):
        clocked.write(points(range(first, first + 100)))
        settle(clocked)
        clocked.now += 100
    for count in (400, 300, 200, 100, 0):
        clocked.now += 550 if count == 400 else 100
        for _ in range(2):
            assert collection.info()["count"] == count
            assert len(collection.search([1, 0, 0, 3], k=500, probes=1000)[0]) == count
            assert bool(collection.get("150")[0]) == (count >= 300)
            settle(clocked)
    clocked.now += 100
    assert settle(clocked).listed == []


@embedded
def test_a_job_pages_a_short_tail_after_a_while_and_slows_down_for_a_long_one(clocked, monkeypatch):
    clocked.create()
    clocked.write(points(range(100)))
    settle(clocked)
    clocked.write(points(range(500)))
    clocked.compact()
    (flat,) = (manifest := clocked.stored.manifest()).segments
    assert paging_policy.write_delay(clocked.stored.spec, manifest, range(2**16)) == 0
    with monkeypatch.context() as patch:
        patch.setattr(paging_policy, "MAX_PAGED_BYTES", flat.size // 4)
        assert 0 < paging_policy.write_delay(clocked.stored.spec, manifest, range(2**16)) <= 5
    monkeypatch.setattr(paging_policy, "_STORM_BYTES", flat.size // 2)
    clocked.write(points(range(500)))
    for waiting in (2, 0):
        clocked.now += paging_policy.TAIL_SECONDS
        clocked.compact()
        assert len(clocked.stored.manifest().segments) == waiting


@embedded
def test_a_search_whose_pages_were_swept_reads_their_replacement(clocked):
    collection = clocked.create()
    clocked.write(points(range(2000)))
    settle(clocked)
    collection.handle.current().searcher.close()  # so that it fetches nothing ahead
    collection.search([1, 0, 0, 3], probes=1)
    clocked.write([{"id": "0", "delete": True}])
    collection.purge()
    assert collection.search([1, 200, 7, 3], k=1, refresh=False).ids[0, 0] == str(7 * 251 + 200)


@embedded
def test_a_damaged_page_is_reported_and_writes_go_on(clocked):
    collection, stored = clocked.create(), clocked.stored
    clocked.write(points(range(100)))
    (info,) = settle(clocked).paged
    key = rows.chunk_key(stored.uid, info.id, int(PagedReader(stored, info).lacking("fences")[1][0]))
    (sound,) = stored.store.get([key])
    stored.store.put([(key, sound[:-1])])
    clocked.compactor = Compactor(stored)
    for turn in range(15):
        clocked.write(points([turn], x=2))
        clocked.compactor.settle()
    (problem,) = stored.manifest().problems()
    assert key in problem
    assert len(stored.manifest().segments) < 12
    with pytest.raises(DamagedError, match=key):
        collection.get("50")
    stored.store.put([(key, sound)])
    clocked.now += compaction.RETRY_SECONDS
    settle(clocked)
    assert [record.vector[0] for record in collection.get(["14", "15"])] == [2, 1]


@embedded
def test_the_disk_cache_outlives_its_process_survives_damage_and_keeps_its_bound(clocked, monkeypatch, tmp_path):
    shrink_limits(monkeypatch, 64, 4096, 2**17)
    clocked.create(32, dtype="uint8")
    stored, folder, vectors = clocked.stored, tmp_path / "pages", clustered(np.random.default_rng(4), 8000, 32, "uint8")
    for some in np.split(np.arange(8000), 4):
        clocked.write([{"id": str(n), "vector": vectors[n].tolist()} for n in some.tolist()])
        settle(clocked)

    def search(limit=2**30):
        memory = Memory(2**28)
        (searcher := Searcher(Mirror(stored, memory, disk=DiskCache(stored, memory, limit, folder)))).close()
        with counting(stored.store) as sizes:
            for _ in range(2):
                found = searcher.search(vectors[::400].astype(np.float32), SearchOptions(1, exact=True))
                assert found.ids[:, 0].astype(int).tolist() == list(range(0, 8000, 400))
        return sum(sizes)

    def on_disk():
        return sum(path.stat().st_blocks * 512 for path in folder.glob("*/*"))

    cold, whole = search(), on_disk()
    assert search() < cold / 10
    for path in folder.glob("*/*"):
        content = np.fromfile(path, np.uint8)
        content[:-1000:3000] ^= 1
        content.tofile(path)
    assert search() > cold / 2
    search(whole // 3)
    assert on_disk() < whole / 2
    clocked.catalog.drop(clocked.name)
    other = clocked.create()
    Mirror(clocked.stored, memory := Memory(2**28), disk=DiskCache(clocked.stored, memory, folder=folder)).refresh()
    assert (other.info()["count"], on_disk()) == (0, 0)


def test_a_deleted_record_leaves_the_store_the_cache_and_backups(clocked, tmp_path):
    collection, trace = clocked.create(), np.array([1234.5, -8765.25, 31415.5, -27182.75], "<f4")
    clocked.write([{"id": "victim", "vector": trace.tolist(), "tags": {"note": "Zq7-secret"}}, *points(range(300))])
    settle(clocked)
    traces, cache = [trace.tobytes(), b"Zq7-secret"], collection.handle.settings.home / "cache" / "pages"

    def cached():
        return [one for one in traces if any(one in path.read_bytes() for path in cache.glob("*/*"))]

    assert collection.search(trace, k=1)[0][0].tags == {"note": "Zq7-secret"}
    assert cached() == ([] if collection.handle.settings.embedded else traces)
    clocked.write([{"id": "victim", "delete": True}])
    collection.backup(tmp_path / "backup")
    with contextlib.closing(SqliteStore(tmp_path / "backup", shared=False)) as store:
        assert holds(Catalog(store).open(clocked.name), *traces) == []
    assert holds(clocked.stored, *traces) == traces
    collection.purge()
    assert (holds(clocked.stored, *traces), cached()) == ([], [])


@pytest.mark.parametrize("features", ["mpeg7", "sift"])
def test_photos_keep_their_thumbnails_and_points_and_copies_are_found(home, monkeypatch, tmp_path, features):
    shrink_limits(monkeypatch, 12, 1024)
    (folder := tmp_path / "photos").mkdir()
    for seed in range(14):
        (folder / f"{seed}.png").write_bytes(encoded(noise(96, 96, seed % 13)))
    collection, ids = home.create("c", features=features), [str(folder / f"{seed}.png") for seed in range(14)]
    collection.add(folder)
    manifest = collection.handle.current().stored.manifest()
    assert (len(manifest.paged), manifest.segments, manifest.failures) == (1, [], {})
    thumbnails, (record,) = collection.thumbnails(ids), collection.get(ids[3])
    assert (len(set(thumbnails)), record.points is None) == (13, features == "mpeg7")
    collection.add([record.to_json() | {"tags": {"seen": True}}])
    assert collection.thumbnails(ids) == thumbnails
    assert collection.search(folder / "3.png", k=1)[0][0][::2] == (ids[3], {"seen": True})
    (verdict,) = collection.duplicates([ids[13]])
    assert [copy.id for copy in verdict.duplicates] == ids[:1]
