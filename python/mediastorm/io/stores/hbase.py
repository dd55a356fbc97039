"""The store in HBase, through its Thrift server: one table, one column."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import happybase
from Hbase_thrift import AlreadyExists, Mutation
from Hbase_thrift import IOError as HBaseError
from thriftpy2.thrift import TException

from mediastorm.errors import WHEN_DOWN, ServiceError

T = TypeVar("T")

_FAMILY = "d"
_COLUMN = b"d:v"
_IDLE_SECONDS = 30  # the Thrift server hangs up after 60
_PAGE_ROWS = 256

logging.getLogger("thriftpy2").addHandler(logging.NullHandler())


class HBaseStore:
    lease_seconds = 0.25

    def __init__(self, address: str, table: str, timeout: float) -> None:
        self._address, self._table, self._timeout = address, table, timeout
        self._local = threading.local()
        self._connections = weakref.WeakSet[happybase.Connection]()  # one closes when its thread ends

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        names = [key.encode() for key in keys]
        found = dict(self._call(lambda table: table.rows(names)))
        return [found[name][_COLUMN] if name in found else None for name in names]

    def put(self, rows: Sequence[tuple[str, bytes]]) -> None:
        def send(table: happybase.Table) -> None:
            with table.batch(transaction=True) as batch:
                for key, value in rows:
                    batch.put(key.encode(), {_COLUMN: value})

        self._call(send)

    def delete(self, keys: Sequence[str]) -> None:
        def send(table: happybase.Table) -> None:
            with table.batch(transaction=True) as batch:
                for key in keys:
                    batch.delete(key.encode(), [_FAMILY])

        self._call(send)

    def compare_and_set(self, key: str, expected: bytes | None, value: bytes) -> bool:
        change = Mutation(column=_COLUMN, value=value)
        return self._call(
            lambda table: table.connection.client.checkAndPut(table.name, key.encode(), _COLUMN, expected, change, {}),
            repeatable=False,
        )

    def keys(self, start: str, stop: str) -> Iterator[str]:
        return (key for key, _ in self._pages(start, stop, b"KeyOnlyFilter()"))

    def scan(self, start: str, stop: str) -> Iterator[tuple[str, bytes]]:
        return self._pages(start, stop, None)

    def erase(self) -> None:
        """HBase does this at its next flush and major compaction, and Thrift has no call that flushes."""

    def close(self) -> None:
        for connection in list(self._connections):
            self._hang_up(connection)

    def _pages(self, start: str, stop: str, filter: bytes | None) -> Iterator[tuple[str, bytes]]:
        # A scanner a page: one held open would expire while the caller works.
        def page(table: happybase.Table) -> list:
            return list(table.scan(start, stop, filter=filter, batch_size=_PAGE_ROWS, limit=_PAGE_ROWS))

        while True:
            rows = self._call(page)
            yield from ((key.decode(), cells[_COLUMN]) for key, cells in rows)
            if len(rows) < _PAGE_ROWS:
                return
            start = rows[-1][0].decode() + "\x01"

    def _call(self, work: Callable[[happybase.Table], T], repeatable: bool = True) -> T:
        started, connection = time.monotonic(), getattr(self._local, "connection", None)
        if connection in self._connections and started - self._local.used > _IDLE_SECONDS:
            self._hang_up(connection)
        reused = connection in self._connections
        try:
            if not reused:
                self._local.connection = None
                connection = self._local.connection = self._connect()
            result = work(self._local.connection.table(self._table))
        except (TException, OSError) as error:
            self._hang_up(connection)
            # A kept connection dies with a restart of the Thrift server, and says so at once.
            if reused and repeatable and time.monotonic() - started < 1:
                return self._call(work)
            raise ServiceError(self._explain(error, time.monotonic() - started)) from error
        self._local.used = time.monotonic()
        return result

    def _connect(self) -> happybase.Connection:
        host, port = self._address.rsplit(":", 1)
        connection = happybase.Connection(host, int(port), timeout=int(self._timeout * 1000))
        if self._table.encode() not in connection.tables():
            family = {"max_versions": 1, "block_cache_enabled": True, "bloom_filter_type": "ROW"}
            with contextlib.suppress(AlreadyExists):
                connection.create_table(self._table, {_FAMILY: family})
        self._connections.add(connection)
        return connection

    def _hang_up(self, connection: Any) -> None:
        if connection in self._connections:
            self._connections.discard(connection)
            with contextlib.suppress(TException, OSError):
                connection.close()

    def _explain(self, error: Exception, waited: float) -> str:
        if isinstance(error, HBaseError):
            message = error.message.decode(errors="replace") if isinstance(error.message, bytes) else error.message
            return f"HBase, behind {self._address}, failed: {str(message).splitlines()[0][:300]}; {WHEN_DOWN}"
        if waited >= self._timeout:
            return f"HBase, behind {self._address}, did not answer within {self._timeout:g} s; {WHEN_DOWN}"
        return f"HBase's Thrift server at {self._address} cannot be reached; {WHEN_DOWN}"
