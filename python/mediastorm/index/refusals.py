"""Refused records, kept in the store under the stamp of their message, so that a replay adds nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mediastorm.adapters.stores.base import prefixed
from mediastorm.index import rows
from mediastorm.index.stored import StoredCollection
from mediastorm.methods.records import Refusal

LOST = "lost:"  # starts the reason for input that Kafka expired before it was indexed

_REFUSALS_A_ROW = 500


@dataclass(frozen=True)
class Refused:
    """The refusals of one message."""

    place: str
    refusals: list[Refusal]

    @classmethod
    def from_json(cls, values: dict) -> "Refused":
        return cls(values["place"], [Refusal(**refusal) for refusal in values["refusals"]])


def message_place(epoch: int, partition: int, offset: int) -> str:
    return f"{epoch:08x}/topic/{partition:05}/{offset:019}"


def file_place(epoch: int, write: str, block: int) -> str:
    return f"{epoch:08x}/write/{write}/{block:010}"


def put_refusals(stored: StoredCollection, messages: Iterable[Refused]) -> None:
    values = []
    for message in messages:
        for start in range(0, len(message.refusals), _REFUSALS_A_ROW):
            key = f"{rows.refusals_prefix(stored.uid)}{message.place}/{start:010}"
            values.append((key, rows.seal_json(key, message.refusals[start : start + _REFUSALS_A_ROW])))
    for start in range(0, len(values), 256):
        stored.store.put(values[start : start + 256])


def read_refusals(stored: StoredCollection, first: str = "", last: str = "") -> Iterator[Refusal]:
    """All of them, or those from one place to another."""
    prefix = rows.refusals_prefix(stored.uid)
    for key, value in stored.store.scan(prefix + first, prefixed(prefix + last)[1]):
        yield from (Refusal(**refusal) for refusal in rows.unseal_json(key, value))
