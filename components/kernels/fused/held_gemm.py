"""A projection of a small batch, whose weights are all in shared memory before its inputs are ready."""

import triton
import triton.language as tl

from .ordering import keep_above, wait_for_inputs
from .projection_parts import finish, per_output, prefetch_weights


@triton.jit(do_not_specialize=["tokens", "steps"])
def held_gemm(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride,
    tokens, steps, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr,
    PRECISION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    PREFETCH: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """The weights are the product's left side, since Hopper's wide instructions need 64 rows but only 8 columns.

    It takes no norm, and its blocks must divide the weight. Each `BLOCK_K` inputs are a part, as in `gemm`.
    """
    tl.static_assert(gain is None and OUTPUTS % BLOCK_N == 0 and INPUTS % BLOCK_K == 0)
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    ROWS: tl.constexpr = 2 * BLOCK_N if GATED else BLOCK_N
    first, part, block = tl.program_id(0) * BLOCK_N, tl.program_id(1), tl.program_id(2)
    m, n = block * BLOCK_M + tl.arange(0, BLOCK_M)[None, :], first + tl.arange(0, BLOCK_N)[:, None]
    row, k = tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK_K)
    if GATED:  # a gate and its `up` are eight rows apart, which one thread holds
        row = row // 16 * 8 + row % 8 + row // 8 % 2 * OUTPUTS
    weight += part * BLOCK_K
    if PREFETCH:
        prefetch_weights(weight, block == 0, first, OUTPUTS, INPUTS, BLOCK_K, BLOCK_N, GATED, PDL)
    tile = tl.load(weight + (first + row) * INPUTS + k[None, :])
    scales = per_output(scale, n, n < OUTPUTS, OUTPUTS, GATED)
    biases = per_output(bias, n, (n < OUTPUTS) & (part == 0), OUTPUTS, GATED)
    source = x + (m // steps * x_row_stride + m % steps * x_step_stride) + part * BLOCK_K + k[:, None]
    target = out + part * tokens * OUTPUTS + (m // steps * out_row_stride + m % steps * out_step_stride) + n
    keep_above()
    wait_for_inputs(PDL)

    y = tl.dot(tile, tl.load(source, m < tokens, other=0.0), input_precision=PRECISION)
    up = y
    if GATED:
        pairs = tl.permute(tl.reshape(y, (ROWS // 16, 2, 8, BLOCK_M)), 0, 2, 3, 1)
        y, up = tl.split(tl.reshape(pairs, (BLOCK_N, BLOCK_M, 2)))
    y = finish(y, up, scales, biases, scale is not None, bias is not None, ACTIVATION)
    if ACCUMULATE:
        y += tl.load(target, m < tokens, other=0.0).to(tl.float32)
    tl.store(target, y, m < tokens)
