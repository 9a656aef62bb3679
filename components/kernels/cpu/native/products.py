"""Projections and convolutions, for any number of tokens and every type of weight."""

from numba import types
from numpy import float32

from ..operations import MOST_BLOCK_OUTPUTS, MOST_BLOCK_TOKENS, TILE_OUTPUTS, Curve, Product, WeightType
from .curves import ZERO, apply_channel_curve, apply_curve
from .language import (
    address_of,
    bytes_at,
    compiled,
    compiled_once,
    float_with_bits,
    floats_at,
    inlined,
    longs_at,
    reader_of,
    shorts_at,
    token_of,
)
from .tiles import LANES, TILE_TOKENS, add_tiles
from .vectors import (
    add_values,
    clear_values,
    copy_values,
    multiply_values,
    scale_values,
)

# A token's inputs are taken in pieces of this size. A tile's pieces then stay in the first-level cache, and an int32
# lane gets at most 512 products, which can't overflow it.
PIECE_BYTES = 4096
VECTOR_BYTES = 4 * LANES
FETCHED_BYTES = 2048  # how far ahead of its reads a stream of weights is asked for

OPERANDS = types.Tuple([types.CPointer(types.int64), types.int64, types.int64])
FLOAT_POINTER = types.CPointer(types.float32)

read_product = reader_of(Product)


@inlined
def whole_tiles(rows):
    """Return a number of rows, rounded up to whole tiles."""
    return (rows + TILE_OUTPUTS - 1) // TILE_OUTPUTS * TILE_OUTPUTS


@inlined
def weight_at(weight_type, address, index):
    """Return one of the weights from an address on, as a float32."""
    if weight_type == WeightType.INT8:
        return float32(bytes_at(address)[index])
    if weight_type == WeightType.BFLOAT16:
        return float_with_bits(shorts_at(address)[index] << 16)
    return floats_at(address)[index]


@compiled
def _dot_of_rest(weight_type, weights, values, first, end):
    """Return the dot product of the inputs that fill no whole vector, given the two operands' addresses."""
    total = ZERO
    for index in range(first, end):
        value = float32(shorts_at(values)[index]) if weight_type == WeightType.INT8 else floats_at(values)[index]
        total += weight_at(weight_type, weights, index) * value
    return total


