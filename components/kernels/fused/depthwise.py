"""A convolution in which each channel has its own taps, with the activation that follows it."""

import triton
import triton.language as tl

from .ordering import wait_for_inputs
from .projection_parts import activate


@triton.jit(do_not_specialize=["steps", "dilation"])
def convolve_depthwise(
    x, x_stride, weight, bias, frequency, amplitude, out, out_stride, steps, dilation, channels,
    TAPS: tl.constexpr, ELU: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A program takes some steps and channels of one row. The two strides are those of a row."""
    row = tl.program_id(2).to(tl.int64)
    t = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    inside = (t < steps) & (c < channels)
    y = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    if bias is not None:
        y += tl.load(bias + c, c < channels, other=0.0).to(tl.float32)
    wait_for_inputs(PDL)

    for tap in tl.static_range(TAPS):
        inputs = tl.load(x + row * x_stride + (t + tap * dilation) * channels + c, inside, other=0.0)
        y += inputs.to(tl.float32) * tl.load(weight + c * TAPS + tap, c < channels, other=0.0).to(tl.float32)
    activated = activate(y, frequency, amplitude, c, c < channels, ELU, out.dtype.element_ty)
    tl.store(out + row * out_stride + t * channels + c, activated, inside)
