"""A codec's last convolution, whose one or two outputs would leave the tensor cores nearly idle."""

import triton
import triton.language as tl

from .ordering import wait_for_inputs


@triton.jit(do_not_specialize=["steps", "dilation"])
def convolve_narrow(
    x, weight, bias, out, x_row_stride, x_step_stride, out_row_stride, out_step_stride, steps, inputs, dilation,
    OUTPUTS: tl.constexpr, TAPS: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A program takes some steps of one row. Its taps read the same values, which the L1 cache still has."""
    row = tl.program_id(1).to(tl.int64)
    t = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
    sums = ()
    for _ in tl.static_range(OUTPUTS):
        sums += (tl.zeros((BLOCK_T, BLOCK_K), tl.float32),)
    x += row * x_row_stride
    wait_for_inputs(PDL)

    for first in range(0, inputs, BLOCK_K):
        k = first + tl.arange(0, BLOCK_K)[None, :]
        for tap in tl.static_range(TAPS):
            values = tl.load(x + (t + tap * dilation) * x_step_stride + k, (t < steps) & (k < inputs), other=0.0)
            updated = ()
            for output in tl.static_range(OUTPUTS):
                weights = tl.load(weight + (output * TAPS + tap) * inputs + k, k < inputs, other=0.0)
                updated += (sums[output] + values.to(tl.float32) * weights.to(tl.float32),)
            sums = updated
    for output in tl.static_range(OUTPUTS):
        y = tl.sum(sums[output], 1, keep_dims=True)
        if bias is not None:
            y += tl.load(bias + output).to(tl.float32)
        tl.store(out + row * out_row_stride + t * out_step_stride + output, y, t < steps)
