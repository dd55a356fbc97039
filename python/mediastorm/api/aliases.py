"""Aliases: a name that clients keep while the collection behind it is rebuilt and replaced."""

import time
from collections.abc import Callable

from mediastorm.errors import ServiceError
from mediastorm.index.storage.catalog import Catalog

# A read of HBase takes as long as a search, so an answer is trusted for this long. A change waits as long, and so no
# process gives the old answer once it has returned.
TRUSTED_SECONDS = 0.5
_MOST_REMEMBERED = 4096


class Aliases:
    def __init__(self, catalog: Catalog, left: Callable[[str], object]) -> None:
        """`left` is told each collection that an alias is seen to have left."""
        self._catalog, self._left = catalog, left
        self._known: dict[str, tuple[float, str]] = {}

    def resolve(self, name: str) -> str:
        """The collection that `name` stands for: itself, unless it is an alias."""
        now, known = time.monotonic(), self._known.get(name) if isinstance(name, str) else None
        if known and now < known[0]:
            return known[1]
        try:
            target = self._catalog.alias_target(name) or name
        except ServiceError:
            if not known:
                raise
            target, now = known[1], time.monotonic()  # a search that asks the store for nothing can still be answered
        if known and known[1] not in (name, target):
            self._left(known[1])
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known[name] = now + TRUSTED_SECONDS, target
        return target

    def point(self, name: str, collection: str | None) -> str | None:
        previous = self._catalog.set_alias(name, collection)
        if previous != collection:
            time.sleep(TRUSTED_SECONDS)
        return previous
