"""Collections by name. A name's row is never deleted, only replaced, and everything else hangs on a random uid."""

import difflib
import itertools
import re
import secrets
from collections.abc import Callable
from typing import Any

from mediastorm.adapters.stores import Store
from mediastorm.adapters.stores.base import prefixed
from mediastorm.errors import MediastormError, NoSuchCollectionError, UsageError
from mediastorm.index import rows
from mediastorm.index.manifest import Manifest
from mediastorm.index.stored import StoredCollection
from mediastorm.methods.hashing import HASH_NAME
from mediastorm.methods.spec import Spec

_NAME = re.compile(r"[a-z0-9_-]{1,64}")


class CollectionExistsError(MediastormError):
    """The name is taken."""


def check_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a collection; use 1 to 64 of a-z, 0-9, _ and -")
    return name


class Catalog:
    def __init__(self, store: Store) -> None:
        self.store = store

    def names(self) -> list[str]:
        found = self.store.scan(*prefixed(rows.NAMES))
        return [
            key.removeprefix(rows.NAMES) for key, value in found if rows.unseal_json(key, value)["state"] == "ready"
        ]

    def find(self, name: str) -> StoredCollection | None:
        _, entry = self._entry(name)
        if entry["state"] != "ready":
            return None
        return StoredCollection(self.store, name, entry["uid"], Spec(**entry["spec"]))

    def open(self, name: str) -> StoredCollection:
        if stored := self.find(name):
            return stored
        near = difflib.get_close_matches(name, self.names(), n=1)
        advice = f"did you mean {near[0]}?" if near else "`mediastorm list` shows them, and `add` creates one"
        raise NoSuchCollectionError(f"there is no collection named {name}; {advice}")

    def is_taken(self, name: str) -> bool:
        """Whether the name has rows, even if only those of an unfinished restore or drop."""
        return self._entry(name)[1]["state"] != "free"

    def origin(self, name: str) -> str | None:
        """The uid of the collection that this one was copied from."""
        return self._entry(name)[1].get("origin")

    def create(
        self,
        name: str,
        spec: Spec,
        fill: Callable[[StoredCollection], Manifest] = lambda _: Manifest(),
        origin: str | None = None,
    ) -> StoredCollection:
        """`fill` writes the first rows and returns their manifest. The name appears only once all are there."""
        exists = CollectionExistsError(f"a collection named {name} exists; choose another name, or `drop` it first")
        previous, old = self._entry(name)
        if old["state"] == "ready":
            raise exists
        if old["state"] != "free":
            self._purge(old["uid"])
        stored = StoredCollection(self.store, name, secrets.token_hex(8), spec)
        entry = {"state": "filling", "uid": stored.uid, "spec": spec, "hash": HASH_NAME, "origin": origin}
        filling = self._replace(name, previous, entry)
        if not filling:
            raise exists
        try:
            key = rows.manifest_key(stored.uid)
            self.store.put([(key, rows.seal_json(key, fill(stored)))])
            if not self._replace(name, filling, entry | {"state": "ready"}):
                raise exists
        except MediastormError:
            if self._entry(name)[1].get("uid") != stored.uid or self._replace(name, filling, {"state": "free"}):
                self._purge(stored.uid)
            raise
        return stored

    def drop(self, name: str) -> bool:
        """Remove a collection, or finish removing one. False if there was nothing."""
        previous, entry = self._entry(name)
        if entry["state"] == "free":
            return False
        dropping = self._replace(name, previous, {"state": "dropping", "uid": entry["uid"]})
        if not dropping:
            return self.drop(name)
        self._purge(entry["uid"])
        self._replace(name, dropping, {"state": "free"})
        return True

    def _entry(self, name: str) -> tuple[bytes | None, dict[str, Any]]:
        key = rows.name_key(check_name(name))
        (value,) = self.store.get([key])
        return value, {"state": "free"} if value is None else rows.unseal_json(key, value)

    def _replace(self, name: str, previous: bytes | None, entry: dict[str, Any]) -> bytes | None:
        key = rows.name_key(name)
        value = rows.seal_json(key, entry)
        return value if self.store.compare_and_set(key, previous, value) else None

    def _purge(self, uid: str) -> None:
        # The manifest goes first: from then on no writer can publish.
        self.store.delete([rows.manifest_key(uid)])
        keys = itertools.chain.from_iterable(self.store.keys(*prefixed(prefix)) for prefix in rows.prefixes(uid))
        while some := list(itertools.islice(keys, 1000)):
            self.store.delete(some)
