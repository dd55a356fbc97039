"""One collection's place in a store: its manifest, the commits that change it, and its codebooks."""

import random
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

import orjson

from mediastorm.errors import DamagedError, NoSuchCollectionError, ServiceError
from mediastorm.index.ivf.codebook import IDENTITY, Codebook
from mediastorm.index.storage import rows
from mediastorm.index.storage.blobs import read_blobs, write_blob
from mediastorm.index.storage.manifest import Blob, Manifest, PagedInfo
from mediastorm.index.storage.migration import manifest_of_format_1
from mediastorm.io.stores import Store
from mediastorm.records.spec import Spec

T = TypeVar("T")

_REMEMBERED_COMMITS = 64
_COMMIT_ATTEMPTS = 3
_READ_ATTEMPTS = 100
_CACHED_CODEBOOKS = 3
_CLOCK_SKEW_SECONDS = 60
_LATE_VERSION_SECONDS = 7 * 24 * 3600


class StoredCollection:
    def __init__(
        self, store: Store, name: str, uid: str, spec: Spec, clock: Callable[[], float] = lambda: time.time()
    ) -> None:
        self.store, self.name, self.uid, self.spec, self.clock = store, name, uid, spec, clock
        self._key = rows.manifest_key(uid)
        self._latest: tuple[bytes, Manifest] | None = None
        self._paged: tuple[Blob | None, tuple[PagedInfo, ...]] = None, ()
        self._codebooks = {IDENTITY: Codebook.identity(spec)}

    def manifest(self) -> Manifest:
        """The current manifest: the same object for as long as it is unchanged. Change it only in `commit`."""
        value, latest = self._read(), self._latest
        if not latest or latest[0] != value:
            latest = self._latest = self._decode(value)
        return latest[1]

    def begin(self, manifest: Manifest) -> None:
        """Store the first manifest."""
        manifest.paged_list = self._write_paged_list(manifest)
        self.store.put([(self._key, self._encode(manifest))])

    def commit(self, change: Callable[[Manifest], object]) -> Manifest:
        """Apply `change` to a fresh manifest exactly once, whatever other writers do, and return the result."""
        commit, failures = secrets.token_hex(6), 0
        in_doubt_since: int | None = None
        lists: list[tuple[tuple[PagedInfo, ...], Blob]] = []  # of every attempt
        while True:
            value, manifest = self._decode(self._read())
            if commit in manifest.commits:
                return manifest
            if in_doubt_since is not None and manifest.sequence - in_doubt_since > _REMEMBERED_COMMITS:
                raise ServiceError(
                    f"a write to {self.name} lost its reply, and may or may not have happened; repeat it"
                )
            before = manifest.paged
            change(manifest)
            if manifest.paged is not before and manifest.paged != before:
                manifest.retire_rows(manifest.paged_list, self.clock())
                manifest.paged_list = self._paged_list_for(manifest, lists)
            for unused in (blob for _, blob in lists if blob != manifest.paged_list):
                manifest.retire_rows(unused, self.clock())
            manifest.sequence += 1
            manifest.commits = [*manifest.commits, commit][-_REMEMBERED_COMMITS:]
            # A refusal leaves doubt too: HBase's own client repeats a call whose reply it lost.
            in_doubt_since = manifest.sequence - 1
            try:
                if self.store.compare_and_set(self._key, value, self._encode(manifest)):
                    return manifest
                time.sleep(random.uniform(0, 0.005))
            except ServiceError:
                failures += 1
                if failures == _COMMIT_ATTEMPTS:
                    raise

    def consistently(self, read: Callable[[Manifest], T]) -> T:
        """Call `read` again if a segment or the pivots that it needed were replaced and swept while it read."""
        for _ in range(_READ_ATTEMPTS):
            manifest = self.manifest()
            try:
                return read(manifest)
            except DamagedError:
                fresh = self.manifest()
                if manifest.needed_ids <= fresh.needed_ids and fresh.pivots == manifest.pivots:
                    raise
        raise ServiceError(f"{self.name} changed {_READ_ATTEMPTS} times while it was being read; try again")

    def outlast_leases(self) -> None:
        """Wait until no searcher, in any process, can answer without what has been committed so far."""
        time.sleep(self.store.lease_seconds)

    def expiry_cutoff(self) -> int | None:
        """Records stamped before this many milliseconds have expired."""
        return None if self.spec.ttl is None else int((self.clock() - self.spec.ttl) * 1000)

    def tombstone_horizon(self) -> int | None:
        """What was stamped before this needs no tombstone, since a replay of anything that it outranks has expired too.

        Only a lower version can be younger than what outranks it, so versions are remembered for longer.
        """
        if (ttl := self.spec.ttl) is None:
            return None
        kept = ttl + _LATE_VERSION_SECONDS if self.spec.versioned else min(ttl, _CLOCK_SKEW_SECONDS)
        return int((self.clock() - ttl - kept) * 1000)

    def codebook(self, id: str) -> Codebook:
        if (codebook := self._codebooks.get(id)) is None:
            key = rows.codebook_key(self.uid, id)
            codebook = Codebook.from_parts(id, self.spec, *rows.unframe(rows.unseal(key, self.store.get([key])[0])))
            recent = list(self._codebooks.items())[1:][-_CACHED_CODEBOOKS:]
            self._codebooks = {IDENTITY: self._codebooks[IDENTITY], **dict(recent), id: codebook}
        return codebook

    def put_codebook(self, codebook: Codebook) -> None:
        key = rows.codebook_key(self.uid, codebook.id)
        self.store.put([(key, rows.seal(key, rows.frame(*codebook.to_parts())))])

    def _read(self) -> bytes:
        (value,) = self.store.get([self._key])
        if value is None:
            name_key = rows.name_key(self.name)
            (named,) = self.store.get([name_key])
            entry = rows.unseal_json(name_key, named) if named else {}
            if entry.get("uid") != self.uid or entry["state"] != "ready":
                raise NoSuchCollectionError(
                    f"the collection {self.name} was dropped; open it again if it was recreated"
                )
            rows.unseal(self._key, None)
        return value or b""

    def _encode(self, manifest: Manifest) -> bytes:
        return rows.seal(self._key, orjson.dumps(manifest.to_json(), default=list), rows.FORMAT)

    def _decode(self, value: bytes) -> tuple[bytes, Manifest]:
        """Or a later value, if this one's list of paged segments has been swept meanwhile."""
        values = rows.unseal_json(self._key, value)
        manifest = Manifest.from_json(values if value[0] == rows.FORMAT else manifest_of_format_1(values))
        if manifest.paged_list and (known := self._paged)[0] != manifest.paged_list:
            try:
                listed = orjson.loads(read_blobs(self.store, self.uid, [manifest.paged_list])[0])
            except DamagedError:
                if self._list_named_by(later := self._read()) == manifest.paged_list.id:
                    raise
                return self._decode(later)
            infos = (PagedInfo(**one | {"dead": one["dead"] and Blob(*one["dead"])}) for one in listed)
            known = self._paged = manifest.paged_list, tuple(infos)
        manifest.paged = known[1] if manifest.paged_list else ()
        return value, manifest

    def _list_named_by(self, value: bytes) -> str | None:
        return (rows.unseal_json(self._key, value)["paged_list"] or [None])[0]

    def _paged_list_for(self, manifest: Manifest, lists: list[tuple[tuple[PagedInfo, ...], Blob]]) -> Blob | None:
        """An attempt that lost only to a flush has written the list already."""
        usable = (blob for paged, blob in lists if paged == manifest.paged and blob.begun >= manifest.gc_horizon)
        if not (blob := next(usable, None)) and (blob := self._write_paged_list(manifest)):
            lists.append((manifest.paged, blob))
        return blob

    def _write_paged_list(self, manifest: Manifest) -> Blob | None:
        content = orjson.dumps(manifest.paged, default=list)
        return write_blob(self.store, self.uid, content, manifest.sequence) if manifest.paged else None
