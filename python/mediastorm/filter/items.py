"""What travels along a chain: one photo, or a block of records, all of one stream."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson

from mediastorm.errors import InputError
from mediastorm.filter.model import Chain
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records, column
from mediastorm.records.messages import Message, Messages
from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.parsing.fields import check_version
from mediastorm.records.parsing.images import ImageMessage, encode_image_message, parse_image_message
from mediastorm.records.parsing.messages import parse_messages
from mediastorm.records.spec import Spec

_ROWS_A_BATCH = 2048
_SAME_AGE_MS = 100
_BYTES_A_BATCH = 4 * 2**20
_LARGEST_PHOTO = (MAX_MESSAGE_BYTES - 2**16) // 4 * 3  # It leaves in base64, with its tags.


@dataclass(frozen=True)
class Batch:
    source: str | np.ndarray  # its message or file, or the message of each record
    arrived: float
    stream: int
    content: ImageMessage | Records
    features: dict[object, np.ndarray] = field(default_factory=dict)  # of a photo, kept for the later stages
    sequences: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # rising as items are first read
    retried: bool = False  # it comes from the overflow

    @property
    def ids(self) -> list[str]:
        return self.content.table.column("id").to_pylist() if isinstance(self.content, Records) else [self.content.id]

    @property
    def sources(self) -> list[str]:
        if isinstance(self.content, Records):
            rows = column(self.content.table, "row").tolist()
            places = [self.source] * len(rows) if isinstance(self.source, str) else self.source.tolist()
            return [f"{place} row {row}" for place, row in zip(places, rows, strict=True)]
        return [str(self.source)]

    @property
    def deleted(self) -> np.ndarray:
        if isinstance(self.content, Records):
            return column(self.content.table, "deleted")
        return np.array([self.content.delete])

    def take(self, rows: np.ndarray) -> "Batch":
        """`rows` rise, and there is at least one."""
        if isinstance(self.content, Records) and len(rows) < len(self.content):
            source = self.source if isinstance(self.source, str) else self.source[rows]
            sequences = self.sequences[rows] if len(self.sequences) else self.sequences
            return dataclasses.replace(self, source=source, content=self.content.take(rows), sequences=sequences)
        return self

    def message(self, chain: Chain) -> bytes:
        """As `extract` or `index` reads it. A photo that is still a file is read now, which may raise InputError."""
        if isinstance(self.content, Records):
            return encode_message(self.content, chain.spec)
        if not self.content.path:
            return encode_image_message(self.content)
        image = _small_enough(read_image_file(Path(self.content.path)))
        return encode_image_message(dataclasses.replace(self.content, image=image, path=None))

    def messages(self, chain: Chain, limit: SizeLimit, to_retry: bool = False) -> Iterator[tuple[int, bytes | Refusal]]:
        """Cut to fit a topic, each with its number of items. An item that cannot be sent is refused alone."""

        def encode(rows: np.ndarray) -> bytes:
            header = orjson.dumps({"sequences": self.sequences[rows].tolist()}) + b"\n" if to_retry else b""
            return header + self.take(rows).message(chain)

        for rows, message in limit.cut(np.arange(len(self.deleted)), encode):
            if isinstance(message, InputError):
                lone = self.take(rows)
                yield 1, Refusal(lone.sources[0], str(message), lone.ids[0])
            else:
                yield len(rows), message


Read = tuple[list[Batch], list[Refusal]]


def photo_of(message: ImageMessage) -> bytes | Path:
    return Path(message.path) if message.path else message.image or b""


def mean_vectors(records: Records) -> np.ndarray:
    """One for each record, which must have some."""
    counts = column(records.table, "count").astype(np.int64)
    if len(records.vectors) == len(records):
        return records.vectors
    return (np.add.reduceat(records.vectors, np.cumsum(counts) - counts) / counts[:, None]).astype(np.float32)


def read_messages(chain: Chain, topic: str, messages: Messages, allowed: Callable[[str], Path]) -> Iterator[Read]:
    """No payload makes this raise. `allowed` raises InputError for a path that a message may not name."""
    place = functools.partial(messages.place, topic)
    if not chain.dim:
        photos = [_read_photo(chain, message, place(row), allowed) for row, message in enumerate(messages)]
        yield [batch for own, _ in photos for batch in own], [refusal for _, own in photos for refusal in own]
        return
    places = np.array([*map(place, range(len(messages)))], object)
    for records, owners, refusals in parse_messages([*messages.payloads], [*messages.keys], chain.spec, place):
        read: Read = [], [refusal for _, refusal in refusals]
        # A batch has one age, by which a stage may give it up.
        moments = np.flatnonzero(np.diff(messages.times[owners] // _SAME_AGE_MS)) + 1
        for rows in np.split(np.arange(len(records)), moments) if len(records) else ():
            some, arrived = records.take(rows) if len(moments) else records, messages.times[owners[rows[0]]] / 1000
            batches, strays = record_batches(chain, some, places[owners[rows]], float(arrived))
            read[0].extend(batches)
            read[1].extend(strays)
        yield read


def _read_photo(chain: Chain, message: Message, source: str, allowed: Callable[[str], Path]) -> Read:
    photo = None
    try:
        with blaming_the_message:
            photo = parse_image_message(message.payload, message.key)
            if not photo or photo.update is not None or (photo.delete and photo.path):
                raise InputError("it has no photo to judge it by")
            if photo.path is not None:
                photo = dataclasses.replace(photo, image=read_image_file(allowed(photo.path)), path=None)
            _small_enough(photo.image or b"")
            if photo.version is not None:
                photo = dataclasses.replace(photo, version=check_version(photo.version, Spec(1, versioned=True)))
            return [Batch(source, message.time / 1000, _stream(chain, photo.tags), photo)], []
    except InputError as error:
        return [], [Refusal(source, str(error), photo.id if photo else None)]


def record_batches(chain: Chain, records: Records, source: str | np.ndarray, arrived: float) -> Read:
    whole, streams = Batch(source, arrived, 0, records), np.zeros(len(records), int)
    empty = np.flatnonzero((column(records.table, "count") == 0) & ~whole.deleted)
    faults = dict.fromkeys(empty.tolist(), "it has no vectors to judge it by")
    if len(chain.options.streams) > 1:
        for row, tags in enumerate(records.table.column("tags").to_pylist()):
            try:
                streams[row] = 0 if row in faults else _stream(chain, tags)
            except InputError as error:
                faults[row] = str(error)
    streams[list(faults)] = -1
    size = max(1, min(_ROWS_A_BATCH, _BYTES_A_BATCH * len(records) // max(records.nbytes, 1)))
    batches = []
    for start in range(0, len(records), size):
        block = streams[start : start + size]
        for rows in _by_stream(block, whole.deleted[start : start + size]):
            batches.append(dataclasses.replace(whole.take(start + rows), stream=int(block[rows[0]])))
    ids, sources = (whole.ids, whole.sources) if faults else ([], [])
    return batches, [Refusal(sources[row], reason, ids[row]) for row, reason in sorted(faults.items())]


def _small_enough(image: bytes) -> bytes:
    if len(image) > _LARGEST_PHOTO:
        raise InputError(f"it has {len(image):,} bytes, and a filter takes {_LARGEST_PHOTO:,}; send a smaller copy")
    return image


def _by_stream(streams: np.ndarray, deleted: np.ndarray) -> list[np.ndarray]:
    """The rows of each stream. Where there are several, no row crosses a delete."""
    rows = np.flatnonzero(streams >= 0)
    parts = np.split(rows, np.flatnonzero(np.diff(deleted[rows])) + 1) if streams.max() > 0 else [rows]
    return [part[streams[part] == stream] for part in parts for stream in np.unique(streams[part])]


def _stream(chain: Chain, tags: str | None) -> int:
    """An item with no `stream` tag belongs to the first."""
    names = list(chain.options.streams)
    name = orjson.loads(tags).get("stream") if tags and len(names) > 1 else None
    if name is not None and str(name) not in names:
        raise InputError(f"its stream is {name!r:.80}; this filter has {', '.join(names)}")
    return 0 if name is None else names.index(str(name))
