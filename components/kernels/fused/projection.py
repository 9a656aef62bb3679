"""Norm, projection or convolution, activation and residual in one kernel. Sums are float32 until the final store."""

import triton
import triton.language as tl

from stepgraph.components.kernels.fused.ordering import release_next, wait_for_inputs

# A card converts int8 to float more slowly than it reads it. But a byte by itself is the float `byte * 2**-149`, which
# multiplies at full speed. So int8 is taken as `value + 128`, the tokens are lifted clear of underflow, and both are
# made good after the sum.
LIFT, UNLIFT = tl.constexpr(2.0**90), tl.constexpr(2.0**59)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
SPREAD_BYTES = tl.constexpr(
    "{ .reg .b32 t; xor.b32 t, $4, 0x80808080; "
    + " ".join(f"prmt.b32 ${byte}, t, 0, 0x444{byte};" for byte in range(4))
    + " }"
)


@triton.jit
def _per_output(vector, n, outputs, GATED: tl.constexpr):
    """Of a scale or a bias, if there is one: the values for `y` and for `up`."""
    own, up = 0.0, 0.0
    if vector is not None:
        own = tl.load(vector + n, n < outputs, other=0.0).to(tl.float32)
        if GATED:
            up = tl.load(vector + outputs + n, n < outputs, other=0.0).to(tl.float32)
    return own, up


@triton.jit
def _widened(tile):
    if tile.dtype != tl.int8:
        wide = tile.to(tl.float32)
    elif INTERPRETED:
        wide = (tile.to(tl.int32) + 128).to(tl.float32, bitcast=True)
    else:
        wide = tl.inline_asm_elementwise(SPREAD_BYTES, "=r,=r,=r,=r,r", [tile], tl.float32, is_pure=True, pack=4)
    return wide


@triton.jit
def _row_sums(products, inputs, INT8: tl.constexpr):
    if not INT8:
        sums = tl.sum(products, 2, keep_dims=True)
    elif products.shape[1] <= 4 and products.shape[2] > 256:  # a second sum across warps would cost more
        sums = tl.sum(products * UNLIFT - 128 * inputs, 2, keep_dims=True)
    else:
        sums = tl.sum(products, 2, keep_dims=True) * UNLIFT - 128 * tl.sum(inputs, 2, keep_dims=True)
    return sums


@triton.jit
def _finish(y, up, scales, biases, SCALED: tl.constexpr, BIASED: tl.constexpr, ACTIVATION: tl.constexpr):
    if SCALED:
        y, up = y * scales[0], up * scales[1]
    if BIASED:
        y, up = y + biases[0], up + biases[1]
    if ACTIVATION == "swiglu":
        y = y * tl.sigmoid(y) * up
    elif ACTIVATION == "silu":
        y = y * tl.sigmoid(y)
    elif ACTIVATION == "gelu":
        y = 0.5 * y * (1.0 + tl.erf(y * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        y = y * tl.sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))
    return y


