"""Norm, projection or convolution, activation and residual in one kernel, on tensor cores. Sums are float32.

Neither lets the next kernel start before it has its inputs: large ones would only crowd the card.
"""

import triton
import triton.language as tl

from .ordering import wait_for_inputs
from .projection_parts import activate, finish, per_output, prefetch_weights


@triton.jit
def _weight_tile(tile, mask, gain, k, dtype: tl.constexpr, INPUTS: tl.constexpr):
    """With the norm's gain folded in, so that the tokens go to the tensor cores as they are."""
    w = tl.load(tile + k, mask & (k < INPUTS), other=0).to(dtype)
    if gain is not None:
        w *= tl.load(gain + k, k < INPUTS, other=0.0)
    return w


@triton.jit(do_not_specialize=["tokens", "steps"])
def split_k(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride,
    tokens, steps, outputs, INPUTS: tl.constexpr, ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr,
    PRECISION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    PARTS: tl.constexpr, HELD: tl.constexpr, PREFETCH: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """For a batch of rows, on tensor cores. The outputs are too few to go round, so the warps part the inputs.

    If `HELD`, the weights are fetched before the wait; otherwise a loop streams them.
    """
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    TILE: tl.constexpr = PARTS * BLOCK_K
    TILES: tl.constexpr = (INPUTS + TILE - 1) // TILE
    dtype: tl.constexpr = x.dtype.element_ty
    m = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)
    n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    part = tl.arange(0, PARTS)[:, None, None] * BLOCK_K
    along, down = part + tl.arange(0, BLOCK_K)[None, None, :], part + tl.arange(0, BLOCK_K)[None, :, None]
    source = x + (m // steps * x_row_stride + m % steps * x_step_stride)[None, :, None]
    columns, real, wanted = (
        weight + n[None, None, :] * INPUTS,
        (m < tokens)[None, :, None],
        (n < outputs)[None, None, :],
    )
    tiles, up_tiles = (), ()
    if HELD:
        for i in tl.static_range(TILES):
            tiles += (_weight_tile(columns, wanted, gain, i * TILE + down, dtype, INPUTS),)
            if GATED:
                up_tiles += (_weight_tile(columns + outputs * INPUTS, wanted, gain, i * TILE + down, dtype, INPUTS),)
    if PREFETCH:
        first = tl.program_id(0) * BLOCK_N
        prefetch_weights(weight, tl.program_id(1) == 0, first, outputs, INPUTS, INPUTS, BLOCK_N, GATED, PDL)
    scales = per_output(scale, n[None, :], n[None, :] < outputs, outputs, GATED)
    biases = per_output(bias, n[None, :], n[None, :] < outputs, outputs, GATED)
    wait_for_inputs(PDL)

    target = out + (m // steps * out_row_stride + m % steps * out_step_stride)[:, None] + n[None, :]
    mask = (m < tokens)[:, None] & (n < outputs)[None, :]
    if ACCUMULATE:
        residual = tl.load(target, mask, other=0.0)
    y = tl.zeros((PARTS, BLOCK_M, BLOCK_N), tl.float32)
    up = tl.zeros((PARTS, BLOCK_M, BLOCK_N), tl.float32)
    squares = tl.zeros((PARTS, BLOCK_M, BLOCK_M), tl.float32)  # on its diagonal
    if HELD:
        inputs = ()
        for i in tl.static_range(TILES):
            inputs += (tl.load(source + i * TILE + along, real & (along < INPUTS - i * TILE), other=0.0),)
        for i in tl.static_range(TILES):
            if gain is not None:
                squares = tl.dot(inputs[i], tl.trans(inputs[i], 0, 2, 1), squares, input_precision=PRECISION)
            y = tl.dot(inputs[i], tiles[i], y, input_precision=PRECISION)
            if GATED:
                up = tl.dot(inputs[i], up_tiles[i], up, input_precision=PRECISION)
    else:
        for start in range(0, INPUTS, TILE):
            v = tl.load(source + start + along, real & (start + along < INPUTS), other=0.0)
            if gain is not None:
                squares = tl.dot(v, tl.trans(v, 0, 2, 1), squares, input_precision=PRECISION)
                v *= tl.load(gain + start + along, start + along < INPUTS, other=0.0)
            w = _weight_tile(columns, wanted, None, start + down, dtype, INPUTS)
            y = tl.dot(v, w, y, input_precision=PRECISION)
            if GATED:
                w = _weight_tile(columns + outputs * INPUTS, wanted, None, start + down, dtype, INPUTS)
                up = tl.dot(v, w, up, input_precision=PRECISION)
    total = tl.sum(y, 0)
    up_total = tl.sum(up, 0) if GATED else total
    if gain is not None:
        own = tl.where((m[:, None] == m[None, :])[None, :, :], squares, 0.0)
        factor = tl.rsqrt(tl.sum(tl.sum(own, 2), 0) / INPUTS + eps)[:, None]
        total, up_total = total * factor, up_total * factor
    total = finish(total, up_total, scales, biases, scale is not None, bias is not None, ACTIVATION)
    if ACCUMULATE:
        total += residual.to(tl.float32)
    tl.store(target, total, mask)


@triton.jit(do_not_specialize=["tokens", "steps", "taps", "dilation"])
def gemm(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride,
    tokens, steps, outputs, inputs, taps, dilation, activated, activated_row_stride, frequency, amplitude, channels,
    ELU: tl.constexpr, KEEP: tl.constexpr, ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PREFETCH: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """For blocks of tokens, on tensor cores. The norm's factor is applied after the product.

    `activated` gets the result after the next convolution's activation, and then `out` is written only to `KEEP` it.
    The grid's second axis parts the taps' inputs evenly, and then `out` has each part's rows in turn.
    """
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    COLUMNS: tl.constexpr = 2 * BLOCK_N if GATED else BLOCK_N
    # Neighbouring programs share a tile of the larger operand, so that it comes from memory once.
    program, blocks_m, blocks_n = tl.program_id(0), tl.cdiv(tokens, BLOCK_M), tl.cdiv(outputs, BLOCK_N)
    block_m = tl.where(tokens > outputs, program // blocks_n, program % blocks_m)
    block_n = tl.where(tokens > outputs, program % blocks_n, program // blocks_m)
    m = block_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    n = block_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    row, step, k = (m // steps).to(tl.int64), m % steps, tl.arange(0, BLOCK_K)
    own = n
    if GATED:  # a gate and its `up` are neighbours, which one thread holds
        pair = tl.arange(0, COLUMNS)[None, :]
        own = block_n * BLOCK_N + pair // 2
        columns = weight + (own + pair % 2 * outputs) * (taps * inputs) + k[:, None]
    else:
        columns = weight + n * (taps * inputs) + k[:, None]
    source = x + row * x_row_stride + step * x_step_stride + k[None, :]
    part, of_a_tap = tl.program_id(1), tl.cdiv(inputs, BLOCK_K)
    tiles = taps * of_a_tap // tl.num_programs(1)
    tap, first = part * tiles // of_a_tap, part * tiles % of_a_tap * BLOCK_K
    if PREFETCH:
        stride, length = taps * inputs, taps * inputs // tl.num_programs(1)
        prefetch_weights(weight + first, block_m == 0, block_n * BLOCK_N, outputs, stride, length, BLOCK_N, GATED, PDL)
    y = tl.zeros((BLOCK_M, COLUMNS), tl.float32)
    squares = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
    wait_for_inputs(PDL)

    for _ in range(tiles):
        first = tl.multiple_of(first, BLOCK_K)
        inside = first + k < inputs
        v = tl.load(source + (tap * dilation * x_step_stride + first), (m < tokens) & inside[None, :], other=0.0)
        if gain is not None:
            squares += v.to(tl.float32) * v.to(tl.float32)
            v = (v * tl.load(gain + first + k, inside, other=0.0)[None, :]).to(v.dtype)
        w = tl.load(columns + (tap * inputs + first), inside[:, None] & (own < outputs), other=0)
        y = tl.dot(v, w.to(v.dtype), y, input_precision=PRECISION)
        is_last = first + BLOCK_K >= inputs
        tap, first = tap + is_last.to(tl.int32), tl.where(is_last, 0, first + BLOCK_K)

    if gain is not None:
        y *= tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / inputs + eps)
    up = y
    if GATED:
        y, up = tl.split(tl.reshape(y, (BLOCK_M, BLOCK_N, 2)))
    scales = per_output(scale, n, n < outputs, outputs, GATED)
    biases = per_output(bias, n, (n < outputs) & (part == 0), outputs, GATED)
    y = finish(y, up, scales, biases, scale is not None, bias is not None, ACTIVATION)
    out += part * tokens * outputs
    target, mask = out + row * out_row_stride + step * out_step_stride + n, (m < tokens) & (n < outputs)
    if ACCUMULATE:
        y += tl.load(target, mask, other=0.0).to(tl.float32)
    if KEEP:
        tl.store(target, y, mask)
    if activated is not None:
        y = activate(y, frequency, amplitude, n % channels, n < outputs, ELU, activated.dtype.element_ty)
        tl.store(activated + row * activated_row_stride + step * outputs + n, y, mask)
