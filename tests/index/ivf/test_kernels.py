import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mediastorm.index.ivf.centroids import Grouped
from mediastorm.index.ivf.lists import InvertedLists, TopK, signed, squared_distances
from mediastorm.index.ivf.training import value_cardinalities
from mediastorm.index.storage.segments import stored_rows, stripe_order
from mediastorm.records.hashing import hash_ids, shard_slots, shards_of, slots_of
from mediastorm.records.watermarks import WHOLE, Watermark
from support.model import clustered


@pytest.mark.parametrize(("rows", "dim", "queries"), [(1, 1, 1), (17, 15, 3), (500, 128, 9), (40, 4096, 5)])
def test_a_scan_gives_exact_integer_distances_even_at_the_extremes(rows, dim, queries):
    random = np.random.default_rng(dim)
    codes, asked = (random.integers(0, 256, (count, dim), dtype=np.uint8) for count in (rows, queries))
    codes[0], asked[0], codes[-1], asked[-1] = 0, 255, 255, 0
    top = TopK(queries, rows)
    InvertedLists.of(codes).scan(signed(asked), None, top)
    truth = ((codes.astype(int) - asked[:, None]) ** 2).sum(axis=2)
    assert (squared_distances(top.scores, signed(asked)) == np.sort(truth)).all()
    assert (np.take_along_axis(truth, top.names, axis=1) == np.sort(truth)).all()


@pytest.mark.parametrize("queries", [1, 2, 7])
@pytest.mark.parametrize(("values", "count"), [(2, 1), (2, 20), (256, 9), (256, 70)])
def test_the_unordered_best_are_the_best_even_among_ties(values, count, queries):
    random = np.random.default_rng(count)
    codes, asked = (random.integers(0, values, (rows, 5), dtype=np.uint8) for rows in (70, queries))
    lists, truth = InvertedLists.of(codes), ((codes.astype(int) - asked[:, None]) ** 2).sum(axis=2)
    found = lists.nearest_unordered(signed(asked), count, lists.bias, count // 2)
    assert (np.sort(found[:, : count // 2]) == np.sort(np.argsort(truth, kind="stable")[:, : count // 2])).all()
    assert all(len(set(row)) == count for row in found.tolist())
    assert (np.sort(np.take_along_axis(truth, found, axis=1)) == np.sort(truth)[:, :count]).all()


@pytest.mark.slow
@pytest.mark.long
def test_the_scan_for_other_processors_gives_the_same(tmp_path):
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    test = f"{__file__}::test_a_scan_gives_exact_integer_distances_even_at_the_extremes"
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=plain, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout


def test_grouped_centroids_nearly_always_give_the_nearest():
    codes = clustered(np.random.default_rng(0), 3000, 32, "uint8")
    centroids, asked = codes[:1000], signed(codes[1000:])
    assert (Grouped(centroids).near(asked) == InvertedLists.of(centroids).nearest(asked, 1)[:, 0]).mean() > 0.95
    assert (Grouped(np.zeros((600, 32), np.uint8)).near(asked) >= 0).all()


def test_the_stored_hash_never_changes():
    def by_the_book(text):
        value = 0xCBF29CE484222325
        for byte in text.encode():
            value = (value ^ byte) * 0x100000001B3 % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    ids = ["skipped", "a", "007", "żółw 🐢"]
    assert hash_ids(pa.array(ids)[1:]).tolist() == [by_the_book(id) for id in ids[1:]]


@pytest.mark.parametrize("shards", [1, 2, 3, 7])
def test_shards_are_even_and_agree_with_their_slots(shards):
    ids = [str(number) for number in range(7000)]
    hashes = hash_ids(pa.array(ids))
    homes = shards_of(hashes, shards)
    assert np.bincount(homes).min() > 0.9 * len(ids) / shards
    assert all(slot in shard_slots(home, shards) for slot, home in zip(slots_of(hashes).tolist(), homes, strict=True))


@given(st.integers(0, 100))
def test_stripes_can_be_undone(count):
    assert (stored_rows(count, stripe_order(count)) == np.arange(count)).all()


def test_value_cardinality_counts_distinct_values():
    assert value_cardinalities(np.array([[1, 5, 9], [1, 6, 8], [1, 5, 7]], np.uint8)).tolist() == [1, 2, 3]


@given(
    st.lists(
        st.tuples(st.sampled_from([WHOLE, "0/2", "1/2", "0/3", "1/3", "2/3"]), st.integers(0, 5), st.integers(0, 3))
    )
)
def test_a_receipt_waits_for_every_shard_in_any_order_with_repeats(deliveries):
    progress, seen = Watermark(), set()
    for shard, first, more in deliveries:
        progress.add(shard, [[first, first + more]])
        seen |= {(shard, offset) for offset in range(first, first + more + 1)}
        done = [any(all((f"{i}/{n}", offset) in seen for i in range(n)) for n in (1, 2, 3)) for offset in range(10)]
        assert progress.through == done.index(False) - 1