@compiled_once(types.void(types.int64, OPERANDS, OPERANDS, *[types.int64] * 3, FLOAT_POINTER, types.int64))
def add_dot_products(weight_type, rows, tokens, inputs, taps, ahead, sums, sums_stride):
    """Add each token's dot product with each row to `sums[token * sums_stride + row]`.

    `rows` and `tokens` are each a list of addresses, their number, and the bytes from one tap to the next. The rows
    fill whole tiles, and a tap has so many `inputs`.
    """
    row_list, row_count, weight_tap_bytes = rows
    token_list, token_count, input_tap_bytes = tokens
    lanes = 2 * LANES if weight_type == WeightType.INT8 else LANES
    weight_vector_bytes = VECTOR_BYTES if weight_type == WeightType.FLOAT32 else VECTOR_BYTES // 2
    vectors = inputs // lanes
    piece_vectors = PIECE_BYTES // VECTOR_BYTES
    piece_taps = max(piece_vectors // max(vectors, 1), 1)

    tap = 0
    while tap < taps:
        vector = 0
        while vector < vectors:
            row_offset = tap * weight_tap_bytes + vector * weight_vector_bytes
            token_offset = tap * input_tap_bytes + vector * VECTOR_BYTES
            span = (min(vectors - vector, piece_vectors), min(taps - tap, piece_taps), ahead)
            for token in range(0, token_count, TILE_TOKENS):
                tile_rows = (row_list, row_count, row_offset, weight_tap_bytes)
                tile_tokens = (token_list + token, min(token_count - token, TILE_TOKENS), token_offset, input_tap_bytes)
                add_tiles(weight_type, tile_rows, tile_tokens, span, sums + token * sums_stride, sums_stride)
            vector += piece_vectors
        tap += piece_taps

    if vectors * lanes < inputs:
        for token in range(token_count):
            for row in range(row_count):
                for tap in range(taps):
                    weights = row_list[row] + tap * weight_tap_bytes
                    values = token_list[token] + tap * input_tap_bytes
                    sums[token * sums_stride + row] += _dot_of_rest(
                        weight_type, weights, values, vectors * lanes, inputs
                    )


@compiled
def multiply(address, task, scratch):
    """Run one block of a product. With SwiGLU, its sums are those of the gates and then those of the values."""
    op = read_product(address)
    output_blocks = (op.outputs + op.block_outputs - 1) // op.block_outputs
    first_token = task // output_blocks * op.block_tokens
    first_output = task % output_blocks * op.block_outputs
    tokens = min(op.block_tokens, op.tokens - first_token)
    outputs = min(op.block_outputs, op.outputs - first_output)
    padded = whole_tiles(outputs)
    halves = 2 if op.activation == Curve.SWIGLU else 1
    rows = halves * padded

    row_list = longs_at(scratch)
    token_list = row_list + 2 * MOST_BLOCK_OUTPUTS
    values = floats_at(address_of(token_list + MOST_BLOCK_TOKENS))  # [rows]: one token's sums, in order
    sums = values + 2 * MOST_BLOCK_OUTPUTS  # [tokens, rows], tile by tile

    # A tile has one row from each quarter of the block. The block is then read as four unbroken streams, which a
    # processor fetches far better than four neighbouring rows side by side.
    tiles = rows // TILE_OUTPUTS
    for tile in range(tiles):
        for quarter in range(TILE_OUTPUTS):
            place = quarter * tiles + tile
            is_value = place >= padded
            output = first_output + min(place - is_value * padded, outputs - 1)  # the last fills up the padding
            row = is_value * op.outputs + output
            row_list[tile * TILE_OUTPUTS + quarter] = address_of(op.weight) + row * op.weight_row_bytes
    for token in range(tokens):
        row, step = divmod(first_token + token, op.out.steps)
        token_list[token] = address_of(op.x) + row * op.x_row_bytes + step * op.x_step_bytes
    clear_values(sums, tokens * rows)

    # Few tokens wait for memory, so each tile's rows are read to their ends. Many tokens share each piece of the block.
    are_few = tokens <= TILE_TOKENS
    rows_at_once = TILE_OUTPUTS if are_few else rows
    ahead = FETCHED_BYTES if are_few else op.weight_row_bytes
    weight_tap_bytes = op.inputs * _weight_size(op.weight_type)
    all_tokens = (token_list, tokens, op.dilation * op.x_step_bytes)
    row = 0
    while row < rows:
        some_rows = (row_list + row, rows_at_once, weight_tap_bytes)
        add_dot_products(op.weight_type, some_rows, all_tokens, op.inputs, op.taps, ahead, sums + row, rows)
        row += rows_at_once

    for token in range(tokens):
        _put_in_order(values, sums + token * rows, tiles)
        for half in range(halves):
            _scale_and_shift(op, values + half * padded, first_token + token, half * op.outputs + first_output, outputs)
        apply_curve(op.activation, values, outputs)
        if halves == 2:
            multiply_values(values, values + padded, outputs)
        _write_outputs(op, values, first_token + token, first_output, outputs)


@compiled
def _put_in_order(values, sums, tiles):
    for quarter in range(TILE_OUTPUTS):
        for tile in range(tiles):
            values[quarter * tiles + tile] = sums[tile * TILE_OUTPUTS + quarter]


@inlined
def _weight_size(weight_type):
    if weight_type == WeightType.INT8:
        return 1
    return 2 if weight_type == WeightType.BFLOAT16 else 4


@inlined
def _scale_and_shift(op, sums, token, first_row, count):
    if op.weight_type == WeightType.INT8:
        multiply_values(sums, op.scale + first_row, count)
        scale_values(sums, op.token_scales[token], count)
    if address_of(op.bias):
        add_values(sums, op.bias + first_row, count)


@inlined
def _write_outputs(op, values, token, first, count):
    if address_of(op.addend.values):
        add_values(values, token_of(op.addend, token) + first, count)
    if address_of(op.kept.values):
        copy_values(token_of(op.kept, token) + first, values, count)
    apply_channel_curve(op.then, values, first, count)
    copy_values(token_of(op.out, token) + first, values, count)
