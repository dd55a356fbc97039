"""A collection's pivots in the store. The manifest names the current set, and a set only grows."""

import contextlib
import dataclasses
import secrets
from collections.abc import Sequence

import numpy as np

from mediastorm.errors import DamagedError, UsageError
from mediastorm.index.pivots.selection import Pivots, Rule
from mediastorm.index.pivots.space import METRICS, metric_radius
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import AnyInfo, Manifest
from mediastorm.index.storage.readers import even_sample, reader_of
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import among

_SEEDING_ROWS = 20_000


def check_has_metric(stored: StoredCollection) -> None:
    if stored.spec.metric not in METRICS:
        raise UsageError(f"{stored.name} ranks by the inner product, which is no metric; `search --exact` scans it")


def read_pivots(stored: StoredCollection, id: str) -> Pivots:
    return _read(stored, id)[1]


def adopt_rule(stored: StoredCollection, changes: dict) -> str:
    """The id of the current set. A rule that differs from that set's starts a new one, with an empty table."""
    check_has_metric(stored)
    spec, current = stored.spec, stored.manifest().pivots
    before = read_pivots(stored, current).rule if current else None
    rule = dataclasses.replace(before or Rule(), **changes)
    if rule == before:
        return current
    largest = metric_radius(spec.metric, rule.max_distance or 0)
    id = put_pivots(stored, Pivots(spec.metric, rule, largest, np.empty((0, spec.dim), spec.dtype)))

    def adopt(manifest: Manifest) -> None:
        manifest.pivots, manifest.tables = id, {}

    stored.commit(adopt)
    return id


def put_pivots(stored: StoredCollection, pivots: Pivots, id: str = "") -> str:
    id = id or secrets.token_hex(6)
    key = rows.pivots_key(stored.uid, id)
    stored.store.put([(key, _sealed(key, pivots))])
    return id


def still_stored(stored: StoredCollection, segments: Sequence[AnyInfo], pivots: Pivots) -> Pivots:
    """A pivot is a copy of a record's vector. These are the ones that `segments` still hold."""
    whole = f"S{stored.spec.dim * pivots.vectors.itemsize}"
    wanted, found = pivots.vectors.view(whole)[:, 0], np.zeros(len(pivots), bool)
    for segment in segments:
        if not found.all():
            vectors = np.ascontiguousarray(reader_of(stored, segment).vectors()).view(whole)[:, 0]
            found |= np.isin(wanted, vectors[among(vectors, np.sort(wanted))])
    return dataclasses.replace(pivots, vectors=pivots.vectors[found])


def drop_dead(stored: StoredCollection, id: str, segments: Sequence[AnyInfo]) -> None:
    """If the set `id` has a vector that `segments` lack, start a new set without it."""
    if not id or len(kept := still_stored(stored, segments, before := read_pivots(stored, id))) == len(before):
        return
    new = put_pivots(stored, kept)

    def adopt(manifest: Manifest) -> None:
        if manifest.pivots == id:
            manifest.pivots, manifest.tables = new, {}

    stored.commit(adopt)
    with contextlib.suppress(DamagedError):  # fewer pivots cost only speed
        offer_stored(stored, new)


def offer(stored: StoredCollection, id: str, vectors: np.ndarray) -> Pivots:
    """Add those that the rule admits. They are tested against the stored set, so no writer or replay can break it."""
    key = rows.pivots_key(stored.uid, id)
    while True:
        value, pivots = _read(stored, id)
        grown = pivots.offered(vectors)
        if grown is pivots or stored.store.compare_and_set(key, value, _sealed(key, grown)):
            return grown


def offer_stored(stored: StoredCollection, id: str) -> Pivots:
    """Offer an even sample of what is stored, which may never have been on the topic."""

    def sample(manifest: Manifest) -> np.ndarray:
        share = min(1, _SEEDING_ROWS / max(manifest.rows, 1))
        vectors = np.concatenate([pivots.vectors[:0], *even_sample(stored, manifest.listed, share)])
        return np.random.default_rng(0).permutation(vectors)

    pivots = read_pivots(stored, id)
    return pivots if pivots.is_full else offer(stored, id, stored.consistently(sample))


def encode(pivots: Pivots) -> bytes:
    return rows.frame({"rule": pivots.rule, "largest": pivots.largest}, [pivots.vectors])


def decode(spec: Spec, value: bytes | memoryview) -> Pivots:
    header, (content,) = rows.unframe(value)
    vectors = np.frombuffer(bytes(content), spec.dtype).reshape(-1, spec.dim)
    return Pivots(spec.metric, Rule(**header["rule"]), header["largest"], vectors)


def _read(stored: StoredCollection, id: str) -> tuple[bytes | None, Pivots]:
    key = rows.pivots_key(stored.uid, id)
    (value,) = stored.store.get([key])
    return value, decode(stored.spec, rows.unseal(key, value))


def _sealed(key: str, pivots: Pivots) -> bytes:
    return rows.seal(key, encode(pivots))
