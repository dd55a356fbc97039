"""A paged segment's sections, and how a page of each is stored. docs/design.md describes them."""

import itertools

import numpy as np

from mediastorm.index.storage.blobs import ZSTD
from mediastorm.index.storage.manifest import PagedInfo
from mediastorm.records.stamps import STAMPED

PAGE_BYTES = 16 * 1024

TEXTS = ("id", "tags", "attachment")  # each is a section of bytes, and one of their ends
NUMBERS = {field.name: np.dtype(str(field.type)) for field in STAMPED if field.name not in (*TEXTS, "count")}
SECTIONS: dict[str, np.dtype] = {
    "directory": np.dtype("<u4"),  # list c is the rows from directory[c] up to directory[c + 1]
    "fences": np.dtype("<u8"),  # the first hash of each page of hashes
    **NUMBERS,
    "firsts": np.dtype("<u4"),  # where each record's positions begin, unless all have one vector
    "positions": np.dtype("<u4"),  # the row of each vector, record by record
    "owners": np.dtype("<u4"),  # the record of each row
    **{f"{name} ends": np.dtype("<i4") for name in TEXTS},
    **dict.fromkeys((*TEXTS, "codes", "vectors", "points"), np.dtype("u1")),
}
BY_RECORD = (*NUMBERS, "firsts", "id ends", "tags ends")  # those with a value for each record of a table

_UNPACKED = ("attachment", "codes", "vectors", "points")


def first_pages(info: PagedInfo) -> list[int]:
    """Of each section, in the order of `info.sizes`, and then the number of pages."""
    return [0, *itertools.accumulate(-(-size // info.page) for size in info.sizes.values())]


def packed(section: str, page: np.ndarray) -> memoryview | bytes:
    """Numbers compress better with their first bytes together, then their second, and so on."""
    if section in _UNPACKED:
        return page.data
    return ZSTD.compress(page.reshape(-1, SECTIONS[section].itemsize).T.tobytes(), asbytes=True)


def unpacked(section: str, stored: memoryview, size: int) -> memoryview | bytes:
    if section in _UNPACKED:
        return stored
    return np.frombuffer(ZSTD.decompress(stored, size), np.uint8).reshape(SECTIONS[section].itemsize, -1).T.tobytes()


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The numbers from each start up to its stop, one range after another."""
    counts = stops.astype(np.int64) - starts
    return np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
