"""Norm, projection, activation and residual in one kernel, for a few tokens and with no tensor cores.

Every tensor is `[groups, lanes]`, one element a thread, so Triton has no layouts to convert between.
"""

import triton
import triton.language as tl

from .lane_products import dot, fixed_point_dot, floats_of, fold, load_words, to_fixed_point
from .ordering import keep_above, release_next, wait_for_inputs
from .projection_parts import finish, per_output


@triton.jit
def _load_row(starts, wanted, INPUTS: tl.constexpr, BLOCK_K: tl.constexpr, VALUES: tl.constexpr):
    words = ()
    for start in tl.static_range(0, INPUTS, BLOCK_K):
        words += load_words(starts + start, wanted, INPUTS - start, BLOCK_K // VALUES, VALUES)
    return words


@triton.jit
def _add_two(a, b, other_a, other_b):
    return a + other_a, b + other_b


@triton.jit
def _add_three(a, b, c, other_a, other_b, other_c):
    return a + other_a, b + other_b, c + other_c


@triton.jit
def _totals(sums, squares, lane, DEPTH: tl.constexpr):
    """Over the lanes: output `lane % DEPTH`, then its `up` if `sums` goes on to those, then the `squares`, if any."""
    GROUPS: tl.constexpr = sums[0].shape[0]
    RUNS: tl.constexpr = sums[0].shape[1] // DEPTH
    parts, totals = (tl.reshape(fold(sums[:DEPTH], lane), (GROUPS, RUNS, DEPTH)),), ()
    if len(sums) > DEPTH:
        parts += (tl.reshape(fold(sums[DEPTH:], lane), (GROUPS, RUNS, DEPTH)),)
    if squares is not None:
        in_run = tl.sum(tl.reshape(squares, (GROUPS, RUNS, DEPTH)), 2, keep_dims=True)
        parts += (tl.broadcast_to(in_run, (GROUPS, RUNS, DEPTH)),)
    if len(parts) == 1:
        parts = (tl.sum(parts[0], 1, keep_dims=True),)
    elif len(parts) == 2:  # in one reduction they share its barriers
        parts = tl.reduce(parts, 1, _add_two, keep_dims=True)
    else:
        parts = tl.reduce(parts, 1, _add_three, keep_dims=True)
    for i in tl.static_range(len(parts)):
        totals += (tl.reshape(tl.broadcast_to(parts[i], (GROUPS, RUNS, DEPTH)), sums[0].shape),)
    return totals


@triton.jit(do_not_specialize=["early"])
def gemv(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride, early,
    ROWS: tl.constexpr, STEPS: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr, ACCUMULATE: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUPS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Each program takes whole rows of the weight into registers before it waits for `x`.

    Its warps form `GROUPS` with `DEPTH` outputs each. A group of one warp sums with no barrier.
    """
    GATED: tl.constexpr = ACTIVATION == "swiglu"
    DEPTH: tl.constexpr = BLOCK_N // GROUPS
    dtype: tl.constexpr = x.dtype.element_ty
    VALUES: tl.constexpr = 128 // dtype.primitive_bitwidth  # a lane's widest load
    FIXED_POINT: tl.constexpr = scale is not None and dtype == tl.bfloat16
    release_next(early, PDL)
    lane, each_group = tl.arange(0, BLOCK_K // VALUES)[None, :], tl.zeros((GROUPS, 1), tl.int32)
    first = tl.program_id(0) * BLOCK_N + tl.arange(0, GROUPS)[:, None] * DEPTH
    weights = ()
    for i in tl.static_range(DEPTH * (2 if GATED else 1)):
        row = first + i % DEPTH
        wanted = True if OUTPUTS % BLOCK_N == 0 else row < OUTPUTS
        weights += (_load_row(weight + (row + i // DEPTH * OUTPUTS) * INPUTS, wanted, INPUTS, BLOCK_K, VALUES),)
    if gain is not None:
        gains = _load_row(gain + each_group, True, INPUTS, BLOCK_K, VALUES)
    n, end = first + lane, tl.minimum(first + DEPTH, OUTPUTS)  # a group's first lanes each finish an output
    scales, biases = per_output(scale, n, n < end, OUTPUTS, GATED), per_output(bias, n, n < end, OUTPUTS, GATED)
    wait_for_inputs(PDL)

    tokens, targets, residuals = (), (), ()
    for token in tl.static_range(ROWS * STEPS):
        source = x + token // STEPS * x_row_stride + token % STEPS * x_step_stride
        tokens += (_load_row(source + each_group, True, INPUTS, BLOCK_K, VALUES),)
        targets += (out + token // STEPS * out_row_stride + token % STEPS * out_step_stride + n,)
        if ACCUMULATE:
            residuals += (tl.load(targets[token], n < end, other=0.0),)
    keep_above()
    for token in tl.static_range(ROWS * STEPS):
        values, sums = floats_of(tokens[token], dtype), ()
        squares = None if gain is None else dot(values, values)
        if gain is not None:
            unscaled, factors, values = values, floats_of(gains, dtype), ()
            for i in tl.static_range(len(unscaled)):
                values += (unscaled[i] * factors[i],)
        if FIXED_POINT:
            values, step = to_fixed_point(values)
        for i in tl.static_range(len(weights)):
            if FIXED_POINT:
                sums += (fixed_point_dot(weights[i], values) * step,)
            else:
                sums += (dot(floats_of(weights[i], weight.dtype.element_ty), values),)
        totals = _totals(sums, squares, lane, DEPTH)
        y, up = totals[0], totals[GATED]
        if gain is not None:
            factor = tl.rsqrt(totals[-1] / INPUTS + eps)
            y, up = y * factor, up * factor
        y = finish(y, up, scales, biases, scale is not None, bias is not None, ACTIVATION)
        if ACCUMULATE:
            y += residuals[token].to(tl.float32)
        tl.store(targets[token], y, n < end)
