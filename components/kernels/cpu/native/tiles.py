"""The two inner loops that must keep their sums in vector registers, written as LLVM's instructions.

Both read their operands through lists of addresses. So a matrix's edge, a paged cache and a strided input need no
code of their own, and nothing is repacked. Each sum is added up in one order, whatever else is in its tile.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..operations import TILE_OUTPUTS, WeightType
from .language import PROCESSOR, WORD, call_llvm

LANES = PROCESSOR.lanes
TILE_TOKENS = PROCESSOR.tile_tokens
MIXED_VECTORS = 4
MIXED_WIDTH = MIXED_VECTORS * LANES  # the channels that `add_weighted_rows` takes at once

BYTE = ir.IntType(8)
SHORT = ir.IntType(16)
INTEGER = ir.IntType(32)
FLOAT = ir.FloatType()
FLOATS = ir.VectorType(FLOAT, LANES)
INTEGERS = ir.VectorType(INTEGER, LANES)

# Each multiplies int16 pairs and adds the two products. With VNNI, LLVM joins it to the addition that follows.
PAIR_PRODUCTS = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd"}


def _load(builder, pointer, offset, kind):
    """Load a value from `offset` bytes after a pointer to bytes. It need not be aligned."""
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer()), align=1)


def _listed(builder, addresses, index, offset):
    """Return a pointer to `offset` bytes after one of a list's addresses."""
    address = builder.load(builder.gep(addresses, [index]))
    return builder.gep(builder.inttoptr(address, BYTE.as_pointer()), [offset])


def _pick(builder, first, second, lanes):
    return builder.shuffle_vector(first, second, ir.VectorType(INTEGER, len(lanes))(list(lanes)))


def _multiply_add(builder, first, second, total):
    return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, first, second, total)


def _add_to_memory(builder, pointer, vector):
    target = builder.bitcast(pointer, vector.type.as_pointer())
    builder.store(builder.fadd(builder.load(target, align=4), vector), target, align=4)


class _Float32Steps:
    """One step of a dot product takes a vector of weights and a vector of inputs."""

    weight_bytes = 4 * LANES
    inputs = FLOATS
    sums = FLOATS

    def load_weights(self, builder, pointer, offset):
        return _load(builder, pointer, offset, FLOATS)

    def multiply_add(self, builder, weights, inputs, total):
        return _multiply_add(builder, weights, inputs, total)

    def as_floats(self, builder, total):
        return total


class _BFloat16Steps(_Float32Steps):
    """A bfloat16 is the upper half of a float32, so these give the very bits that widened weights would."""

    weight_bytes = 2 * LANES

    def load_weights(self, builder, pointer, offset):
        halves = builder.zext(_load(builder, pointer, offset, ir.VectorType(SHORT, LANES)), INTEGERS)
        return builder.bitcast(builder.shl(halves, INTEGERS([16] * LANES)), FLOATS)


class _Int8Steps:
    """Int8 weights meet int16 inputs, two to each int32 sum."""

    weight_bytes = 2 * LANES
    inputs = ir.VectorType(SHORT, 2 * LANES)
    sums = INTEGERS

    def load_weights(self, builder, pointer, offset):
        return builder.sext(_load(builder, pointer, offset, ir.VectorType(BYTE, 2 * LANES)), self.inputs)

    def multiply_add(self, builder, weights, inputs, total):
        if LANES in PAIR_PRODUCTS:
            return builder.add(total, call_llvm(builder, PAIR_PRODUCTS[LANES], INTEGERS, weights, inputs))
        for half in (range(LANES), range(LANES, 2 * LANES)):  # on Arm, each is one widening multiply-add
            factors = [builder.sext(_pick(builder, vector, vector, half), INTEGERS) for vector in (weights, inputs)]
            total = builder.add(total, builder.mul(*factors))
        return total

    def as_floats(self, builder, total):
        return builder.sitofp(total, FLOATS)


STEPS = {WeightType.FLOAT32: _Float32Steps(), WeightType.BFLOAT16: _BFloat16Steps(), WeightType.INT8: _Int8Steps()}


def _totals_of_four(builder, vectors):
    """Return one vector of the four totals. The shuffles stay inside groups of four lanes, where they are cheap."""

    def fold(first, second, low, high):
        groups = range(0, LANES, 4)
        picks = [[group + lane for group in groups for lane in pattern] for pattern in (low, high)]
        return builder.fadd(*(_pick(builder, first, second, lanes) for lanes in picks))

    pairs = [fold(*vectors[n : n + 2], (0, LANES, 1, LANES + 1), (2, LANES + 2, 3, LANES + 3)) for n in (0, 2)]
    totals = fold(*pairs, (0, 1, LANES, LANES + 1), (2, 3, LANES + 2, LANES + 3))
    while totals.type.count > 4:
        half = totals.type.count // 2
        totals = builder.fadd(*(_pick(builder, totals, totals, range(first, first + half)) for first in (0, half)))
    return totals


