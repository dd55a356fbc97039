"""The stable hash of an id, which picks its shard and orders a segment's id section.

It is part of the stored format.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import types

from mediastorm.jit import kernel, reads, writes

HASH_NAME = "fnv1a64-splitmix64"
SLOTS = 2**16  # a shard is a range of the hash's top 16 bits


@kernel(reads(types.uint8), reads(types.int32), writes(types.uint64))
def _hash(text: Any, offsets: Any, hashes: Any) -> None:
    for row in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for place in range(offsets[row], offsets[row + 1]):
            value = (value ^ np.uint64(text[place])) * np.uint64(0x100000001B3)
        value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[row] = value ^ (value >> np.uint64(31))


def text_buffers(texts: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """(bytes, offsets) without a copy: text i is bytes[offsets[i]:offsets[i + 1]]."""
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int32)
    _, offsets, text = texts.buffers()
    return np.frombuffer(text or b"", np.uint8), np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)


def hash_ids(ids: pa.StringArray) -> np.ndarray:
    hashes = np.empty(len(ids), np.uint64)
    _hash(*text_buffers(ids), hashes)
    return hashes


def slots_of(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(48)).astype(np.int64)


def shards_of(hashes: np.ndarray, shards: int) -> np.ndarray:
    return slots_of(hashes) * shards // SLOTS


def shard_slots(shard: int, shards: int) -> range:
    return range(-(-shard * SLOTS // shards), -(-(shard + 1) * SLOTS // shards))
