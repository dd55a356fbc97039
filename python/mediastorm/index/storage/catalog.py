"""Collections by name. A name's row is never deleted, only replaced, and everything else hangs on a random uid.

An alias lives in the same row as a collection of its name would, so one compare-and-set keeps the two apart.
"""

import difflib
import itertools
import logging
import secrets
from collections.abc import Callable
from typing import Any

from mediastorm.errors import MediastormError, NoSuchCollectionError, ServiceError, UsageError
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.io.stores import Store
from mediastorm.io.stores.base import prefixed
from mediastorm.limits import NAME
from mediastorm.records.hashing import HASH_NAME
from mediastorm.records.spec import Spec


class CollectionExistsError(MediastormError):
    """The name is taken."""


class NameTakenError(MediastormError):
    """A model has the name."""


def check_name(name: str) -> str:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a collection; use 1 to 64 of a-z, 0-9, _ and -")
    return name


class Catalog:
    def __init__(self, store: Store, check_new: Callable[[str], None] = lambda _: None) -> None:
        """`check_new` raises if something outside the store has the name that a collection or alias is to take."""
        self.store, self._check_new = store, check_new

    def names(self) -> list[str]:
        return list(self._entries("ready"))

    def collections(self) -> list[StoredCollection]:
        return [self._stored(name, entry) for name, entry in self._entries("ready").items()]

    def find(self, name: str) -> StoredCollection | None:
        _, entry = self._entry(name)
        return self._stored(name, entry) if entry["state"] == "ready" else None

    def open(self, name: str) -> StoredCollection:
        if stored := self.find(name):
            return stored
        if target := self.alias_target(name):
            raise NoSuchCollectionError(f"{name} is an alias of {target}, not a collection; use that name here")
        near = difflib.get_close_matches(name, self.names(), n=1)
        advice = f"did you mean {near[0]}?" if near else "`mediastorm list` shows them, and `add` creates one"
        raise NoSuchCollectionError(f"there is no collection named {name}; {advice}")

    def is_taken(self, name: str) -> bool:
        """Whether the name has rows, even if only those of an unfinished restore or drop."""
        return self._entry(name)[1]["state"] not in ("free", "alias")

    def aliases(self) -> dict[str, str]:
        return {name: entry["target"] for name, entry in self._entries("alias").items()}

    def alias_target(self, name: str) -> str | None:
        return self._entry(name)[1].get("target")

    def set_alias(self, name: str, target: str | None) -> str | None:
        """Point an alias at a collection, or with None remove it. Returns where it pointed before."""
        if target is not None:
            self.open(target)
        while True:
            previous, old = self._entry(name)
            if old["state"] not in ("free", "alias"):
                raise CollectionExistsError(f"{name} is a collection, not an alias; give an alias a name of its own")
            if old.get("target") == target:
                return target
            if old["state"] == "free":
                self._check_new(name)
            if self._replace(name, previous, {"state": "alias", "target": target} if target else {"state": "free"}):
                return old.get("target")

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
        if old["state"] == "alias":
            raise CollectionExistsError(f"{name} is an alias of {old['target']}; choose another name")
        self._check_new(name)
        stored = StoredCollection(self.store, name, secrets.token_hex(8), spec)
        entry = {"state": "filling", "uid": stored.uid, "spec": spec, "hash": HASH_NAME, "origin": origin}
        filling = self._replace(name, previous, entry)
        if not filling:
            raise exists
        try:
            if old["state"] != "free":
                self._purge(old["uid"])  # only now, or another writer could have finished it meanwhile
            stored.begin(fill(stored))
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
        if entry["state"] in ("free", "alias"):
            return False
        dropping = self._replace(name, previous, {"state": "dropping", "uid": entry["uid"]})
        if not dropping:
            return self.drop(name)
        self._purge(entry["uid"])
        self._replace(name, dropping, {"state": "free"})
        try:
            self.store.erase()
        except ServiceError as error:  # a drop must work on a full disk
            logging.getLogger(__name__).warning("%s is dropped, but traces stay until the next purge: %s", name, error)
        return True

    def _stored(self, name: str, entry: dict[str, Any]) -> StoredCollection:
        return StoredCollection(self.store, name, entry["uid"], Spec(**entry["spec"]))

    def _entries(self, state: str) -> dict[str, dict[str, Any]]:
        found = ((key, rows.unseal_json(key, value)) for key, value in self.store.scan(*prefixed(rows.NAMES)))
        return {key.removeprefix(rows.NAMES): entry for key, entry in found if entry["state"] == state}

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
