"""A crash, a stall or a lost reply at every store write of a flush, a compaction and a sweep, on the real stores."""

import contextlib
import itertools

import numpy as np
import pytest

from mediastorm import ServiceError
from mediastorm.index import phases
from mediastorm.index.storage import flat_compaction, manifest, retraining, rows
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.lookup import get_records
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.sweep import ABANDONED_SECONDS, sweep
from mediastorm.io.stores import open_store
from mediastorm.io.stores.base import prefixed
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import Stamp
from support.homes import fresh_name
from support.model import Model, random_writes
from support.storage import shrink_limits


class Crash(BaseException):
    pass


class Faulty:
    """A real store whose n-th write goes wrong."""

    def __init__(self, store, fault, countdown, meanwhile):
        self._store, self._fault, self._countdown, self._meanwhile = store, fault, countdown, meanwhile
        self.struck = False

    def __getattr__(self, name):
        call = getattr(self._store, name)
        return (lambda *values: self._write(call, values)) if name in ("put", "delete", "compare_and_set") else call

    def _write(self, call, values):
        self._countdown -= 1
        if self._countdown:
            return call(*values)
        self.struck = True
        if self._fault == "crash":
            if isinstance(values[0], list) and len(values[0]) > 1:
                call(values[0][1:])  # a batch is not atomic
            raise Crash
        if self._fault == "stall":
            self._meanwhile()
            return call(*values)
        if self._fault.startswith("lost reply"):
            call(*values)
        if self._fault == "lost reply, then a stall":
            self._meanwhile()
        raise ServiceError("no answer")


class World:
    def __init__(self, store, key, seed):
        self.random, self.model, self.now = np.random.default_rng(seed), Model(), 1e9
        self.store, self.offsets, self.sent = store, itertools.count(), []
        created = Catalog(store).create(fresh_name(), Spec(4, "uint8", key=key))
        self.identity = created.name, created.uid, created.spec
        self.stored = self.through(store)
        self.mirror = Mirror(self.stored, Memory(2**30))

    def through(self, store):
        return StoredCollection(store, *self.identity, clock=lambda: self.now)

    def new_message(self):
        self.sent.append((next(self.offsets), random_writes(self.random, self.random.integers(1, 30), 4, ids=40)))
        return self.sent[-1]

    def flush(self, stored, message):
        records, _ = check_objects(message[1], stored.spec, str)
        phases.write_block(stored, records, Stamp(1, 0, 0, message[0]))

    def work(self, stored, message):
        self.flush(stored, message)
        Compactor(stored).settle()
        self.now += ABANDONED_SECONDS
        sweep(stored, grace=0)

    def others_work(self):
        """A replay, new writes, compactions and enough sweeps to take away whatever a stalled writer has begun."""
        for message in (self.sent[self.random.integers(len(self.sent))], self.new_message(), self.new_message()):
            self.work(self.stored, message)

    def contents(self):
        self.mirror.refresh(with_vectors=True)
        found = get_records(self.mirror, [f"id-{id}" for id in range(40)])
        assert self.mirror.count() == len(found)
        return {id: (None, record.vectors.tolist(), record.tags) for id, record in found.items()}

    def expected(self, without=None):
        model = Model()
        for message in self.sent:
            model.apply([] if message is without else message[1])
        return model.contents()

    def stray_rows(self):
        for _ in range(3):
            self.now += ABANDONED_SECONDS
            sweep(self.stored, grace=0)
        listed = self.stored.manifest().needed_ids
        prefixes = (rows.segments_prefix(self.stored.uid, salt) for salt in rows.SALTS)
        return [
            key for start in prefixes for key in self.store.keys(*prefixed(start)) if key.split("/")[-2] not in listed
        ]


@pytest.fixture(params=["sqlite", pytest.param("hbase", marks=pytest.mark.stack)])
def store(request, home, monkeypatch):
    # Small limits, so that a few records make segments of several rows, compactions and training.
    monkeypatch.setattr(manifest, "_SINGLE_ROW_BYTES", 0)
    monkeypatch.setattr(manifest, "_CHUNK_BYTES", 2000)
    monkeypatch.setattr(flat_compaction, "_TIERS", ((2**20, 3),))
    monkeypatch.setattr(retraining, "_FIRST_TRAINING_ROWS", 20)
    with contextlib.closing(
        open_store(home.settings if request.param == "sqlite" else request.getfixturevalue("stack"))
    ) as opened:
        yield opened


@pytest.mark.parametrize(
    ("store", "key"),
    [
        *(("sqlite", key) for key in ("cells", "dvc", "paged")),
        *(pytest.param("hbase", key, marks=pytest.mark.stack) for key in ("cells", "paged")),
        pytest.param("hbase", "dvc", marks=[pytest.mark.stack, pytest.mark.long]),
    ],
    indirect=["store"],
)
@pytest.mark.parametrize("fault", ["crash", "stall", "failed write", "lost reply", "lost reply, then a stall"])
def test_a_fault_at_any_write_changes_nothing(store, monkeypatch, key, fault):
    rounds = 3 if type(store).__name__ == "SqliteStore" else 1
    if key == "paged":
        shrink_limits(monkeypatch, rows=20, page=4096)
    world, struck = World(store, key.replace("paged", "cells"), seed=len(fault)), set()
    # Not every turn has a compaction, and so that many writes. A place that no fault reached is tried again.
    again = (countdown for countdown in [*range(1, 7)] * 4 if countdown not in struck)
    for countdown in itertools.chain(range(1, 8 * rounds) if key == "paged" else [*range(1, 11)] * rounds, again):
        faulty, message = Faulty(store, fault, countdown, world.others_work), world.new_message()
        try:
            world.work(world.through(faulty), message)
        except (Crash, ServiceError):
            assert world.contents() in (world.expected(), world.expected(without=message))  # all of it, or none
            world.flush(world.stored, message)  # as Flink replays
        assert world.contents() == world.expected()
        struck |= {countdown} if faulty.struck else set()
    assert struck >= set(range(1, 7))
    assert bool(world.stored.manifest().paged) == (key == "paged")
    assert world.stray_rows() == []
    assert world.contents() == world.expected()
    Catalog(store).drop(world.stored.name)


def test_two_compactions_do_not_both_drop_a_replayed_record(store, monkeypatch):
    world = World(store, "cells", seed=0)
    monkeypatch.setattr(phases, "_ABSORBED_BYTES", 0)
    message = world.new_message()
    for _ in range(2):
        world.flush(world.stored, message)
    both, worker = world.stored.manifest(), Compactor(world.stored)
    for mine, theirs in itertools.permutations(both.segments):
        worker._flat.compact(both, [mine], [theirs])
    assert len(world.stored.manifest().segments) == 1
    assert world.contents() == world.expected() != {}
    Catalog(store).drop(world.stored.name)