def _prefetch(builder, pointer):
    """The constants ask for a read, into the first-level cache, of data."""
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INTEGER(0), INTEGER(3), INTEGER(1))


def _emit_tile(builder, steps, weights, inputs, vectors, taps, weight_tap_bytes, input_tap_bytes, ahead):
    """Emit the loops over one tile, and return a vector of its four totals for each token."""
    sums = [[cgutils.alloca_once_value(builder, steps.sums(None)) for _ in weights] for _ in inputs]
    with cgutils.for_range(builder, taps) as tap, cgutils.for_range(builder, vectors) as vector:

        def offset_of(tap_bytes, vector_bytes):
            return builder.add(builder.mul(tap.index, tap_bytes), builder.mul(vector.index, WORD(vector_bytes)))

        weight_offset = offset_of(weight_tap_bytes, steps.weight_bytes)
        input_offset = offset_of(input_tap_bytes, 4 * LANES)
        loaded = [steps.load_weights(builder, row, weight_offset) for row in weights]
        for row in weights:
            _prefetch(builder, builder.gep(row, [builder.add(weight_offset, ahead)]))
        for token, own_sums in zip(inputs, sums, strict=True):
            values = _load(builder, token, input_offset, steps.inputs)
            for row, total in zip(loaded, own_sums, strict=True):
                builder.store(steps.multiply_add(builder, row, values, builder.load(total)), total)
    return [_totals_of_four(builder, [steps.as_floats(builder, builder.load(total)) for total in own]) for own in sums]


@intrinsic
def add_tiles(typing_context, weight_type, rows, tokens, span, sums, sums_stride):
    """Add the dot product of each token with each row to `sums[token * sums_stride + row]`.

    `rows` and `tokens` are each a list of addresses, their number, an offset into them, and the bytes from one tap to
    the next. The rows are a multiple of `TILE_OUTPUTS`, and the tokens at most `TILE_TOKENS`. `span` is the vectors in
    a tap, the taps, and how many bytes ahead of its reads a row is fetched from memory.
    """

    def generate(context, builder, signature, arguments):
        weight_type, rows, tokens, span, sums, sums_stride = arguments
        row_list, row_count, row_offset, weight_tap_bytes = cgutils.unpack_tuple(builder, rows)
        token_list, token_count, token_offset, input_tap_bytes = cgutils.unpack_tuple(builder, tokens)
        vectors, taps, ahead = cgutils.unpack_tuple(builder, span)

        def emit_tiles(steps, count):
            inputs = [_listed(builder, token_list, WORD(n), token_offset) for n in range(count)]
            with cgutils.for_range_slice(builder, WORD(0), row_count, WORD(TILE_OUTPUTS)) as (first, _):
                indices = [builder.add(first, WORD(n)) for n in range(TILE_OUTPUTS)]
                weights = [_listed(builder, row_list, index, row_offset) for index in indices]
                tile = _emit_tile(
                    builder, steps, weights, inputs, vectors, taps, weight_tap_bytes, input_tap_bytes, ahead
                )
                for token, totals in enumerate(tile):
                    place = builder.add(builder.mul(sums_stride, WORD(token)), first)
                    _add_to_memory(builder, builder.gep(sums, [place]), totals)

        done = builder.append_basic_block("done")
        variant = builder.switch(builder.add(builder.mul(token_count, WORD(len(STEPS))), weight_type), done)
        for kind, steps in STEPS.items():
            for count in range(1, TILE_TOKENS + 1):
                builder.position_at_end(builder.append_basic_block(f"{kind.name}.{count}"))
                variant.add_case(WORD(count * len(STEPS) + kind), builder.block)
                emit_tiles(steps, count)
                builder.branch(done)
        builder.position_at_end(done)

    listed = types.Tuple([types.CPointer(types.int64), types.int64, types.int64, types.int64])
    return types.void(types.int64, listed, listed, types.UniTuple(types.int64, 3), sums, types.int64), generate


@intrinsic
def add_weighted_rows(typing_context, out, rows, offset, weights, count):
    """Add `MIXED_WIDTH` floats from `offset` bytes into each of the listed rows to `out`, times that row's weight."""

    def generate(context, builder, signature, arguments):
        out, rows, offset, weights, count = arguments
        sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(MIXED_VECTORS)]
        with cgutils.for_range(builder, count) as loop:
            row = _listed(builder, rows, loop.index, offset)
            weight = builder.insert_element(FLOATS(None), builder.load(builder.gep(weights, [loop.index])), INTEGER(0))
            weight = _pick(builder, weight, weight, [0] * LANES)
            for number, total in enumerate(sums):
                values = _load(builder, row, WORD(4 * LANES * number), FLOATS)
                builder.store(_multiply_add(builder, weight, values, builder.load(total)), total)
        for number, total in enumerate(sums):
            _add_to_memory(builder, builder.gep(out, [WORD(LANES * number)]), builder.load(total))

    return types.void(out, rows, types.int64, weights, types.int64), generate
