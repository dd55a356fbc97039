"""The pages that a process has fetched, on local disk and within a bound."""

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import IO

from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import PagedInfo
from mediastorm.index.storage.memory import Memory, cache_errors
from mediastorm.index.storage.paged.page_file import PageFile
from mediastorm.index.storage.paged.reader import PagedReader
from mediastorm.io.stores import Store
from mediastorm.settings import Settings

_SPARE_BYTES = 2**30  # of the disk, left for others
_CHECKS = 16  # while as many bytes as the limit are used


class DiskCache:
    """With a `folder`, its files outlive the process and are shared with others. Without, they have no names."""

    def __init__(
        self,
        stored: StoredCollection,
        memory: Memory,
        limit: int = Settings.search_cache_mb * 2**20,
        folder: Path | None = None,
    ) -> None:
        self._stored, self.memory, self._limit, self._folder = stored, memory, limit, folder
        self._place = folder or memory.folder or Path(tempfile.gettempdir())
        self._readers = weakref.WeakKeyDictionary[object, PagedReader]()
        self._lock, self._trimmed, self._filled = threading.RLock(), False, 0
        self.evictions = 0  # of this process's own files

    def reader(self, holder: object, info: PagedInfo) -> PagedReader:
        """The same one for as long as `holder` lives, unless it is evicted. It stays right even then."""
        if (reader := self._readers.get(holder)) is None:
            with self._lock, cache_errors(self._place):
                if (reader := self._readers.get(holder)) is None:
                    pages = PageFile(info, self._open(info), self._place, self._note, self.memory)
                    reader = self._readers[holder] = PagedReader(self._stored, info, pages, self.memory.used)
        return reader

    def has_room_for(self, size: int) -> bool:
        return self.could_hold(size) and not self.evictions

    def could_hold(self, size: int) -> bool:
        return size <= self._limit

    def keep_only(self, segments: Collection[str]) -> None:
        """What has left the store must leave this disk too."""
        if not self._folder or not self._folder.exists():
            return
        if not self._trimmed:
            forget_dropped(self._folder, self._stored.store)
        for path in self._folder.glob(f"{self._stored.uid}/*"):
            if path.name not in segments:
                with contextlib.suppress(OSError):  # a home that this user may only read
                    path.unlink()

    def _open(self, info: PagedInfo) -> IO[bytes]:
        if not self._folder:
            return self.memory.unnamed_file()
        (path := self._folder / self._stored.uid / info.id).parent.mkdir(parents=True, exist_ok=True)
        if not self._trimmed:
            self._trimmed = True
            self._trim()
        file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        os.utime(file.fileno())
        return file

    def _note(self, size: int) -> None:
        self._filled += size
        if self._filled > min(self._limit // _CHECKS, _SPARE_BYTES // 4):
            self._filled = 0
            self._trim()

    def _trim(self) -> None:
        """Evict whole files: first those that this process does not use, and the least recently opened first."""
        with self._lock:
            files: dict[int, tuple[os.stat_result, Path | None, object]] = {}
            for path in self._folder.glob("*/*") if self._folder else ():
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    files[status.st_ino] = status, path, None
            for holder, reader in list(self._readers.items()):
                assert isinstance(reader.pages, PageFile)
                status = os.fstat(reader.pages.file.fileno())
                files[status.st_ino] = status, files.get(status.st_ino, (None, None))[1], holder
            size = sum(status.st_blocks * 512 for status, *_ in files.values())
            excess = max(size - self._limit, _SPARE_BYTES - shutil.disk_usage(self._place).free)
            for status, named, holder in sorted(files.values(), key=lambda one: (bool(one[2]), one[0].st_mtime)):
                if excess <= 0:
                    return
                excess -= status.st_blocks * 512
                if named:
                    named.unlink(missing_ok=True)
                if holder:
                    del self._readers[holder]
                    self.evictions += 1


def pages_folder(settings: Settings) -> Path | None:
    """The embedded store is on this disk already, so no copy of it is kept."""
    return None if settings.embedded else settings.home / "cache" / "pages"


def forget_dropped(folder: Path, store: Store) -> None:
    collections = list(folder.glob("*"))
    manifests = store.get([rows.manifest_key(path.name) for path in collections]) if collections else []
    for path, manifest in zip(collections, manifests, strict=True):
        if manifest is None:
            shutil.rmtree(path, ignore_errors=True)
