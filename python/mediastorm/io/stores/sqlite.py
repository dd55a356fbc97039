"""The embedded store: one SQLite file, which several processes can share."""

import errno
import fcntl
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from mediastorm.errors import ServiceError

_PAGE_ROWS = 64
_BUSY_SECONDS = 60
_IN_USE = f"another process has kept it locked for {_BUSY_SECONDS} s; let that one finish, then try again"
_RESTORE = "move it away, then `restore` your backups or `add` the records again"


class SqliteStore:
    lease_seconds = 0.0  # a look at the manifest costs little

    def __init__(self, path: Path, shared: bool = True) -> None:
        """A file that is not `shared`, such as a backup, has no log beside it and can be read from a read-only disk."""
        self.path, self._journal = path, "WAL" if shared else "DELETE"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        found = [self._read("SELECT value FROM rows WHERE key = ?", key) for key in keys]
        return [rows[0][0] if rows else None for rows in found]

    def put(self, rows: Sequence[tuple[str, bytes]]) -> None:
        with self._connected() as connection, connection:
            connection.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", rows)

    def delete(self, keys: Sequence[str]) -> None:
        with self._connected() as connection, connection:
            connection.executemany("DELETE FROM rows WHERE key = ?", [(key,) for key in keys])

    def compare_and_set(self, key: str, expected: bytes | None, value: bytes) -> bool:
        with self._connected() as connection, connection:
            if expected is None:
                return connection.execute("INSERT OR IGNORE INTO rows VALUES (?, ?)", (key, value)).rowcount == 1
            update = "UPDATE rows SET value = ? WHERE key = ? AND value = ?"
            return connection.execute(update, (value, key, expected)).rowcount == 1

    def keys(self, start: str, stop: str) -> Iterator[str]:
        return (key for (key,) in self._pages("key", start, stop))

    def scan(self, start: str, stop: str) -> Iterator[tuple[str, bytes]]:
        return self._pages("key, value", start, stop)

    def erase(self) -> None:
        # Not secure_delete, which misses the copies that are left in a page when the tree is rebalanced.
        with self._connected() as connection:
            connection.execute("VACUUM")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise ServiceError(f"deleted bytes remain in {self.path}-wal: {_IN_USE}")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _pages(self, columns: str, start: str, stop: str) -> Iterator:
        # A page at a time, so that no read stays open while the caller writes.
        query = f"SELECT {columns} FROM rows WHERE key >= ? AND key < ? ORDER BY key LIMIT {_PAGE_ROWS}"
        while page := self._read(query, start, stop):
            yield from page
            start = page[-1][0] + "\x01"

    def _read(self, query: str, *values: str) -> list:
        with self._lock:  # the usual case, which every query meets, without the cost of a generator
            try:
                if self._connection:
                    return self._connection.execute(query, values).fetchall()
            except sqlite3.Error as error:
                raise self._failure(error) from error
        if not self.path.exists():
            return []  # looking into an empty home leaves nothing behind
        with self._connected() as connection:
            return connection.execute(query, values).fetchall()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    def _failure(self, error: sqlite3.Error | OSError) -> ServiceError:
        return ServiceError(f"the embedded store {self.path} failed: {error}; {self._cause(error)}")

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, _BUSY_SECONDS, check_same_thread=False, isolation_level="IMMEDIATE")
        connection.execute("PRAGMA journal_size_limit = 4194304")
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            # Changing the journal mode does not wait for a busy file, so two first writers take turns.
            with open(self.path.with_name(self.path.name + "-setup"), "w") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                # auto_vacuum gives deleted rows' space back to the disk. It must be set before the first table.
                connection.executescript(
                    f"PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = {self._journal};"
                    "CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, value BLOB NOT NULL);"
                )
                Path(turn.name).unlink(missing_ok=True)
        return connection

    def _cause(self, error: sqlite3.Error | OSError) -> str:
        name = errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else None
        name = name or getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if name.startswith(("BUSY", "LOCKED")):
            return _IN_USE
        if name == "CORRUPT":
            return f"the file is cut short or damaged, as by a copy that did not finish; {_RESTORE}"
        if name in ("NOTADB", "ERROR"):  # the latter for a database without our table
            return f"the file is not a store, or has lost its start; {_RESTORE}"
        if name.startswith(("READONLY", "CANTOPEN", "PERM", "EACCES", "EPERM", "EROFS", "EEXIST", "ENOTDIR")):
            return "check that it is a file, and that this user may read and write it and its folder"
        folder = next(parent for parent in self.path.parents if parent.exists())
        free = f"{psutil.disk_usage(str(folder)).free // 2**20:,} MB"
        if name in ("FULL", "ENOSPC"):
            return f"its disk ({free} free) or, in a purge, that of $TMPDIR is full; make room, then try again"
        return f"check its disk ({free} free) for faults, and for a quota or a limit on the size of files"
