"""Tombstones end under a time to live, and a failing task stops no other."""

import pytest

from mediastorm.index import phases
from mediastorm.index.ivf import training
from mediastorm.index.storage import compaction, flat_compaction, rows
from mediastorm.index.storage.purge import PURGE_SECONDS
from mediastorm.index.storage.segments import SegmentReader
from mediastorm.records.stamps import Stamp

DAY = 24 * 3600


def batch(prefix, count, **fields):
    return [{"id": f"{prefix}-{n}", "vector": [n % 200, 1, 2, 3], **fields} for n in range(count)]


def stored_records(clocked):
    return sum(segment.records for segment in clocked.stored.manifest().segments)


@pytest.mark.parametrize("census", ["exact", "sketch"])
@pytest.mark.parametrize("versioned", [False, True])
def test_stored_records_and_work_level_off_under_a_time_to_live(clocked, monkeypatch, versioned, census):
    monkeypatch.setattr(flat_compaction, "_EXACT_CENSUS_RECORDS", 10**6 if census == "exact" else 0)
    monkeypatch.setattr(compaction, "PURGE_SECONDS", 10**9)
    collection, sizes, read, table = clocked.create(ttl=DAY, versioned=versioned), [], [], SegmentReader.table
    monkeypatch.setattr(SegmentReader, "table", lambda reader: read.append(reader.info.records) or table(reader))
    for turn in range(18):
        read.clear()
        clocked.write(batch(turn, 400, **{"version": 1} if versioned else {}))
        clocked.compact()
        sizes.append((stored_records(clocked), sum(read)))
        clocked.now += 3 * DAY
    for figure in zip(*sizes, strict=True):
        assert max(figure[12:]) <= 1.2 * max(figure[6:12])
    clocked.now += 7 * DAY
    clocked.compact()
    assert (stored_records(clocked), collection.info()["stored_bytes"]) == (0, 0)


def test_a_replay_brings_nothing_back_once_the_tombstones_are_gone(clocked):
    collection = clocked.create(ttl=100)
    first = clocked.write(batch("a", 5))
    clocked.now += 50
    clocked.write([{"id": f"a-{n}", "delete": True} for n in range(5)])
    for _ in range(5):
        clocked.write(batch("a", 5), first)
        assert collection.info()["count"] == 0
        clocked.now += 45
        clocked.compact()
    assert stored_records(clocked) == 0


@pytest.mark.parametrize("by", ["compaction", "purge"])
@pytest.mark.parametrize("outranked_by", ["version", "epoch"])
def test_an_old_tombstone_stays_while_it_hides_a_younger_record(clocked, outranked_by, by):
    versioned = outranked_by == "version"
    collection = clocked.create(ttl=DAY, versioned=versioned)
    clocked.write(batch("a", 1, **{"version": 9} if versioned else {}), Stamp(1, int(clocked.now * 1000), 0, 0))
    clocked.now += 1.5 * DAY if versioned else 0
    clocked.compact()
    clocked.now += 7.4 * DAY
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(phases, "_ABSORBED_BYTES", 0)
        clocked.write(batch("a", 100, **{"version": 1} if versioned else {}))
    clocked.now += 0.2 * DAY
    for _ in range(2):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(compaction, "PURGE_SECONDS", 10**9)
            clocked.compact() if by == "compaction" else collection.purge()
        assert (collection.get("a-0"), collection.info()["count"]) == ([None], 99)
    assert stored_records(clocked) == (101 if by == "compaction" else 99)


def test_a_version_hides_lower_ones_for_a_week_after_it_expired(clocked):
    collection = clocked.create(ttl=60, versioned=True)
    clocked.write(batch("a", 1, version=9))
    clocked.now += 60 + 7 * DAY
    clocked.compact()
    late = clocked.write(batch("a", 1, version=8))
    for _ in range(3):
        assert collection.get("a-0") == [None]
        clocked.now += 35
        clocked.compact()
        clocked.write(batch("a", 1, version=8), late)


def test_a_damaged_segment_is_reported_and_the_rest_is_compacted_trained_and_purged(clocked, monkeypatch):
    monkeypatch.setattr(phases, "_ABSORBED_BYTES", 0)
    collection, stored = clocked.create(), clocked.stored
    clocked.write(batch("first", 10))
    key = rows.chunk_key(stored.uid, stored.manifest().segments[0].id, 0)
    (sound,) = stored.store.get([key])
    stored.store.put([(key, sound[:-1])])
    for turn in range(24):
        clocked.write(batch(turn, 100))
        clocked.now += compaction.RETRY_SECONDS / 5
        clocked.compact()
    clocked.write([{"id": "0-0", "delete": True}])
    clocked.now += PURGE_SECONDS
    clocked.compact()
    manifest = stored.manifest()
    assert len(manifest.segments) < 12
    assert manifest.codebook
    assert manifest.rows == 10 + 2400 - 1
    (problem,) = manifest.problems()
    assert key in problem
    stored.store.put([(key, sound)])
    clocked.now += compaction.RETRY_SECONDS
    clocked.compact()
    assert (stored.manifest().problems(), collection.info()["count"]) == ([], 10 + 2400 - 1)


def test_status_reports_a_training_that_fails_while_compactions_go_on(home, cli, monkeypatch):
    def fail(*_):
        raise MemoryError("no room for the sample")

    monkeypatch.setattr(phases, "_ABSORBED_BYTES", 0)
    monkeypatch.setattr(training, "train", fail)
    for turn in range(13):
        assert home.collection("c").add(batch(turn, 100 if turn else 2100)).refused == 0
    assert home.collection("c").info()["runs"] < 12
    ran = cli("status")
    assert "no room for the sample" in ran.out + ran.err
