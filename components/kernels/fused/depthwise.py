"""A convolution in which each channel has its own taps, alone or as the first part of a residual unit."""

import triton
import triton.language as tl

from .ordering import wait_for_inputs
from .projection_parts import activate, halves, per_output


@triton.jit
def _mixed_taps(x, weight, bias, t, c, steps, dilation, channels, TAPS: tl.constexpr):
    """Return the float32 convolution of one row, for its steps `t` and its channels `c`."""
    y = tl.zeros((t.shape[0], c.shape[1]), tl.float32) + per_output(bias, c, c < channels, channels, False)[0]
    for tap in tl.static_range(TAPS):
        inputs = tl.load(x + (t + tap * dilation) * channels + c, (t < steps) & (c < channels), other=0.0)
        y += inputs.to(tl.float32) * tl.load(weight + c * TAPS + tap, c < channels, other=0.0).to(tl.float32)
    return y


@triton.jit(do_not_specialize=["steps", "dilation"])
def convolve_depthwise(
    x, x_stride, weight, bias, frequency, amplitude, out, out_stride, steps, dilation, channels,
    TAPS: tl.constexpr, ELU: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A program takes some steps and channels of one row. The two strides are those of a row."""
    row = tl.program_id(2).to(tl.int64)
    t = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    wait_for_inputs(PDL)

    y = _mixed_taps(x + row * x_stride, weight, bias, t, c, steps, dilation, channels, TAPS)
    activated = activate(y, frequency, amplitude, c, c < channels, ELU, out.dtype.element_ty)
    tl.store(out + row * out_stride + t * channels + c, activated, (t < steps) & (c < channels))


@triton.jit(do_not_specialize=["steps", "dilation"])
def convolve_depthwise_unit(
    x, x_stride, weight, inner_bias, inner_frequency, inner_amplitude, mix, bias, residual,
    frequency, amplitude, out, out_stride, steps, dilation,
    CHANNELS: tl.constexpr, TAPS: tl.constexpr, INNER_ELU: tl.constexpr, KEEP: tl.constexpr, ELU: tl.constexpr,
    BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A program takes some steps of one row through a float32 unit, whose inner signal stays in registers.

    The product by `mix` is made of three bfloat16 ones, and takes `BLOCK_C` of the inner channels at a time.
    """
    row = tl.program_id(1).to(tl.int64)
    t = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
    n = tl.arange(0, CHANNELS)[None, :]
    y = tl.zeros((BLOCK_T, CHANNELS), tl.float32) + per_output(bias, n, n < CHANNELS, CHANNELS, False)[0]
    wait_for_inputs(PDL)

    for first in range(0, CHANNELS, BLOCK_C):
        c = first + tl.arange(0, BLOCK_C)[None, :]
        inner = _mixed_taps(x + row * x_stride, weight, inner_bias, t, c, steps, dilation, CHANNELS, TAPS)
        high, low = halves(activate(inner, inner_frequency, inner_amplitude, c, c < CHANNELS, INNER_ELU, tl.float32))
        mix_high, mix_low = halves(tl.load(mix + n * CHANNELS + tl.trans(c)))
        y = tl.dot(low, mix_high, y)
        y = tl.dot(high, mix_low, y)
        y = tl.dot(high, mix_high, y)
    residual += (row * steps + t) * CHANNELS + n
    y += tl.load(residual, t < steps, other=0.0)
    if KEEP:
        tl.store(residual, y, t < steps)
    activated = activate(y, frequency, amplitude, n, n < CHANNELS, ELU, tl.float32)
    tl.store(out + row * out_stride + t * CHANNELS + n, activated, t < steps)
