"""A large array is trained on first, and each of its vectors is stored once."""

import numpy as np
import pytest

from mediastorm.index import bulk
from mediastorm.index.storage.sweep import unpublished
from support.model import clustered
from support.storage import shrink_limits


@pytest.mark.parametrize("paged", [False, True])
def test_it_keeps_the_order_of_writes_and_refuses_bad_rows_alone(home, monkeypatch, paged):
    monkeypatch.setattr(bulk, "LEAST_BYTES", 2**16)
    monkeypatch.setattr(bulk, "_FLAT_BYTES", 2**18)
    if paged:
        shrink_limits(monkeypatch, 2048, 4096, 2**19)
    vectors, ids = clustered(np.random.default_rng(0), 12_000, 16), np.arange(12_000) % 10_000
    vectors[11_007] = np.nan
    collection = home.create("c", 16)
    collection.add([{"id": id, "vector": [9] * 16} for id in ("5000", "kept")])
    stored = collection.handle.current().stored
    written, put = [], stored.store.put
    monkeypatch.setattr(stored.store, "put", lambda rows: written.extend(len(value) for _, value in rows) or put(rows))

    report = collection.add(vectors, ids)
    assert (report.indexed, [one.source for one in report.refusals]) == (11_999, ["row 11007"])
    assert (collection.count(), bool(stored.manifest().paged), unpublished(stored)) == (10_001, paged, set())
    assert np.array_equal([one.vector for one in collection.get([7, 1007, 5000])], vectors[[10_007, 1007, 5000]])
    assert collection.search(vectors[-3:], k=1).ids.ravel().tolist() == ["1997", "1998", "1999"]
    assert abs(stored.manifest().trained_rows - 12_000) < 50
    assert sum(written) < 2.5 * vectors.nbytes
