"""For a pass over thousands of tokens, the products and attention are the libraries'. These do what lies between."""

import triton
import triton.language as tl

from .attention_parts import load_pairs, rope_factors, rotated
from .ordering import wait_for_inputs
from .projection_parts import halves


@triton.jit
def gate(stacked, out, WIDTH: tl.constexpr, BLOCK_W: tl.constexpr, PDL: tl.constexpr):
    token, w = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK_W + tl.arange(0, BLOCK_W)
    wait_for_inputs(PDL)
    stacked += token * 2 * WIDTH + w
    x = tl.load(stacked, w < WIDTH, other=0.0).to(tl.float32)
    up = tl.load(stacked + WIDTH, w < WIDTH, other=0.0).to(tl.float32)
    tl.store(out + token * WIDTH + w, x * tl.sigmoid(x) * up, w < WIDTH)


@triton.jit(do_not_specialize=["steps", "known"])
def place_heads(
    qkv, query_gain, key_gain, frequencies, queries, keys, values, steps, known, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_D: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Head norms and RoPE for a block of tokens, stored head by head. Keys and values go after the `known` ones."""
    d, q = tl.arange(0, BLOCK_D)[None, :], tl.program_id(0) * BLOCK_Q + tl.arange(0, BLOCK_Q)[:, None]
    real = (q < steps) & (d < D)
    own, partner = rope_factors(known + q, frequencies, query_gain, d, D)
    key_own, key_partner = rope_factors(known + q, frequencies, key_gain, d, D)
    wait_for_inputs(PDL)
    qkv += q * (HEADS + 2 * KV_HEADS) * D
    for head in range(HEADS):
        query = rotated(load_pairs(qkv + head * D, real, d, D), own, partner, eps, D, query_gain is not None)
        tl.store(queries + (head * steps + q) * D + d, query, real)
    for head in range(KV_HEADS):
        place = (head * (known + steps) + known + q) * D + d
        pairs = load_pairs(qkv + (HEADS + head) * D, real, d, D)
        key = rotated(pairs, key_own, key_partner, eps, D, key_gain is not None)
        tl.store(keys + place, key, real)
        tl.store(values + place, tl.load(qkv + (HEADS + KV_HEADS + head) * D + d, real), real)


@triton.jit
def widen(weight, scale, out, inputs, BLOCK_K: tl.constexpr, PDL: tl.constexpr):
    """Write a block of one output's int8 weights in the dtype of `out`, for one product by cuBLAS."""
    output = tl.program_id(0).to(tl.int64)
    k = tl.program_id(1) * BLOCK_K + tl.arange(0, BLOCK_K)
    wide = tl.load(weight + output * inputs + k, k < inputs).to(tl.float32) * tl.load(scale + output)
    wait_for_inputs(PDL)
    tl.store(out + output * inputs + k, wide, k < inputs)


@triton.jit
def split_weights(weight, high_out, low_out, size, BLOCK: tl.constexpr, PDL: tl.constexpr):
    """Write the bfloat16 halves of a block of float32 weights, for one call of `convolve_wide`."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    high, low = halves(tl.load(weight + index, index < size))
    wait_for_inputs(PDL)
    tl.store(high_out + index, high, index < size)
    tl.store(low_out + index, low, index < size)
