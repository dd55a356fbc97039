import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from mediastorm.records.stamps import distinct, matching

HASHES = st.lists(st.integers(0, 12) | st.just(2**64 - 1), max_size=12).map(lambda some: np.array(some, np.uint64))


@given(HASHES, HASHES)
@example(np.uint64([1, 2, 3, 3]), np.uint64([3]))
@example(np.uint64([1, 2, 3]), np.uint64([3]))
def test_matching_finds_every_entry_of_each_wanted_hash(held, wanted):
    assert distinct(wanted).tolist() == sorted(set(wanted.tolist()))
    ordered = np.sort(held)
    assert matching(ordered, distinct(wanted)).tolist() == np.flatnonzero(np.isin(ordered, wanted)).tolist()
