from collections.abc import Iterator, Sequence
from typing import Protocol


class Store(Protocol):
    """Any thread may call. A call that raises ServiceError may have taken effect, wholly or in part."""

    # For how long a searcher may go on answering from a manifest that it has read. Whoever says that a write is
    # searchable waits this long after its commit, so no search that begins later can miss it.
    lease_seconds: float

    def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, rows: Sequence[tuple[str, bytes]]) -> None: ...

    def delete(self, keys: Sequence[str]) -> None:
        """A deleted key must not be written again: in HBase the delete can hide the new value."""

    def compare_and_set(self, key: str, expected: bytes | None, value: bytes) -> bool: ...

    def keys(self, start: str, stop: str) -> Iterator[str]:
        """The keys from `start` up to but not including `stop`, in order."""

    def scan(self, start: str, stop: str) -> Iterator[tuple[str, bytes]]: ...

    def erase(self) -> None:
        """Remove the bytes of deleted and replaced values from the store's files, where a client can."""

    def close(self) -> None: ...


def prefixed(prefix: str) -> tuple[str, str]:
    """The range of keys that start with `prefix`. Keys are printable ASCII."""
    return prefix, prefix + "\x7f"
