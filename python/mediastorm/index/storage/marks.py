"""The pairs that a user marked as no copies. They are of files, by fingerprint, and so outlast ids and records."""

from collections.abc import Iterable, Sequence

from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.io.stores.base import prefixed

Pair = tuple[int, int]


def put_marks(stored: StoredCollection, marks: Iterable[tuple[Pair, bool]]) -> None:
    """One that is taken back keeps its row, since a deleted key must not be written again."""
    for pair, is_marked in marks:
        stored.store.put([(key := _key(stored, pair), rows.seal_json(key, is_marked))])


def are_marked(stored: StoredCollection, pairs: Sequence[Pair]) -> list[bool]:
    keys = [_key(stored, pair) for pair in pairs]
    values = stored.store.get(keys) if keys else []
    return [value is not None and rows.unseal_json(key, value) for key, value in zip(keys, values, strict=True)]


def read_marks(stored: StoredCollection) -> dict[Pair, bool]:
    marks = {}
    for key, value in stored.store.scan(*prefixed(rows.marks_prefix(stored.uid))):
        first, second = key.split("/")[-2:]
        marks[int(first, 16), int(second, 16)] = rows.unseal_json(key, value)
    return marks


def copy_marks(source: StoredCollection, target: StoredCollection) -> None:
    put_marks(target, read_marks(source).items())


def _key(stored: StoredCollection, pair: Pair) -> str:
    return f"{rows.marks_prefix(stored.uid)}{min(pair):016x}/{max(pair):016x}"
