"""The innermost step of every scan: 16 rows of 8-bit codes against one or four queries.

A block holds 16 rows as [dimension // 4][row][dimension % 4], so one 64-byte load and one multiply-add advance all 16
and nothing is summed across lanes. Numba cannot find that instruction by itself, so this is written in LLVM's terms.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_ROWS = 16
DIMENSION_MULTIPLE = 16  # a turn of the loop takes up to four loads of four dimensions

SHIFTED = 8  # places of a sorted best that one step of an insertion moves

_PREFETCH_BYTES = 2048

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_LANES = ir.VectorType(_I32, BLOCK_ROWS)


def _pick(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Any) -> ir.Value:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _load(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """The processor's own prefetcher stops at each page. Any address is safe to ask for."""
    kind = _I8.as_pointer()
    hint = builder.module.declare_intrinsic(
        "llvm.prefetch", [kind], ir.FunctionType(ir.VoidType(), [kind, *[_I32] * 3])
    )
    builder.call(hint, [builder.inttoptr(address, kind), _I32(0), _I32(3), _I32(1)])  # read, keep, data


def _spread(builder: ir.IRBuilder, value: ir.Value, lanes: int = BLOCK_ROWS) -> ir.Value:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, _I32(0))
    return _pick(builder, single, single, [0] * lanes)


def _multiplies_bytes(context: Any) -> bool:
    return "+avx512vnni" in context.codegen().magic_tuple()[2].split(",")


def _add_byte_products(builder: ir.IRBuilder, total: Any, codes: Any, query: Any, dimension: Any) -> ir.Value:
    """For each lane: total + the dot product of its four unsigned codes and the query's four signed bytes."""
    signature = ir.FunctionType(_LANES, [_LANES] * 3)
    step = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx512.vpdpbusd.512")
    return builder.call(step, [total, codes, _spread(builder, _load(builder, builder.add(query, dimension), _I32))])


def _add_word_products(builder: ir.IRBuilder, total: Any, codes: Any, query: Any, dimension: Any) -> ir.Value:
    """The same with even and odd bytes as 16-bit pairs: the shape that LLVM turns into pmaddwd, or smlal on Arm."""
    words, wide = ir.VectorType(_I16, 32), ir.VectorType(_I32, 32)
    codes, pairs = builder.bitcast(codes, words), builder.add(query, builder.add(dimension, dimension))
    even, odd = builder.and_(codes, ir.Constant(words, [255] * 32)), builder.lshr(codes, ir.Constant(words, [8] * 32))
    for left, offset in ((even, 0), (odd, 4)):
        right = builder.bitcast(_spread(builder, _load(builder, builder.add(pairs, _I64(offset)), _I32)), words)
        products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        halves = [_pick(builder, products, products, range(start, 32, 2)) for start in (0, 1)]
        total = builder.add(total, builder.add(*halves))
    return total


def _takes_bytes(_typing: Any) -> Any:
    """Whether `score_block` takes a query as int8. Else as int16, each four dimensions in the order 0, 2, 1, 3."""
    return types.boolean(), lambda context, *_: context.get_constant(types.boolean, _multiplies_bytes(context))