@triton.jit(do_not_specialize=["early"])
def project_few(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride, early,
    ROWS: tl.constexpr, STEPS: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUPS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """For a few tokens. Each program takes whole rows of the weight into registers before it waits for `x`.

    Its warps form `GROUPS` with rows of their own. A group of one warp sums with no barrier.
    """
    TILES: tl.constexpr = (INPUTS + BLOCK_K - 1) // BLOCK_K
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    DEPTH: tl.constexpr = BLOCK_N // GROUPS
    group = tl.arange(0, GROUPS)[:, None, None]
    n = tl.program_id(0) * BLOCK_N + group * DEPTH + tl.arange(0, DEPTH)[None, :, None]
    k = tl.max_contiguous(tl.arange(0, BLOCK_K), min(8, BLOCK_K))  # so that int8 lies in the threads as `x` does
    k = tl.broadcast_to(k[None, None, :], (GROUPS, 1, BLOCK_K))
    release_next(early, PDL)
    tiles, up_tiles, gains = (), (), ()
    for i in tl.static_range(TILES):
        inside = k < INPUTS - i * BLOCK_K
        tile = weight + n * INPUTS + i * BLOCK_K + k
        tiles += (tl.load(tile, inside & (n < OUTPUTS), other=0),)
        if GATED:
            up_tiles += (tl.load(tile + OUTPUTS * INPUTS, inside & (n < OUTPUTS), other=0),)
        if gain is not None:
            gains += (tl.load(gain + i * BLOCK_K + k, inside, other=0.0),)
    scales, biases = _per_output(scale, n, OUTPUTS, GATED), _per_output(bias, n, OUTPUTS, GATED)
    wait_for_inputs(PDL)

    results = ()  # stored last: a store may alias `x`, so it would hold back the next token's loads
    for token in tl.static_range(ROWS * STEPS):
        source = x + token // STEPS * x_row_stride + token % STEPS * x_step_stride
        target = out + token // STEPS * out_row_stride + token % STEPS * out_step_stride + n
        if ACCUMULATE:
            residual = tl.load(target, n < OUTPUTS, other=0.0)
        products = tl.zeros((GROUPS, DEPTH, BLOCK_K), tl.float32)
        up_products = tl.zeros((GROUPS, DEPTH, BLOCK_K), tl.float32)
        squares = tl.zeros((GROUPS, 1, BLOCK_K), tl.float32)
        inputs = tl.zeros((GROUPS, 1, BLOCK_K), tl.float32)
        for i in tl.static_range(TILES):
            v = tl.load(source + i * BLOCK_K + k, k < INPUTS - i * BLOCK_K, other=0.0).to(tl.float32)
            if gain is not None:
                squares += v * v
                v *= gains[i].to(tl.float32)
            if scale is not None:
                inputs += v
                v *= LIFT
            products += _widened(tiles[i]) * v
            if GATED:
                up_products += _widened(up_tiles[i]) * v
        y = _row_sums(products, inputs, scale is not None)
        up = _row_sums(up_products, inputs, scale is not None) if GATED else y
        if gain is not None:
            factor = tl.rsqrt(tl.sum(squares, 2, keep_dims=True) / INPUTS + eps)
            y, up = y * factor, up * factor
        y = _finish(y, up, scales, biases, scale is not None, bias is not None, ACTIVATION)
        if ACCUMULATE:
            y += residual.to(tl.float32)
        results += (y,)
    for token in tl.static_range(ROWS * STEPS):
        target = out + token // STEPS * out_row_stride + token % STEPS * out_step_stride + n
        tl.store(target, results[token], n < OUTPUTS)


@triton.jit
def _weight_tile(tile, mask, gain, k, dtype: tl.constexpr, INPUTS: tl.constexpr):
    """With the norm's gain folded in, so that the tokens go to the tensor cores as they are."""
    w = tl.load(tile + k, mask & (k < INPUTS), other=0).to(dtype)
    if gain is not None:
        w *= tl.load(gain + k, k < INPUTS, other=0.0)
    return w


@triton.jit(do_not_specialize=["early", "tokens", "steps"])
def project_batch(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride, early,
    tokens, steps, outputs, INPUTS: tl.constexpr, ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr,
    PRECISION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    PARTS: tl.constexpr, HELD: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """For a batch of rows, on tensor cores. The outputs are too few to go round, so the warps part the inputs.

    If `HELD`, the weights are fetched before the wait; otherwise a loop streams them.
    """
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    TILE: tl.constexpr = PARTS * BLOCK_K
    TILES: tl.constexpr = (INPUTS + TILE - 1) // TILE
    dtype: tl.constexpr = x.dtype.element_ty
    release_next(early, PDL)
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
    scales, biases = _per_output(scale, n[None, :], outputs, GATED), _per_output(bias, n[None, :], outputs, GATED)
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
    total = _finish(total, up_total, scales, biases, scale is not None, bias is not None, ACTIVATION)
    if ACCUMULATE:
        total += residual.to(tl.float32)
    tl.store(target, total, mask)


@triton.jit(do_not_specialize=["early", "tokens", "steps", "taps", "dilation"])
def project_many(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride, early,
    tokens, steps, outputs, inputs, taps, dilation,
    ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """For blocks of tokens, on tensor cores. The norm's factor is applied after the product."""
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    release_next(early, PDL)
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
        y = tl.dot(v, tl.load(tile, mask, other=0).to(v.dtype), y, input_precision=PRECISION)
        if GATED:
            up_tile = tl.load(tile + outputs * taps * inputs, mask, other=0)
            up = tl.dot(v, up_tile.to(v.dtype), up, input_precision=PRECISION)

    if gain is not None:
        factor = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / inputs + eps)
        y, up = y * factor, up * factor
    scales, biases = _per_output(scale, n, outputs, GATED), _per_output(bias, n, outputs, GATED)
    y = _finish(y, up, scales, biases, scale is not None, bias is not None, ACTIVATION)
    target, mask = out + row * out_row_stride + step * out_step_stride + n, (m < tokens) & (n < outputs)
    if ACCUMULATE:
        y += tl.load(target, mask, other=0.0).to(tl.float32)
    tl.store(target, y, mask)
