"""What the methods of one collection share between calls: its searcher, its compactor and their locks."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from mediastorm.errors import DamagedError, NoSuchCollectionError, UsageError
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.refusal_pages import RefusalPages
from mediastorm.io.objects import Objects
from mediastorm.progress import Progress
from mediastorm.records.spec import Spec
from mediastorm.search.searcher import Searcher
from mediastorm.settings import Settings

if TYPE_CHECKING:
    from mediastorm.duplicates.verifier import Verifier
    from mediastorm.features.extractors import Extractor

T = TypeVar("T")


class Opened:
    def __init__(self, settings: Settings, stored: StoredCollection) -> None:
        self.stored, self.compactor = stored, Compactor(stored)
        self.mirror = Mirror.of(stored, settings, at_home=True)
        self.searcher, self.refusals = Searcher(self.mirror), RefusalPages(stored)

    @functools.cached_property
    def extractor(self) -> "Extractor":
        from mediastorm.features.extractors import Description, shared_extractor

        if not (spec := self.stored.spec).of_photos:
            raise UsageError(f"{self.stored.name} holds {spec.contents}, not photos; search it with {spec.contents}")
        return shared_extractor(Description.from_json(spec.features or {}))

    @functools.cached_property
    def verifier(self) -> "Verifier":
        from mediastorm.duplicates.verifier import Verifier

        return Verifier(self.searcher)


class Handle:
    """Follows a name, also when its collection is dropped and created again. Not part of the public interface."""

    def __init__(self, settings: Settings, catalog: Catalog, name: str) -> None:
        self.settings, self._catalog, self._name = settings, catalog, name
        self.reading, self.writing = threading.RLock(), threading.Lock()
        self._opened: Opened | None = None
        self.objects = Objects(settings)

    def move(self, settings: Settings) -> None:
        """Follow the home to its cluster."""
        self.settings, self.objects = settings, Objects(settings)
        self.release()

    def release(self) -> None:
        opened, self._opened = self._opened, None
        if opened:
            opened.searcher.close()

    def current(self) -> Opened:
        stored = self._catalog.open(self._name)
        if not (opened := self._opened) or opened.stored.uid != stored.uid:
            opened = self._opened = Opened(self.settings, stored)
        return opened

    def read(self, read: Callable[[Opened], T]) -> T:
        """In turn with other readers, and without checking the store for new writes."""
        with self.reading:
            if opened := self._opened:
                with contextlib.suppress(NoSuchCollectionError):  # the name may belong to a new one
                    return read(opened)
            return read(self.current())

    def read_aside(self, read: Callable[[Mirror], T], whole: bool = False) -> T:
        """On the collection as it is now, for a long read that only looks at its segments. Searches go on meanwhile.

        Unless it needs the `whole` of what the manifest lists, segments that were compacted may stand for their result.
        """

        def copied(opened: Opened) -> Mirror:
            if whole or not opened.searcher.has_snapshot:
                return self.read_mirror(copy.copy)
            opened.searcher.catch_up()  # Catching up apart from it would hold up its queries, twice over.
            return copy.copy(opened.mirror)

        try:
            (mirror := self.read(copied)).resolve()
            return read(mirror)
        except DamagedError:  # or only swept meanwhile
            return self.read_mirror(read)

    def read_mirror(self, read: Callable[[Mirror], T], resolve: bool = True) -> T:
        """On the collection as it is now. A read of some ids alone need not `resolve` all."""

        def refreshed(opened: Opened) -> T:
            def attempt(_: object = None) -> T:
                opened.mirror.refresh(resolve=resolve)
                return read(opened.mirror)

            try:
                return attempt()
            except DamagedError:  # or only swept meanwhile
                return opened.stored.consistently(attempt)

        return self.read(refreshed)


class CollectionLike(Protocol):
    """A `Collection`, for the modules that it imports itself."""

    name: str
    handle: Handle

    @property
    def spec(self) -> Spec: ...

    def delete(self, ids: Any, *, wait: bool = True) -> object: ...


class HomeLike(Protocol):
    """A `Home`, for the modules that it imports itself."""

    settings: Settings

    @property
    def catalog(self) -> Catalog: ...

    def aliases(self) -> dict[str, str]: ...

    def alias(self, name: str, collection: str | None) -> object: ...

    def collection(self, name: str) -> Any: ...

    def submit(self, job: str, name: str, parallelism: int | None, progress: Progress) -> object: ...
