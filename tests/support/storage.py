"""A collection in either real store, written without a job and under a clock that the test moves."""

import contextlib
import itertools
import time

import pytest

from mediastorm.api.collection import Collection
from mediastorm.index import phases
from mediastorm.index.storage import paging_policy, retraining, rows
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.paged import layout
from mediastorm.index.storage.readers import reader_of
from mediastorm.io.stores import open_store
from mediastorm.io.stores.base import prefixed
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import Stamp
from support.homes import fresh_name


class Clocked:
    def __init__(self, settings, monkeypatch):
        self._settings, self._offsets, self.now = settings, itertools.count(), time.time()
        self.catalog, self.name = Catalog(open_store(settings)), fresh_name()
        monkeypatch.setattr(time, "time", lambda: self.now)

    def create(self, dim=4, **spec):
        self.stored = self.catalog.create(self.name, Spec(dim, **spec))
        self.collection, self.compactor = Collection(self._settings, self.catalog, self.name), Compactor(self.stored)
        return self.collection

    def write(self, writes, stamp=None):
        """Returns the stamp, with which a second call is a replay."""
        stamp = stamp or Stamp(0, int(self.now * 1000), 0, next(self._offsets))
        phases.write_block(self.stored, check_objects(writes, self.stored.spec, str)[0], stamp)
        return stamp

    def compact(self):
        while self.compactor.compact(grace=0):
            pass


@pytest.fixture(params=["sqlite", pytest.param("hbase", marks=pytest.mark.stack)])
def clocked(request, home, monkeypatch):
    made = Clocked(home.settings if request.param == "sqlite" else request.getfixturevalue("stack"), monkeypatch)
    with contextlib.closing(made.catalog.store):
        yield made
        made.catalog.drop(made.name)


def shrink_limits(patch, rows=64, page=256, most=2**20):
    """So that a collection of a few `rows` is paged, in many pages and segments."""
    patch.setattr(retraining, "_FIRST_TRAINING_ROWS", min(rows, 2048))
    patch.setattr(paging_policy, "LARGE_ROWS", rows)
    patch.setattr(paging_policy, "MAX_PAGED_BYTES", most)
    patch.setattr(layout, "PAGE_BYTES", page)


def holds(stored, *needles):
    """Which of these bytes are in any row of the collection, or in the compressed table of a listed segment."""
    pieces = [value for prefix in rows.prefixes(stored.uid) for _, value in stored.store.scan(*prefixed(prefix))]
    for segment in stored.manifest().listed:
        pieces.append(reader_of(stored, segment).table().serialize().to_pybytes())
    return [needle for needle in needles if any(needle in piece for piece in pieces)]
