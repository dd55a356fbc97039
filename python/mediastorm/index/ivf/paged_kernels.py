"""Compiled loops over the stored lists of paged segments, which are given by their addresses."""

import os
from typing import Any

import numpy as np
from numba import njit, types

from mediastorm.index.ivf.kernels import CACHED_BYTES, addresses_of, for_blocks, insert, keep, trailing_zeros
from mediastorm.index.ivf.simd import BLOCK_ROWS, score_block, word_at
from mediastorm.jit import kernel, reads, writes

# The columns of `segments`. Codes are read from FILE at OFFSET, unless that is -1 and they are scanned where they lie.
CODES, ALLOWED, OWNERS, FIRST_NAME, FILE, OFFSET = range(6)

_i8, _u16, _u32, _i32, _i64 = types.int8, types.uint16, types.uint32, types.int32, types.int64
_pread: Any = types.ExternalFunction("pread", _i64(_i32, _i64, _i64, _i64))
_fadvise: Any = types.ExternalFunction("posix_fadvise", _i32(_i32, _i64, _i64, _i32))
_WILL_NEED = os.POSIX_FADV_WILLNEED
_GAP_BYTES = 2**14  # cheaper to read than to ask around
_REQUEST_BYTES = 2**17  # Linux ignores the rest of a much longer one


@njit(inline="always")
def _lanes(block: int, first: int, stop: int) -> int:
    """A bit for each row of the block that is from `first` up to `stop`."""
    return (1 << min(stop - block * BLOCK_ROWS, BLOCK_ROWS)) - (1 << max(first - block * BLOCK_ROWS, 0))


@njit(inline="always")
def _edges(directory: Any, list_id: int) -> Any:
    return np.int64(directory[list_id]), np.int64(directory[list_id + 1])


@njit(inline="always")
def _has_allowed(allowed_at: int, first_block: int, last_block: int) -> bool:
    block = first_block
    while block < last_block and not word_at(allowed_at + 2 * block, 16):
        block += 1
    return block < last_block


@kernel(reads(_u16), reads(_u32), writes(_i64))
def count_allowed(allowed: Any, directory: Any, sizes: Any) -> None:
    """Add the allowed rows of each list."""
    for list_id in range(len(sizes)):
        first, stop = _edges(directory, list_id)
        for block in range(first // BLOCK_ROWS, -(-stop // BLOCK_ROWS)):
            bits = allowed[block] & _lanes(block, first, stop)
            bits -= bits >> 1 & 0x5555
            bits = (bits & 0x3333) + (bits >> 2 & 0x3333)
            sizes[list_id] += ((bits + (bits >> 4)) & 0x0F0F) * 0x0101 >> 8 & 0x1F


@kernel(reads(_i64, 2), reads(_u32, 2), reads(_i64), _i64)
def read_ahead(segments: Any, directories: Any, lists: Any, block_bytes: int) -> None:
    """Have the disk read all the pieces of these lists, which are in rising order, side by side."""
    for segment in range(len(segments)):
        file, start, end = np.int32(segments[segment, FILE]), 0, 0
        for index in range(len(lists) + 1):
            begin = until = 2**62
            if index < len(lists):
                first, stop = _edges(directories[:, segment], lists[index])
                first_block, last_block = first // BLOCK_ROWS, -(-stop // BLOCK_ROWS)
                if not _has_allowed(segments[segment, ALLOWED], first_block, last_block):
                    continue
                begin, until = first_block * block_bytes, last_block * block_bytes
            if begin > end + _GAP_BYTES:
                for at in range(start, end, _REQUEST_BYTES):
                    _fadvise(file, segments[segment, OFFSET] + at, min(_REQUEST_BYTES, end - at), np.int32(_WILL_NEED))
                start = begin
            end = until


@kernel(
    *(reads(_i64, 2), reads(_u32, 2), reads(_i64), reads(_i64), reads(_i64), reads(_i64), reads(_i8, 2)),
    *(writes(_i32, 2), writes(_i64, 2), writes(_i64, 2)),
)
def scan(
    segments: Any,
    directories: Any,
    lists: Any,
    begins: Any,
    ends: Any,
    visitors: Any,
    queries: Any,
    scores: Any,
    found: Any,
    owned: Any,
) -> None:
    """As `kernels.scan`. lists[i] is probed by visitors[begins[i]:ends[i]], and `directories` has a row for each list.

    A list may begin and end within a block. Only blocks with an allowed row are read.
    """
    width, worst = queries.shape[1], scores.shape[1] - 1
    code_bytes = width * BLOCK_ROWS
    block_bytes, cached = code_bytes + 4 * BLOCK_ROWS, max(1, CACHED_BYTES // code_bytes)
    latest = np.empty(4 * BLOCK_ROWS, np.int32)
    asked, latest_at = for_blocks(queries), np.int64(latest.ctypes.data)
    scores_at, found_at = np.int64(scores.ctypes.data), np.int64(found.ctypes.data)
    staged = np.empty(cached * block_bytes + 63, np.uint8)
    for index in range(len(lists)):
        end = ends[index]
        for segment in range(len(segments)):
            first, stop = _edges(directories[:, segment], lists[index])
            last_block, first_name = -(-stop // BLOCK_ROWS), segments[segment, FIRST_NAME]
            allowed_at, owners_at, file = segments[segment, ALLOWED], segments[segment, OWNERS], segments[segment, FILE]
            for first_block in range(first // BLOCK_ROWS, last_block if stop > first else 0, cached):
                codes_at, skipped = segments[segment, CODES], first_block * block_bytes
                if file >= 0 and _has_allowed(allowed_at, first_block, min(first_block + cached, last_block)):
                    staged_at = (np.int64(staged.ctypes.data) + 63) & -64
                    size = min(cached, last_block - first_block) * block_bytes
                    if _pread(np.int32(file), staged_at, size, segments[segment, OFFSET] + skipped) == size:
                        codes_at = staged_at - skipped
                visitor = begins[index]
                while visitor < end:
                    count, a = min(end - visitor, 4), visitors[visitor]
                    b, c, d = (
                        visitors[min(visitor + 1, end - 1)],
                        visitors[min(visitor + 2, end - 1)],
                        visitors[min(visitor + 3, end - 1)],
                    )
                    at, spread = addresses_of(asked, a, b, c, d), 0x0001000100010001 >> BLOCK_ROWS * (4 - max(count, 3))
                    for block in range(first_block, min(first_block + cached, last_block)):
                        allowed = word_at(allowed_at + 2 * block, 16) & _lanes(block, first, stop)
                        if not allowed:
                            continue
                        block_at = codes_at + block * block_bytes
                        if count > 2:
                            limits = (scores[a, worst], scores[b, worst], scores[c, worst], scores[d, worst])
                            better = score_block(block_at, width, block_at + code_bytes, at, limits, latest_at)
                        else:
                            better = score_block(
                                block_at, width, block_at + code_bytes, (at[0],), (scores[a, worst],), latest_at
                            )
                        better &= allowed * spread
                        while better:
                            bit = trailing_zeros(better)
                            better &= ~(1 << bit)
                            row, query = block * BLOCK_ROWS + bit % BLOCK_ROWS, visitors[visitor + bit // BLOCK_ROWS]
                            if len(owned):
                                owner = first_name + (word_at(owners_at + 4 * row, 32) if owners_at else row)
                                keep(scores, found, owned, query, latest[bit], first_name + row, owner)
                            else:
                                insert(scores_at, found_at, worst + 1, query, latest[bit], first_name + row)
                    visitor += count if count > 2 else 1
    staged[0] = 0  # or Numba may free it while only its address is in use
