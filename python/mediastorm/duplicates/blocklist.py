"""A collection's blocklist: another collection, the records that pass a filter, or those of another that do."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from mediastorm.duplicates.stored_photos import check_has_thumbnails
from mediastorm.index.storage.catalog import Catalog, check_name
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.records.where import Filter, parse_where

T = TypeVar("T")


def open_blocklist(stored: StoredCollection, name: str | None) -> StoredCollection:
    """The collection that holds its photos. An alias is followed."""
    if name is None:
        return stored
    catalog = Catalog(stored.store)
    check_has_thumbnails(other := catalog.open(catalog.alias_target(check_name(name)) or name))
    return other


class Blocked(NamedTuple, Generic[T]):
    reader: T
    where: str | None

    @property
    def wanted(self) -> Filter | None:
        """It may name a tag that no record has, as long as nothing is blocked."""
        return None if self.where is None else parse_where(self.where)


class BlocklistReaders(Generic[T]):
    """Keeps a reader of whichever collection the blocklist is in: `own`, or one that `open_reader` makes."""

    def __init__(self, stored: StoredCollection, own: T, open_reader: Callable[[StoredCollection], T]) -> None:
        self._stored, self._open, self._own, self._other = stored, open_reader, own, (stored.uid, own)

    def of(self, manifest: Manifest) -> Blocked[T] | None:
        if not manifest.blocklist:
            return None
        other, where = open_blocklist(self._stored, manifest.blocklist["collection"]), manifest.blocklist["where"]
        if other.uid == self._stored.uid:
            return Blocked(self._own, where)
        if self._other[0] != other.uid:
            self._other = other.uid, self._open(other)
        return Blocked(self._other[1], where)
