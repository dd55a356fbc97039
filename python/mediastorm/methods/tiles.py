"""The innermost step of every scan: 16 rows of 8-bit codes against one or four queries.

A tile holds 16 rows as [dimension // 4][row][dimension % 4], so one 64-byte load and one multiply-add advance all 16
and nothing is summed across lanes. Numba cannot find that instruction by itself, so this is written in LLVM's terms.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE_ROWS = 16
DIMENSION_MULTIPLE = 16  # one turn of the loop takes four loads of four dimensions

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_LANES = ir.VectorType(_I32, TILE_ROWS)


def _pick(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Any) -> ir.Value:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _load(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _spread(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    single = builder.insert_element(ir.Constant(_LANES, None), value, _I32(0))
    return _pick(builder, single, single, [0] * TILE_ROWS)


def _multiply_add(builder: ir.IRBuilder, features: set[str], total: Any, codes: Any, query: Any) -> ir.Value:
    """For each lane: total + the dot product of its four unsigned codes and four signed query bytes."""
    if "+avx512vnni" in features:
        signature = ir.FunctionType(_LANES, [_LANES] * 3)
        step = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx512.vpdpbusd.512")
        return builder.call(step, [total, codes, query])
    # Even and odd bytes as 16-bit pairs: the shape that LLVM turns into pmaddwd, or smlal on Arm.
    words, wide = ir.VectorType(_I16, 32), ir.VectorType(_I32, 32)
    eight, low_byte = ir.Constant(words, [8] * 32), ir.Constant(words, [255] * 32)
    codes, query = builder.bitcast(codes, words), builder.bitcast(query, words)
    even = builder.and_(codes, low_byte), builder.ashr(builder.shl(query, eight), eight)
    odd = builder.lshr(codes, eight), builder.ashr(query, eight)
    for left, right in (even, odd):
        products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        halves = [_pick(builder, products, products, range(start, 32, 2)) for start in (0, 1)]
        total = builder.add(total, builder.add(*halves))
    return total


def _score_tile(_typing: Any, tile: Any, width: Any, bias: Any, queries: Any, limits: Any, scores: Any) -> Any:
    """Write bias - 2 * (row . query) as 16 int32 a query, and return a bit for each score below its query's limit.

    `tile`, `bias`, `scores` and the tuple `queries` are addresses; `width` is the padded number of dimensions.
    """
    count = len(queries)

    def generate(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> ir.Value:
        tile, width, bias, queries, limits, scores = arguments
        features = set(context.codegen().magic_tuple()[2].split(","))
        chains = 4 if count == 1 else 2  # independent sums hide the multiply's latency
        zero = ir.Constant(_LANES, None)
        totals = [[cgutils.alloca_once_value(builder, zero) for _ in range(chains)] for _ in range(count)]
        with cgutils.for_range_slice(builder, _I64(0), width, _I64(DIMENSION_MULTIPLE)) as (start, _):
            for step in range(4):
                dimension = builder.add(start, _I64(4 * step))
                codes = _load(builder, builder.add(tile, builder.mul(dimension, _I64(TILE_ROWS))), _LANES)
                for number, sums in enumerate(totals):
                    four = _load(builder, builder.add(builder.extract_value(queries, number), dimension), _I32)
                    total = sums[step % chains]
                    added = _multiply_add(builder, features, builder.load(total), codes, _spread(builder, four))
                    builder.store(added, total)
        found = _I64(0)
        for number, sums in enumerate(totals):
            score = _load(builder, bias, _LANES)
            dot = builder.load(sums[0])
            for total in sums[1:]:
                dot = builder.add(dot, builder.load(total))
            score = builder.sub(score, builder.add(dot, dot))
            place = builder.add(scores, _I64(4 * TILE_ROWS * number))
            builder.store(score, builder.inttoptr(place, _LANES.as_pointer()), align=1)
            below = builder.icmp_signed("<", score, _spread(builder, builder.extract_value(limits, number)))
            bits = builder.zext(builder.bitcast(below, _I16), _I64)
            found = builder.or_(found, builder.shl(bits, _I64(TILE_ROWS * number)))
        return found

    address = types.int64
    tuples = types.UniTuple(address, count), types.UniTuple(types.int32, count)
    return types.int64(address, types.int64, address, *tuples, address), generate


score_tile: Any = intrinsic(_score_tile)
