"""One lane's part of a product. It works on 32-bit words, since Triton's own conversions cost more than the product.

Every tensor is `[groups, lanes]`. What a lane holds several of is a tuple.
"""

import triton
import triton.language as tl

from .ordering import INTERPRETED

FIXED_STEPS = tl.constexpr(32767.0)
ROUNDER = tl.constexpr(1.5 * 2**23)  # adding it leaves the nearest integer in a float's low bits
DOT_OF_FOUR = tl.constexpr("{ .reg .b32 t; dp2a.lo.s32.s32 t, $2, $1, $4; dp2a.hi.s32.s32 $0, $3, $1, t; }")


@triton.jit
def load_words(starts, wanted, left, LANES: tl.constexpr, VALUES: tl.constexpr):
    """`VALUES` values for each lane, from `starts`, `[groups, 1]`. Those past `left`, or not `wanted`, are zero."""
    BITS: tl.constexpr = starts.dtype.element_ty.primitive_bitwidth
    COUNT: tl.constexpr = VALUES * BITS // 32
    at = tl.max_contiguous(tl.arange(0, LANES * COUNT), COUNT)[None, :]
    block = tl.load(starts.to(tl.pointer_type(tl.int32)) + at, wanted & (at < left * BITS // 32), other=0)
    if COUNT == 1:
        words = (block,)
    elif COUNT == 2:
        first, second = tl.split(tl.reshape(block, (block.shape[0], LANES, 2)))
        words = (first, second)
    else:
        even, odd = tl.split(tl.reshape(block, (block.shape[0], LANES, 2, 2)))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        words = (first, second, third, fourth)
    return words


@triton.jit
def _signed_part(word, index: tl.constexpr, BITS: tl.constexpr):
    return word << (32 - BITS * (index + 1)) >> (32 - BITS)


@triton.jit
def floats_of(words, dtype: tl.constexpr):
    floats = ()
    for i in tl.static_range(len(words)):
        if dtype == tl.float32:
            floats += (words[i].to(tl.float32, bitcast=True),)
        elif dtype == tl.bfloat16:
            floats += ((words[i] << 16).to(tl.float32, bitcast=True), (words[i] & -65536).to(tl.float32, bitcast=True))
        else:
            for byte in tl.static_range(4):
                floats += (_signed_part(words[i], byte, 8).to(tl.float32),)
    return floats


@triton.jit
def dot(left, right):
    total = left[0] * right[0]
    for i in tl.static_range(1, len(left)):
        total += left[i] * right[i]
    return total


@triton.jit
def fold(sums, lane, APART: tl.constexpr = 1):
    """From every lane's part of `n` sums, to a part of sum `lane % n` alone. That takes `n - 1` shuffles, not `5 n`."""
    upper, folded = (lane & APART) != 0, ()
    for i in tl.static_range(0, len(sums) - 1, 2):
        sent = tl.where(upper, sums[i], sums[i + 1]).to(tl.int32, bitcast=True)
        pairs = tl.reshape(sent, (sent.shape[0], sent.shape[1] // (2 * APART), 2, APART))
        received = tl.reshape(pairs ^ tl.xor_sum(pairs, 2, keep_dims=True), sent.shape)
        folded += (tl.where(upper, sums[i + 1], sums[i]) + received.to(tl.float32, bitcast=True),)
    return sums[0] if len(sums) == 1 else fold(folded, lane, 2 * APART)


@triton.jit
def to_fixed_point(values):
    """As 16-bit integers, two to a word, and what one step is worth. NaN and infinity stay in the step.

    A card converts int8 to float more slowly than it reads it, but multiplies it by these as it is. A step is 1/32767
    of the lane's largest value, which bfloat16 itself rounds by up to 1/256.
    """
    largest = tl.full(values[0].shape, 1e-30, tl.float32)
    for i in tl.static_range(len(values)):
        largest = tl.maximum(largest, tl.abs(values[i]), tl.PropagateNan.ALL)
    steps_in_one, words = FIXED_STEPS / largest, ()
    for i in tl.static_range(0, len(values), 2):
        low = (values[i] * steps_in_one + ROUNDER).to(tl.int32, bitcast=True)
        high = (values[i + 1] * steps_in_one + ROUNDER).to(tl.int32, bitcast=True)
        words += ((low & 0xFFFF) | (high << 16),)
    return words, largest * (1 / FIXED_STEPS)


@triton.jit
def fixed_point_dot(weights, values):
    """Of words of int8 and words of `to_fixed_point`. Up to 512 values, it can't overflow."""
    total = tl.zeros(weights[0].shape, tl.int32)
    for i in tl.static_range(len(weights)):
        if INTERPRETED:
            for byte in tl.static_range(4):
                total += _signed_part(weights[i], byte, 8) * _signed_part(values[2 * i + byte // 2], byte % 2, 16)
        else:
            operands = [weights[i], values[2 * i], values[2 * i + 1], total]
            total = tl.inline_asm_elementwise(DOT_OF_FOUR, "=r,r,r,r,r", operands, tl.int32, is_pure=True, pack=1)
    return total.to(tl.float32)
