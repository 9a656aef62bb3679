"""Norm, projection or convolution, activation and residual in one kernel. Sums are float32 until the final store."""

import triton
import triton.language as tl

from stepgraph.components.kernels.fused.ordering import wait_for_inputs


@triton.jit
def _finish(y, up, bias, n, outputs, ACTIVATION: tl.constexpr):
    if bias is not None:
        y += tl.load(bias + n, n < outputs, other=0.0).to(tl.float32)
        if ACTIVATION == "swiglu":
            up += tl.load(bias + outputs + n, n < outputs, other=0.0).to(tl.float32)
    if ACTIVATION == "swiglu":
        y = y * tl.sigmoid(y) * up
    elif ACTIVATION == "silu":
        y = y * tl.sigmoid(y)
    elif ACTIVATION == "gelu":
        y = 0.5 * y * (1.0 + tl.erf(y * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        y = y * tl.sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))
    return y


@triton.jit
def project_few(
    x, weight, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride,
    ROWS: tl.constexpr, STEPS: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """For a few tokens. Each program takes whole rows of the weight into registers before it waits for `x`."""
    TILES: tl.constexpr = (INPUTS + BLOCK_K - 1) // BLOCK_K
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]
    k = tl.arange(0, BLOCK_K)[None, :]
    tiles, up_tiles, gains = (), (), ()
    for i in tl.static_range(TILES):
        inside = k < INPUTS - i * BLOCK_K
        tile = weight + n * INPUTS + i * BLOCK_K + k
        tiles += (tl.load(tile, inside & (n < OUTPUTS), other=0.0),)
        if GATED:
            up_tiles += (tl.load(tile + OUTPUTS * INPUTS, inside & (n < OUTPUTS), other=0.0),)
        if gain is not None:
            gains += (tl.load(gain + i * BLOCK_K + k, inside, other=0.0),)
    wait_for_inputs(PDL, RELEASE_EARLY=ACTIVATION is not None or ACCUMULATE)

    results = ()  # stored last: a store may alias `x`, so it would hold back the next token's loads
    for token in tl.static_range(ROWS * STEPS):
        source = x + token // STEPS * x_row_stride + token % STEPS * x_step_stride
        target = out + token // STEPS * out_row_stride + token % STEPS * out_step_stride + n
        if ACCUMULATE:
            residual = tl.load(target, n < OUTPUTS, other=0.0)
        products = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
        up_products = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
        squares = tl.zeros((1, BLOCK_K), tl.float32)
        for i in tl.static_range(TILES):
            v = tl.load(source + i * BLOCK_K + k, k < INPUTS - i * BLOCK_K, other=0.0).to(tl.float32)
            if gain is not None:
                squares += v * v
                v *= gains[i].to(tl.float32)
            products += tiles[i].to(tl.float32) * v
            if GATED:
                up_products += up_tiles[i].to(tl.float32) * v
        y = tl.sum(products, 1, keep_dims=True)
        up = tl.sum(up_products, 1, keep_dims=True) if GATED else y
        if gain is not None:
            factor = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / INPUTS + eps)
            y, up = y * factor, up * factor
        y = _finish(y, up, bias, n, OUTPUTS, ACTIVATION)
        if ACCUMULATE:
            y += residual.to(tl.float32)
        results += (y,)
    for token in tl.static_range(ROWS * STEPS):
        target = out + token // STEPS * out_row_stride + token % STEPS * out_step_stride + n
        tl.store(target, results[token], n < OUTPUTS)


@triton.jit(do_not_specialize=["tokens", "steps", "taps", "dilation"])
def project_many(
    x, weight, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride,
    tokens, steps, outputs, inputs, taps, dilation,
    ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """For blocks of tokens, on tensor cores. The norm's factor is applied after the product."""
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    row, step = (m // steps).to(tl.int64), m % steps
    source = x + row * x_row_stride + step * x_step_stride
    columns = weight + n * (taps * inputs)
    tiles_per_tap = tl.cdiv(inputs, BLOCK_K)
    y = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    up = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    squares = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
    wait_for_inputs(PDL)

    for i in range(taps * tiles_per_tap):
        tap = i // tiles_per_tap
        k = i % tiles_per_tap * BLOCK_K + tl.arange(0, BLOCK_K)
        inside = k < inputs
        v = tl.load(source + tap * dilation * x_step_stride + k[None, :], (m < tokens) & inside[None, :], other=0.0)
        if gain is not None:
            squares += v.to(tl.float32) * v.to(tl.float32)
            v = (v * tl.load(gain + k, inside, other=0.0)[None, :]).to(v.dtype)
        tile, mask = columns + tap * inputs + k[:, None], inside[:, None] & (n < outputs)
        y = tl.dot(v, tl.load(tile, mask, other=0.0), y, input_precision=PRECISION)
        if ACTIVATION == "swiglu":
            up = tl.dot(v, tl.load(tile + outputs * taps * inputs, mask, other=0.0), up, input_precision=PRECISION)

    if gain is not None:
        factor = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / inputs + eps)
        y, up = y * factor, up * factor
    y = _finish(y, up, bias, n, outputs, ACTIVATION)
    target, mask = out + row * out_row_stride + step * out_step_stride + n, (m < tokens) & (n < outputs)
    if ACCUMULATE:
        y += tl.load(target, mask, other=0.0).to(tl.float32)
    tl.store(target, y, mask)
