"""What the projection kernels share: fetching weights early, and all that follows the product."""

import triton
import triton.language as tl

from .attention_parts import cos_sin
from .ordering import INTERPRETED

PREFETCH_TO_L2 = tl.constexpr(
    "{ .reg .pred p; setp.ne.s32 p, $2, 0; @p cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }"
)


@triton.jit
def prefetch_weights(
    weight, wanted, first, outputs, stride, length, BLOCK_N: tl.constexpr, GATED: tl.constexpr, PDL: tl.constexpr
):
    """Call it before the wait. It asks for `length` two-byte values of each of `BLOCK_N` rows, from row `first` on."""
    if PDL:  # only a card that has it has this instruction
        PIECES: tl.constexpr = max(128 // BLOCK_N, 1)  # of a row, so that each thread asks for another
        piece = tl.arange(0, BLOCK_N * PIECES)
        row, size = first + piece // PIECES, length // (8 * PIECES) * 8
        for half in tl.static_range(2 if GATED else 1):
            start = weight + (half * outputs + row) * stride + piece % PIECES * size
            sizes = tl.where(wanted & (row < outputs), 2 * size, 0)
            tl.inline_asm_elementwise(PREFETCH_TO_L2, "=r,l,r", [start, sizes], tl.int32, is_pure=False, pack=1)


@triton.jit
def activate(x, frequency, amplitude, channel, wanted, ELU: tl.constexpr, dtype: tl.constexpr):
    """Return what comes before a convolution, as `dtype`: a snake, if it has a `frequency`, or ELU, or `x` itself.

    Give it sums that have not been rounded. Rounding one value at a time is as slow as its sine.
    """
    wide = x.to(tl.float32)
    if frequency is not None:
        angle = wide * tl.load(frequency + channel, wanted, other=0.0)
        if INTERPRETED or dtype == tl.float32:
            _, sine = cos_sin(angle)
        else:  # one instruction, whose error is far below the rounding that follows
            sine = tl.inline_asm_elementwise("sin.approx.f32 $0, $1;", "=r,r", [angle], tl.float32, True, 1)
        wide += tl.load(amplitude + channel, wanted, other=0.0) * sine * sine
    if ELU:
        wide = tl.where(wide > 0, wide, tl.exp(wide) - 1)
    return wide.to(dtype)


@triton.jit
def halves(x):
    """Return two bfloat16 values whose sum has the first 16 bits of float32 `x`. Integers do the first rounding."""
    high = ((x.to(tl.int32, bitcast=True) + 0x8000) & -0x10000).to(tl.float32, bitcast=True)
    return high.to(tl.bfloat16), (x - high).to(tl.bfloat16)


@triton.jit
def per_output(vector, n, wanted, outputs, GATED: tl.constexpr):
    """Of a scale or a bias, if there is one: the values for `y` and for `up`."""
    own, up = 0.0, 0.0
    if vector is not None:
        own = tl.load(vector + n, wanted, other=0.0).to(tl.float32)
        if GATED:
            up = tl.load(vector + outputs + n, wanted, other=0.0).to(tl.float32)
    return own, up


@triton.jit
def finish(y, up, scales, biases, SCALED: tl.constexpr, BIASED: tl.constexpr, ACTIVATION: tl.constexpr):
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
