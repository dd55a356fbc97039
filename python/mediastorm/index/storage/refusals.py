"""Refused records, kept in the store under the stamp of their message, so that a replay adds nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import orjson
from crc32c import crc32c

from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.io.stores.base import prefixed
from mediastorm.records.answers import Refusal

REFUSAL_SECONDS = 30 * 24 * 3600

_REFUSALS_A_ROW = 500
_ROWS_A_READ = 256
_ERASED = "refused; `purge` erased the reason"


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


def lost_offsets(place: tuple[str, int], epoch: int, partition: int, lost: range) -> Refused:
    """`place` is the topic and the partition behind the stamp's `partition`."""
    topic, number = place
    reason = (
        "lost: Kafka expired these offsets before they were read; "
        "send again any messages that they held, and raise retention.ms"
    )
    refusal = Refusal(f"{topic} partition {number} offsets {lost[0]} to {lost[-1]}", reason)
    return Refused(_loss_place(epoch, partition, lost[-1]), [refusal])


def file_place(epoch: int, write: str, block: int) -> str:
    return f"{epoch:08x}/write/{write}/{block:010}"


def put_refusals(stored: StoredCollection, messages: Iterable[Refused]) -> None:
    values = []
    for message in messages:
        for start in range(0, len(message.refusals), _REFUSALS_A_ROW):
            some = message.refusals[start : start + _REFUSALS_A_ROW]
            key = f"{rows.refusals_prefix(stored.uid)}{message.place}/{start:010}"
            if "/topic/" in key:  # after Kafka lost its tail, another message can have the same offset
                key += f"/{crc32c(orjson.dumps(some)):08x}"
            values.append(_row(key, stored.clock(), some))
    for start in range(0, len(values), 256):
        stored.store.put(values[start : start + 256])


def read_refusals(stored: StoredCollection, first: str = "", last: str = "") -> Iterator[Refusal]:
    """All of them, or those from one place to another."""
    prefix = rows.refusals_prefix(stored.uid)
    for key, value in stored.store.scan(prefix + first, prefixed(prefix + last)[1]):
        yield from _parsed(key, value)[1]


def read_rows(stored: StoredCollection, keys: Sequence[str]) -> Iterator[tuple[str, float | None, list[Refusal]]]:
    """Each that is still there, with when it was written."""
    for some in (keys[start : start + _ROWS_A_READ] for start in range(0, len(keys), _ROWS_A_READ)):
        found = zip(some, stored.store.get(some), strict=True)
        yield from ((key, *_parsed(key, value)) for key, value in found if value)


def expire_refusals(stored: StoredCollection) -> None:
    now = stored.clock()
    for key, written, refusals in _about_records(stored):
        if written is None:
            stored.store.put([_row(key, now, refusals)])
        elif now - written >= REFUSAL_SECONDS:
            stored.store.delete([key])


def erase_reasons(stored: StoredCollection) -> None:
    """A reason can quote its record. The place and the id stay, by which a waiting `add` counts."""
    for key, written, refusals in _about_records(stored):
        if any(refusal.reason != _ERASED for refusal in refusals):
            stored.store.put([_row(key, written, [replace(refusal, reason=_ERASED) for refusal in refusals])])


def refusals_between(stored: StoredCollection, epoch: int, partition: int, first: int, last: int) -> Iterator[Refusal]:
    return read_refusals(stored, message_place(epoch, partition, first), message_place(epoch, partition, last))


def losses_between(stored: StoredCollection, epoch: int, partition: int, first: int, last: int) -> Iterator[Refusal]:
    """The stretches of lost offsets that reach into these."""
    for refusal in read_refusals(stored, _loss_place(epoch, partition, first), _loss_place(epoch, partition, 2**63)):
        if int(refusal.source.split()[-3]) <= last:
            yield refusal


def _about_records(stored: StoredCollection) -> Iterator[tuple[str, float | None, list[Refusal]]]:
    """All rows but those on lost offsets, which hold nobody's data."""
    found = stored.store.scan(*prefixed(rows.refusals_prefix(stored.uid)))
    return ((key, *_parsed(key, value)) for key, value in found if "/lost/" not in key and "/truncated/" not in key)


def _row(key: str, written: float | None, refusals: list[Refusal]) -> tuple[str, bytes]:
    return key, rows.seal_json(key, {"time": written, "refusals": refusals})


def _parsed(key: str, value: bytes) -> tuple[float | None, list[Refusal]]:
    row = rows.unseal_json(key, value)
    written, refusals = (None, row) if isinstance(row, list) else (row["time"], row["refusals"])  # older rows: no time
    return written, [Refusal(**refusal) for refusal in refusals]


def _loss_place(epoch: int, partition: int, last: int) -> str:
    return message_place(epoch, partition, last).replace("/topic/", "/lost/")
