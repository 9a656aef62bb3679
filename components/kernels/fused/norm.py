"""Norms as kernels of their own: a layer norm, one after a branch, or one before a wide projection."""

import triton
import triton.language as tl

from .ordering import keep_above, release_next, wait_for_inputs


@triton.jit(do_not_specialize=["steps"])
def normalize(
    x, gain, shift, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride, steps,
    WIDTH: tl.constexpr, ACCUMULATE: tl.constexpr, BLOCK_W: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One token. It releases early, so the next projection fetches its weights meanwhile."""
    release_next(True, PDL)
    row, step, w = tl.program_id(0) // steps, tl.program_id(0) % steps, tl.arange(0, BLOCK_W)
    gains = tl.load(gain + w, w < WIDTH, other=0.0).to(tl.float32)
    if shift is not None:
        shifts = tl.load(shift + w, w < WIDTH, other=0.0).to(tl.float32)
    target = out + row * out_row_stride + step * out_step_stride + w
    wait_for_inputs(PDL)

    v = tl.load(x + row * x_row_stride + step * x_step_stride + w, w < WIDTH, other=0.0).to(tl.float32)
    y = tl.load(target, w < WIDTH, other=0.0).to(tl.float32) if ACCUMULATE else tl.zeros((BLOCK_W,), tl.float32)
    keep_above()
    if shift is not None:
        y += shifts
        v = tl.where(w < WIDTH, v - tl.sum(v) / WIDTH, 0.0)
    tl.store(target, y + v * gains * tl.rsqrt(tl.sum(v * v) / WIDTH + eps), w < WIDTH)


@triton.jit(do_not_specialize=["steps"])
def add_and_normalize(
    parts, hidden, gain, shift, normed, eps, row_stride, step_stride, steps,
    PARTS: tl.constexpr, WIDTH: tl.constexpr, BLOCK_W: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One token: add a projection's `parts`, `[PARTS, tokens, WIDTH]`, to `hidden`, and with a `gain` norm the sum."""
    release_next(True, PDL)
    token, w = tl.program_id(0), tl.arange(0, BLOCK_W)
    if gain is not None:
        gains = tl.load(gain + w, w < WIDTH, other=0.0).to(tl.float32)
    hidden += token // steps * row_stride + token % steps * step_stride + w
    wait_for_inputs(PDL)

    terms = (tl.load(hidden, w < WIDTH, other=0.0),)
    for part in tl.static_range(PARTS):
        terms += (tl.load(parts + (part * tl.num_programs(0) + token) * WIDTH + w, w < WIDTH, other=0.0),)
    keep_above()
    v = tl.zeros((BLOCK_W,), tl.float32)
    for part in tl.static_range(PARTS + 1):
        v += terms[part].to(tl.float32)
    tl.store(hidden, v, w < WIDTH)
    if gain is not None:
        if shift is not None:
            v = tl.where(w < WIDTH, v - tl.sum(v) / WIDTH, 0.0)
        v *= gains * tl.rsqrt(tl.sum(v * v) / WIDTH + eps)
        if shift is not None:
            v += tl.load(shift + w, w < WIDTH, other=0.0).to(tl.float32)
        tl.store(normed + token * WIDTH + w, v, w < WIDTH)
