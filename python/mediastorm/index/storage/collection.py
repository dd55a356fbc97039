"""One collection's place in a store: its manifest, the commits that change it, and its codebooks."""

import random
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mediastorm.errors import DamagedError, NoSuchCollectionError, ServiceError
from mediastorm.index.ivf.codebook import IDENTITY, Codebook
from mediastorm.index.storage import rows
from mediastorm.index.storage.manifest import Manifest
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
        self._codebooks = {IDENTITY: Codebook.identity(spec)}

    def manifest(self) -> Manifest:
        """The current manifest: the same object for as long as it is unchanged. Change it only in `commit`."""
        value, latest = self._read(), self._latest
        if not latest or latest[0] != value:
            latest = self._latest = value, self._decode(value)
        return latest[1]

    def commit(self, change: Callable[[Manifest], object]) -> Manifest:
        """Apply `change` to a fresh manifest exactly once, whatever other writers do, and return the result."""
        commit, failures = secrets.token_hex(6), 0
        in_doubt_since: int | None = None
        while True:
            value = self._read()
            manifest = self._decode(value)
            if commit in manifest.commits:
                return manifest
            if in_doubt_since is not None and manifest.sequence - in_doubt_since > _REMEMBERED_COMMITS:
                raise ServiceError(
                    f"a write to {self.name} lost its reply, and may or may not have happened; repeat it"
                )
            change(manifest)
            manifest.sequence += 1
            manifest.commits = [*manifest.commits, commit][-_REMEMBERED_COMMITS:]
            # A refusal leaves doubt too: HBase's own client repeats a call whose reply it lost.
            in_doubt_since = manifest.sequence - 1
            try:
                if self.store.compare_and_set(self._key, value, rows.seal_json(self._key, manifest.to_json())):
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
                if manifest.segment_ids <= fresh.segment_ids and fresh.pivots == manifest.pivots:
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
            header, (centre, priority, centroids) = rows.unframe(rows.unseal(key, self.store.get([key])[0]))
            codebook = Codebook(
                id,
                self.spec,
                np.frombuffer(centre, "<f8").copy(),
                header["step"],
                np.frombuffer(priority, "<u2").astype(np.int64),
                np.frombuffer(centroids, np.uint8).reshape(-1, self.spec.dim).copy(),
                header["probes"],
            )
            recent = list(self._codebooks.items())[1:][-_CACHED_CODEBOOKS:]
            self._codebooks = {IDENTITY: self._codebooks[IDENTITY], **dict(recent), id: codebook}
        return codebook

    def put_codebook(self, codebook: Codebook) -> None:
        key = rows.codebook_key(self.uid, codebook.id)
        parts = codebook.centre.astype("<f8"), codebook.priority.astype("<u2"), codebook.centroids
        self.store.put([(key, rows.seal(key, rows.frame({"step": codebook.step, "probes": codebook.probes}, parts)))])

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

    def _decode(self, value: bytes) -> Manifest:
        return Manifest.from_json(rows.unseal_json(self._key, value))
