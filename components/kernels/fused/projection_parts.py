"""What the projection kernels share: all that follows the product."""

import triton
import triton.language as tl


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
