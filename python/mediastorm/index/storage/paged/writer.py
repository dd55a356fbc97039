"""Write a paged segment, a few megabytes at a time."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mediastorm.index.dvc import primary_keys
from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.codebook import Codebook, is_lossless
from mediastorm.index.ivf.lists import InvertedLists
from mediastorm.index.ivf.simd import BLOCK_ROWS
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.keyed import Keyed
from mediastorm.index.storage.manifest import PagedInfo, new_segment_id
from mediastorm.index.storage.paged import layout
from mediastorm.records.arrays import from_numpy
from mediastorm.records.block import column, vector_rows
from mediastorm.records.hashing import slots_of, text_buffers

_STEP_BYTES = 2 * 2**20


def write_paged(
    stored: StoredCollection, keyed: Keyed, chosen: np.ndarray, codebook: Codebook, shard: str, sequence: int
) -> PagedInfo:
    """Store the `chosen` records, which are in the order of their hashes and have an id each."""
    records, out = keyed.records, _PageWriter(stored, new_segment_id(sequence))
    counts = column(records.table, "count")
    vectors, counts = vector_rows(counts, chosen), counts[chosen]
    list_ids = primary_keys(keyed.keys[vectors])
    directory = np.concatenate([[0], np.cumsum(np.bincount(list_ids, minlength=len(codebook.centroids)))])
    positions, ranked = np.empty(len(vectors), np.int32), np.empty(len(vectors), np.int64)
    kernels.take_places(list_ids, directory[:-1].copy(), positions)
    ranked[positions] = np.arange(len(vectors))

    hashes, constants = column(records.table, "hash")[chosen], {}
    out.numbers("directory", directory)
    out.numbers("fences", hashes[:: out.page // hashes.itemsize])
    for name in layout.NUMBERS:
        values = column(records.table, name)[chosen]
        if name != "hash" and (values == values[0]).all():
            constants[name] = int(values[0])
        else:
            out.numbers(name, values)
    if (counts != 1).any():
        out.numbers("firsts", np.concatenate([[0], np.cumsum(counts)]))
    out.numbers("positions", positions)
    out.numbers("owners", np.repeat(np.arange(len(chosen), dtype=np.uint32), counts)[ranked])
    for name, texts in zip(
        layout.TEXTS, (records.table["id"], records.table["tags"], records.attachments), strict=True
    ):
        if texts is not None:
            out.texts(name, texts.take(from_numpy(chosen)))

    order, step = vectors[ranked], max(1, _STEP_BYTES // stored.spec.code_dim // BLOCK_ROWS) * BLOCK_ROWS
    steps = [order[start : start + step] for start in range(0, len(order), step)]
    out.section("codes", (_blocks(codebook, records.vectors.take(some, axis=0)) for some in steps))
    for name, values in (
        ("vectors", None if is_lossless(stored.spec) else records.vectors),
        ("points", records.points),
    ):
        if values is not None:
            out.section(name, (values.take(some, axis=0) for some in steps))
    out.flush()

    deleted, times = (column(records.table, name)[chosen] for name in ("deleted", "time"))
    newest = chosen
    for name in ("version", "epoch", "time"):
        values = column(records.table, name)[newest]
        newest = newest[values == values.max()]
    return PagedInfo(
        id=out.id,
        shard=shard,
        slots=slots_of(hashes[[0, -1]]).tolist(),
        codebook=codebook.id,
        records=len(chosen),
        rows=len(order),
        size=out.stored_bytes,
        chunks=out.pages,
        page=out.page,
        sizes=out.sizes,
        constants=constants,
        has_many_vectors=bool((counts > 1).any()),
        newest=[int(column(records.table, name)[newest[0]]) for name in ("version", "epoch", "time")],
        times=_span(times[~deleted]),
        tombstone_times=_span(times[deleted]),
        tombstones=int(deleted.sum()),
        live=int((~deleted).sum()),
    )


def _span(times: np.ndarray) -> list[int]:
    return [int(times.min()), int(times.max())] if len(times) else []


def _blocks(codebook: Codebook, vectors: np.ndarray) -> np.ndarray:
    codes = codebook.encode(vectors)
    lists = InvertedLists.of(codes, np.zeros)
    lists.bias[: len(codes)] = codebook.biases(codes, lists.bias[: len(codes)])
    return np.concatenate([lists.blocks, lists.bias.view(np.uint32).reshape(-1, 1, BLOCK_ROWS)], axis=1)


class _PageWriter:
    def __init__(self, stored: StoredCollection, id: str) -> None:
        self._stored, self.id, self.page = stored, id, layout.PAGE_BYTES
        self.sizes: dict[str, int] = {}
        self.pages = self.stored_bytes = self._sent_bytes = 0
        self._waiting: list[tuple[str, bytes]] = []

    def numbers(self, name: str, values: np.ndarray) -> None:
        self.section(name, [values.astype(layout.SECTIONS[name], copy=False)])

    def texts(self, name: str, texts: pa.Array) -> None:
        content, ends = text_buffers(texts)
        if ends[-1]:
            self.numbers(f"{name} ends", ends)
            self.section(name, [content[: ends[-1]]])

    def section(self, name: str, pieces: Iterable[np.ndarray]) -> None:
        for page in self._cut(pieces):
            key = rows.chunk_key(self._stored.uid, self.id, self.pages)
            self._waiting.append((key, value := rows.seal(key, layout.packed(name, page))))
            self.sizes[name] = self.sizes.get(name, 0) + len(page)
            self.pages, self.stored_bytes = self.pages + 1, self.stored_bytes + len(value)
            if self.stored_bytes - self._sent_bytes >= _STEP_BYTES:
                self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._stored.store.put(self._waiting)
        self._waiting, self._sent_bytes = [], self.stored_bytes

    def _cut(self, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        rest = np.empty(0, np.uint8)
        for piece in pieces:
            rest = np.concatenate([rest, piece.ravel().view(np.uint8)])
            whole = len(rest) // self.page * self.page
            yield from rest[:whole].reshape(-1, self.page)
            rest = rest[whole:]
        yield from itertools.repeat(rest, bool(len(rest)))