def _score_block(_typing: Any, block: Any, width: Any, bias: Any, queries: Any, limits: Any, scores: Any) -> Any:
    """Write bias - 2 * (row . query) as 16 int32 a query, and return a bit for each score below its query's limit.

    `block`, `bias`, `scores` and the tuple `queries` are addresses; `width` is the padded number of dimensions.
    """
    count = len(queries)

    def generate(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> ir.Value:
        block, width, bias, queries, limits, scores = arguments
        # Independent sums hide the fused multiply's latency. With 16 narrow registers, longer turns only spill.
        add_products, chains, steps = _add_word_products, 1, 4 if count == 1 else 1
        if _multiplies_bytes(context):
            add_products, chains, steps = _add_byte_products, 4 if count == 1 else 2, 4
        zero = ir.Constant(_LANES, None)
        totals = [[cgutils.alloca_once_value(builder, zero) for _ in range(chains)] for _ in range(count)]
        with cgutils.for_range_slice(builder, _I64(0), width, _I64(4 * steps)) as (start, _):
            for step in range(steps):
                dimension = builder.add(start, _I64(4 * step))
                address = builder.add(block, builder.mul(dimension, _I64(BLOCK_ROWS)))
                codes = _load(builder, address, _LANES)
                _prefetch(builder, builder.add(address, _I64(_PREFETCH_BYTES)))
                for number, sums in enumerate(totals):
                    total, query = sums[step % chains], builder.extract_value(queries, number)
                    builder.store(add_products(builder, builder.load(total), codes, query, dimension), total)
        found = _I64(0)
        for number, sums in enumerate(totals):
            score = _load(builder, bias, _LANES)
            dot = builder.load(sums[0])
            for total in sums[1:]:
                dot = builder.add(dot, builder.load(total))
            score = builder.sub(score, builder.add(dot, dot))
            place = builder.add(scores, _I64(4 * BLOCK_ROWS * number))
            builder.store(score, builder.inttoptr(place, _LANES.as_pointer()), align=1)
            below = builder.icmp_signed("<", score, _spread(builder, builder.extract_value(limits, number)))
            bits = builder.zext(builder.bitcast(below, _I16), _I64)
            found = builder.or_(found, builder.shl(bits, _I64(BLOCK_ROWS * number)))
        return found

    address = types.int64
    tuples = types.UniTuple(address, count), types.UniTuple(types.int32, count)
    return types.int64(address, types.int64, address, *tuples, address), generate


def _word_at(_typing: Any, address: Any, bits: Any) -> Any:
    """The unsigned number of so many `bits`, a literal, at an address."""
    if not isinstance(bits, types.IntegerLiteral):
        return None

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> ir.Value:
        return builder.zext(_load(builder, arguments[0], ir.IntType(bits.literal_value)), _I64)

    return types.int64(types.int64, bits), generate


def _shift_in(_typing: Any, scores: Any, names: Any, score: Any, name: Any) -> Any:
    """At these addresses, move up the SHIFTED sorted scores that exceed `score`, and put it in the gap if that is here.

    The place before them is read too.
    """

    def generate(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> ir.Value:
        exceeds: list[ir.Value] = []
        for address, value in zip(arguments[:2], arguments[2:], strict=True):
            kind, new = ir.VectorType(value.type, SHIFTED), _spread(builder, value, SHIFTED)
            before = builder.sub(address, _I64(value.type.width // 8))
            own, previous = _load(builder, address, kind), _load(builder, before, kind)
            exceeds = exceeds or [builder.icmp_signed(">", one, new) for one in (own, previous)]
            moved = builder.select(exceeds[1], previous, builder.select(exceeds[0], new, own))
            builder.store(moved, builder.inttoptr(address, kind.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int32, types.int64), generate


def _lanes_below(_typing: Any, address: Any, limit: Any) -> Any:
    """A bit for each of the 16 int32 at an address that is below the limit."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> ir.Value:
        below = builder.icmp_signed("<", _load(builder, arguments[0], _LANES), _spread(builder, arguments[1]))
        return builder.zext(builder.bitcast(below, _I16), _I64)

    return types.int64(types.int64, types.int32), generate


def _pointer(_typing: Any, address: Any) -> Any:
    return types.voidptr(types.int64), lambda _, builder, __, values: builder.inttoptr(values[0], _I8.as_pointer())


def _ask_for(_typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Any) -> ir.Value:
        _prefetch(builder, arguments[0])
        return context.get_dummy_value()

    return types.void(types.int64), generate


shift_in: Any = intrinsic(_shift_in)
lanes_below: Any = intrinsic(_lanes_below)
pointer: Any = intrinsic(_pointer)
prefetch: Any = intrinsic(_ask_for)
word_at: Any = intrinsic(_word_at)
score_block: Any = intrinsic(_score_block)
takes_bytes: Any = intrinsic(_takes_bytes)
