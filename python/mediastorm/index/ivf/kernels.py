"""Compiled loops over 8-bit codes."""

from typing import Any

import numpy as np
from numba import carray, njit, types
from numba.cpython.unsafe import numbers

from mediastorm.index.ivf.simd import (
    BLOCK_ROWS,
    SHIFTED,
    lanes_below,
    pointer,
    score_block,
    shift_in,
    takes_bytes,
    word_at,
)
from mediastorm.jit import kernel, reads, writes

# With 4,096 dimensions a real score stays within +-2**29, so these never meet one.
NO_SCORE = 2**29
HIDDEN_BIAS = 2**30
FAVOURED_BIAS = -(2**30)

CACHED_BYTES = 128 * 1024  # blocks that stay in the cache while every query visits them

_SHORT_BEST = 64  # quicker to shift to its front than to guess wrongly where to stop

trailing_zeros: Any = numbers.trailing_zeros


_u8, _i8, _u32, _i32, _i64 = types.uint8, types.int8, types.uint32, types.int32, types.int64


@kernel(reads(_u8, 2), reads(_i64), reads(_i32), writes(_u32, 3), writes(_i32))
def fill_blocks(codes: Any, rows: Any, places: Any, blocks: Any, norms: Any) -> None:
    """Put codes[rows[i]] at places[i], with its squared distance from the middle code. Codes are padded already."""
    for index in range(len(rows)):
        code, place = codes[rows[index]], places[index]
        words, block = code.view(np.uint32), blocks[place // BLOCK_ROWS]
        for word in range(len(words)):
            block[word, place % BLOCK_ROWS] = words[word]
        norm = np.int32(0)
        for dimension in range(len(code)):
            value = np.int32(np.int32(code[dimension]) - np.int32(128))
            norm = np.int32(norm + np.int32(value * value))
        norms[place] = norm


@njit(inline="always")
def addresses_of(rows: Any, a: int, b: int, c: int, d: int) -> Any:
    first, size = np.int64(rows.ctypes.data), rows.shape[1]
    return first + a * size, first + b * size, first + c * size, first + d * size


@njit(inline="always")
def for_blocks(queries: Any) -> Any:
    """The bytes of each query, as `score_block` takes them."""
    if takes_bytes():
        return queries.copy()
    narrow, wide = queries.reshape(-1), np.empty(queries.size, np.int16)
    for start in range(0, len(wide), 4):
        wide[start], wide[start + 1] = narrow[start], narrow[start + 2]
        wide[start + 2], wide[start + 3] = narrow[start + 1], narrow[start + 3]
    return wide.view(np.int8).reshape(len(queries), 2 * queries.shape[1])


@njit(inline="always")
def insert(scores_at: Any, found_at: Any, size: int, query: int, score: int, name: int) -> None:
    """As `keep` with no owners, by addresses. Counting references to arrays would cost more than the work."""
    scores_at, found_at, last = scores_at + 4 * query * size, found_at + 8 * query * size, size - 1
    while last >= SHIFTED:
        last -= SHIFTED
        shift_in(scores_at + 4 * last + 4, found_at + 8 * last + 8, score, name)
        if size > _SHORT_BEST and np.int32(word_at(scores_at + 4 * last, 32)) <= score:
            return
    scores, found = carray(pointer(scores_at), size, np.int32), carray(pointer(found_at), size, np.int64)
    if score < scores[last]:
        while last > 0 and scores[last - 1] > score:
            scores[last], found[last] = scores[last - 1], found[last - 1]
            last -= 1
        scores[last], found[last] = score, name


@njit(inline="always")
def keep(scores: Any, found: Any, owned: Any, query: int, score: int, name: int, owner: int) -> None:
    """Insert into the query's sorted best. A record with many vectors keeps only its nearest."""
    last = scores.shape[1] - 1
    if owner >= 0:
        for held in range(last + 1):
            if owned[query, held] == owner:
                last = held
                break
    if score < scores[query, last]:
        while last > 0 and scores[query, last - 1] > score:
            scores[query, last], found[query, last] = scores[query, last - 1], found[query, last - 1]
            if owner >= 0:
                owned[query, last] = owned[query, last - 1]
            last -= 1
        scores[query, last], found[query, last] = score, name
        if owner >= 0:
            owned[query, last] = owner


@kernel(
    *(reads(_u32, 3), reads(_i32), reads(_i64), reads(_i64), reads(_i64)),
    *(reads(_i8, 2), reads(_i64, 2)),
    *(writes(_i32, 2), writes(_i64, 2), writes(_i64, 2)),
)
def scan(
    blocks: Any,
    bias: Any,
    names: Any,
    owners: Any,
    starts: Any,
    queries: Any,
    probes: Any,
    scores: Any,
    found: Any,
    owned: Any,
) -> None:
    """Improve each query's best `scores` and their `found` names with the lists that it probes.

    List c is blocks[starts[c]:starts[c + 1]]. The work goes list by list, so a batch reads each list from memory once.
    A probe of -1 is none. `owners` is empty unless records have many vectors.
    """
    ends = np.zeros(len(starts), np.int64)
    for query in range(len(probes)):
        for list_id in probes[query]:
            ends[list_id + 1] += list_id >= 0
    for list_id in range(1, len(ends)):
        ends[list_id] += ends[list_id - 1]
    visitors = np.empty(probes.size, np.int64)
    for query in range(len(probes)):
        for list_id in probes[query]:
            if list_id >= 0:
                visitors[ends[list_id]] = query
                ends[list_id] += 1

    width, worst = queries.shape[1], scores.shape[1] - 1
    block_bytes = width * BLOCK_ROWS
    cached = max(1, CACHED_BYTES // block_bytes)
    latest = np.empty(4 * BLOCK_ROWS, np.int32)
    blocks_at, bias_at = np.int64(blocks.ctypes.data), np.int64(bias.ctypes.data)
    asked, latest_at = for_blocks(queries), np.int64(latest.ctypes.data)
    scores_at, found_at = np.int64(scores.ctypes.data), np.int64(found.ctypes.data)
    for list_id in range(len(starts) - 1):
        begin, end = ends[list_id - 1] if list_id else 0, ends[list_id]
        if begin == end:
            continue
        for first_block in range(starts[list_id], starts[list_id + 1], cached):
            visitor = begin
            while visitor < end:
                four = visitor + 4 <= end
                a = visitors[visitor]
                b, c, d = (visitors[visitor + 1], visitors[visitor + 2], visitors[visitor + 3]) if four else (a, a, a)
                at = addresses_of(asked, a, b, c, d)
                for block in range(first_block, min(first_block + cached, starts[list_id + 1])):
                    block_at, block_bias_at = blocks_at + block * block_bytes, bias_at + block * BLOCK_ROWS * 4
                    if four:
                        limits = (scores[a, worst], scores[b, worst], scores[c, worst], scores[d, worst])
                        better = score_block(block_at, width, block_bias_at, at, limits, latest_at)
                    else:
                        better = score_block(block_at, width, block_bias_at, (at[0],), (scores[a, worst],), latest_at)
                    while better:
                        bit = trailing_zeros(better)
                        better &= ~(1 << bit)
                        place = block * BLOCK_ROWS + bit % BLOCK_ROWS
                        query = visitors[visitor + bit // BLOCK_ROWS]
                        if len(owners):
                            keep(scores, found, owned, query, latest[bit], names[place], owners[place])
                        else:
                            insert(scores_at, found_at, worst + 1, query, latest[bit], names[place])
                visitor += 4 if four else 1


@njit(inline="always")
def _threshold(scores: Any, wanted: int) -> Any:
    """The score that so many are below, with the help of some ties, and how many ties. No score needs a branch."""
    least = np.int32(NO_SCORE)
    for place in range(len(scores)):
        least = min(least, scores[place])
    low, high, below = np.int64(least), np.int64(NO_SCORE), np.int64(0)
    while high - low > 1 and below < wanted:
        middle, count = np.int32((low + high) // 2), np.int32(0)
        for place in range(len(scores)):
            count = np.int32(count + np.int32(scores[place] < middle))
        if count <= wanted:
            low, below = np.int64(middle), np.int64(count)
        else:
            high = np.int64(middle)
    return np.int32(low), wanted - below


@njit(inline="always")
def _lowest(scores: Any, chosen: Any, leading: int, spare: Any) -> None:
    """Fill `chosen` with the places of the lowest scores, the `leading` lowest first. Of ties, the earlier is lower."""
    low, ties = _threshold(scores, len(chosen))
    taken, places, own = 0, spare[0], spare[1]
    for first in range(0, len(scores), BLOCK_ROWS):
        bits = lanes_below(np.int64(scores.ctypes.data) + 4 * first, np.int32(low + (ties > 0)))
        while bits:
            place = first + trailing_zeros(bits)
            bits &= bits - 1
            if scores[place] < low or ties:
                ties -= scores[place] == low
                places[taken], own[taken] = place, scores[place]
                taken += 1
    low, ties = _threshold(own, leading)
    front, back = 0, leading
    for index in range(len(chosen)):
        leads = own[index] < low or (ties > 0 and own[index] == low)
        chosen[front if leads else back] = places[index]
        front, back, ties = front + leads, back + 1 - leads, ties - (leads and own[index] == low)


@kernel(reads(_u32, 3), reads(_i32), reads(_i8, 2), _i64, writes(_i64, 2))
def nearest_unordered(blocks: Any, bias: Any, queries: Any, leading: int, found: Any) -> None:
    """Each query's best places, as `_lowest` orders them. For many places, where a sorted best costs too much."""
    width, last, asked = queries.shape[1], len(queries) - 1, for_blocks(queries)
    latest, scores = np.empty((4, BLOCK_ROWS), np.int32), np.empty((4, len(bias)), np.int32)
    blocks_at, bias_at, latest_at = (
        np.int64(blocks.ctypes.data),
        np.int64(bias.ctypes.data),
        np.int64(latest.ctypes.data),
    )
    unused, spare = np.int32(0), np.empty((2, found.shape[1]), np.int32)
    for first in range(0, len(queries), 4):
        count = min(4, len(queries) - first)
        at = addresses_of(asked, first, min(first + 1, last), min(first + 2, last), min(first + 3, last))
        for place in range(0, len(bias), BLOCK_ROWS):
            block_at, block_bias_at = blocks_at + place * width, bias_at + place * 4
            if count > 1:
                score_block(block_at, width, block_bias_at, at, (unused, unused, unused, unused), latest_at)
            else:
                score_block(block_at, width, block_bias_at, (at[0],), (unused,), latest_at)
            for query in range(count):
                for row in range(BLOCK_ROWS):
                    scores[query, np.uint64(place + row)] = latest[query, row]
        for query in range(count):
            _lowest(scores[query], found[first + query], leading, spare)


@kernel(reads(_i32, 2), reads(_i32), _i64, reads(_i64, 2), reads(_i64), types.float64, writes(types.boolean))
def want_more(scores: Any, before: Any, watched: int, list_ids: Any, sizes: Any, enough: float, more: Any) -> None:
    """Which queries have room left, have met too few rows, or have their `watched` best all below `before`."""
    for query in range(len(scores)):
        rows = 0
        for list_id in list_ids[query]:
            rows += sizes[list_id]
        has_changed = watched > 0 and scores[query, watched - 1] < before[query]
        more[query] = scores[query, -1] == NO_SCORE or rows < enough or has_changed


@kernel(reads(types.float64, 2), reads(_i64), reads(_i64), writes(types.float64, 2), writes(_i64, 2), writes(_i64, 2))
def keep_top_k(latest: Any, names: Any, owners: Any, scores: Any, found: Any, owned: Any) -> None:
    """Improve each query's best with a (queries, rows) matrix of scores."""
    for query in range(len(latest)):
        for row in range(len(names)):
            if latest[query, row] < scores[query, -1]:
                keep(scores, found, owned, query, latest[query, row], names[row], owners[row] if len(owned) else -1)


@kernel(reads(_u8, 2), reads(_i64), writes(_i64, 2))
def add_to_lists(codes: Any, list_ids: Any, sums: Any) -> None:
    for row in range(len(codes)):
        total, code = sums[list_ids[row]], codes[row]
        for dimension in range(len(code)):
            total[dimension] += code[dimension]


@kernel(reads(_i64), writes(_i64), writes(_i32))
def take_places(list_ids: Any, free: Any, places: Any) -> None:
    """Give each row the next free place of its list."""
    for row in range(len(list_ids)):
        places[row] = free[list_ids[row]]
        free[list_ids[row]] += 1
