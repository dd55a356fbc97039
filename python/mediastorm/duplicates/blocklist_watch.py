"""Notices what joins and leaves a blocklist, and asks the `pivots` job on its `checks` topic for new verdicts.

The store has a row for each blocked photo that has been asked about, and one for each verdict that named it. The
request is safe in Kafka before the rows change, so none is lost.
"""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import orjson

from mediastorm.duplicates.blocklist import BlocklistReaders
from mediastorm.duplicates.stored_photos import record_keys
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.io.stores.base import prefixed
from mediastorm.records.stamps import among
from mediastorm.settings import Settings

BLOCKED, UNBLOCKED = "mediastorm.blocked", "mediastorm.unblocked"  # the fields of its messages

_ASKED = "asked"
_ENTRIES_A_STEP = 10  # so that uploads do not queue behind a long new blocklist
_RESCAN_SECONDS = 60  # for a verdict that was under way as its photo left the list


def note_blocked(stored: StoredCollection, entries: Sequence[int], id_hash: int) -> None:
    if entries:
        stored.store.put([_row(stored, entry, f"{id_hash:016x}") for entry in entries])


def _row(stored: StoredCollection, entry: int, what: str) -> tuple[str, bytes]:
    key = f"{rows.blocked_prefix(stored.uid)}{entry:016x}/{what}/{secrets.token_hex(4)}"  # no key is used twice
    return key, rows.seal(key, b"")


class BlocklistWatch:
    def __init__(self, settings: Settings, stored: StoredCollection) -> None:
        self._settings, self._stored, self._mirror = settings, stored, Mirror.of(stored, settings)
        self._readers = BlocklistReaders(stored, self._mirror, lambda other: Mirror(other, self._mirror.memory))
        self._asked, self._scanned = np.empty(0, np.uint64), -math.inf

    def step(self) -> None:
        entries, new = [np.empty(0, np.uint64)], dict[int, str]()
        if is_due := time.monotonic() - self._scanned > _RESCAN_SECONDS:
            self._asked = np.array(sorted({entry for entry, what, _ in self._rows() if what == _ASKED}), np.uint64)
        if listed := self._readers.of(self._stored.manifest()):
            listed.reader.refresh()
            for segment in listed.reader.segments.values():
                records = np.flatnonzero(segment.allowed(listed.wanted) & (segment.fetched.column("fingerprint") != 0))
                entries.append(keys := record_keys(segment)[records] if len(records) else entries[0])
                for at in np.flatnonzero(~among(keys, self._asked))[: _ENTRIES_A_STEP - len(new)]:
                    new[int(keys[at])] = segment.table["id"][int(records[at])].as_py()
        if new:
            self._send(BLOCKED, list(new.values()))
            self._stored.store.put([_row(self._stored, entry, _ASKED) for entry in new])
            self._asked = np.union1d(self._asked, np.array(list(new), np.uint64))
        current = np.sort(np.concatenate(entries))
        if is_due or not among(self._asked, current).all():
            self._release(set(current.tolist()))
            self._asked, self._scanned = self._asked[among(self._asked, current)], time.monotonic()

    def _release(self, current: set[int]) -> None:
        keys = defaultdict[str, list[str]](list)
        for entry, what, key in self._rows():
            keys[what] += [] if entry in current else [key]
        hashes = np.array(sorted(int(what, 16) for what in keys if what != _ASKED and keys[what]), np.uint64)
        if len(hashes):
            self._mirror.refresh()
            for segment in self._mirror.segments.values():
                records = np.flatnonzero(segment.live & among(segment.fetched.column("hash"), hashes))
                self._send(UNBLOCKED, segment.fetched.take(records).column("id").to_pylist())
        if gone := [key for some in keys.values() for key in some]:
            self._stored.store.delete(gone)

    def _rows(self) -> Iterator[tuple[int, str, str]]:
        for key in self._stored.store.keys(*prefixed(rows.blocked_prefix(self._stored.uid))):
            entry, what, _ = key.split("/")[-3:]
            yield int(entry, 16), what, key

    def _send(self, field: str, ids: list[str]) -> None:
        if ids:
            with Sender(self._settings) as sender:
                for id in ids:
                    sender.send(topic_name(self._stored.name, "checks"), orjson.dumps({field: id}))
                sender.flush()
