"""With `dvc`, the index is the paper's."""

import bisect

import numpy as np
import pytest

from support.model import scan_distances
from support.order import distinct_rows, inserted_one_at_a_time, priority_of, stored_list


@pytest.mark.parametrize("batch", [1, 7, 100, 1000])
def test_any_batching_gives_the_list_of_one_at_a_time_insertion(home, batch):
    vectors = distinct_rows(np.random.default_rng(batch), 200 if batch == 1 else 1500, 9)
    collection = home.create("c", 9, dtype="uint8", key="dvc", sample=vectors)
    for start in range(0, len(vectors), batch):
        collection.add(vectors[start : start + batch], np.arange(start, len(vectors))[:batch])
    assert stored_list(home.settings, "c") == inserted_one_at_a_time(vectors, priority_of(vectors))


@pytest.mark.slow
@pytest.mark.long
def test_a_local_flink_gives_that_list_too(home):
    vectors = distinct_rows(np.random.default_rng(0), 5000, 9)
    report = home.create("c", 9, dtype="uint8", key="dvc", sample=vectors).add(
        vectors, range(len(vectors)), engine="flink"
    )
    assert report.indexed == len(vectors)
    assert home.collection("c").info()["runs"] == 2  # one from each subtask
    assert stored_list(home.settings, "c") == inserted_one_at_a_time(vectors, priority_of(vectors))


def test_a_search_ranks_the_window_of_a_list_whose_priority_is_frozen_at_10000_records(home):
    random = np.random.default_rng(1)
    early, late = distinct_rows(random, 10_500, 12), distinct_rows(random, 3000, 12) * 9 + 20
    vectors, collection = np.concatenate([early, late]), home.create("c", 12, dtype="uint8", key="dvc")
    collection.add(vectors[:11_000], range(11_000))
    collection.add(vectors[11_000:], range(11_000, len(vectors)))
    priority = priority_of(vectors[:10_000])
    listed = inserted_one_at_a_time(vectors, priority)
    for query in distinct_rows(random, 30, 12):
        place = bisect.bisect_left(listed, (query[priority].tolist(),))
        window = [int(id) for _, id in listed[max(0, place - 25) : place + 25]]
        expected = np.sort(scan_distances("l2", query, vectors[window]))[:10]
        assert collection.search(query, window=25).distances[0] == pytest.approx(expected)
