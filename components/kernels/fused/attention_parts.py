"""What the attention kernels share: RoPE, finding positions in the cache, and the running softmax.

`window` is the cache's, pinned positions included, and `sliding` the model's own sliding window.

An int8 cache comes with `key_scales` and `value_scales`, which are otherwise None. Its steps go to the tensor cores as
whole numbers, and the scales multiply the scores and the weights, of which there are far fewer. A token sees the keys
of its own pass as they are stored too, so the result does not depend on where a pass ends.
"""

import triton
import triton.language as tl

from ...cache import int8
from ...cache.kv_cache import BLOCK_POSITIONS
from .lane_products import ROUNDER
from .ordering import INTERPRETED

HIDDEN = tl.constexpr(-1e30)  # a masked score; finite, so that a block with nothing visible makes no NaN
BATCH_ARGUMENTS = ["slots", "starts", "counts", "rope_starts", "capacity", "window", "sliding"]
NO_WINDOW = 2**30
BLOCK = tl.constexpr(BLOCK_POSITIONS)
MOST_STEPS = tl.constexpr(int8.MOST_STEPS)
SMALLEST_PEAK = tl.constexpr(int8.SMALLEST_PEAK)


@triton.jit
def rope_start_of(start, rope_starts, row):
    if rope_starts is not None:
        start = tl.load(rope_starts + row).to(tl.int32)
    return start


@triton.jit
def cos_sin(angles):
    """To within 1e-6. The card's own instructions hold that only for one turn, so whole turns are taken off first."""
    if INTERPRETED:
        cos, sin = tl.cos(angles), tl.sin(angles)
    else:
        turns = tl.fma(angles, 0.15915494309189535, ROUNDER) - ROUNDER
        rest = tl.fma(turns, 1.7484555e-07, tl.fma(turns, -6.2831854820251465, angles))  # 2 pi, in two parts
        cos = tl.inline_asm_elementwise("cos.approx.f32 $0, $1;", "=r,r", [rest], tl.float32, True, 1)
        sin = tl.inline_asm_elementwise("sin.approx.f32 $0, $1;", "=r,r", [rest], tl.float32, True, 1)
    return cos, sin


@triton.jit
def rope_factors(positions, frequencies, gain, d, D: tl.constexpr):
    """What multiplies an element and its partner half a head away, with the head norm's gain folded in."""
    angles = positions.to(tl.float32) * tl.load(frequencies + d, d < D, other=0.0)
    own, partner = cos_sin(angles)
    partner *= tl.where(d < D // 2, -1.0, 1.0)
    if gain is not None:
        own *= tl.load(gain + d, d < D, other=0.0).to(tl.float32)
        partner *= tl.load(gain + (d + D // 2) % D, d < D, other=0.0).to(tl.float32)
    return own, partner


@triton.jit
def load_pairs(heads, mask, d, D: tl.constexpr):
    """Each element, and its partner."""
    return tl.load(heads + d, mask, other=0.0), tl.load(heads + (d + D // 2) % D, mask, other=0.0)


@triton.jit
def rotated(pairs, own, partner, eps, D: tl.constexpr, NORM: tl.constexpr):
    x = pairs[0].to(tl.float32)
    y = x * own + pairs[1].to(tl.float32) * partner
    if NORM:
        y *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / D + eps)
    return y


@triton.jit
def load_sink(sink, kv_head, d, KV_HEADS: tl.constexpr, D: tl.constexpr):
    """Its key and its value, or an empty tuple."""
    parts = ()
    if sink is not None:
        for part in tl.static_range(2):
            parts += (tl.load(sink + (part * KV_HEADS + kv_head) * D + d, d < D, other=0.0).to(tl.float32),)
    return parts


@triton.jit
def sink_of(query, sink):
    """The loaded sink's score for each query, and its value."""
    return tl.sum(query.to(tl.float32) * sink[0], 1, keep_dims=True), sink[1]


@triton.jit
def own_part(query, key, value, sink):
    """A token's score for itself and its value in float32, merged with any sink's as if they were one position."""
    score, mixed = tl.sum(query * key.to(tl.float32), 1, keep_dims=True), value.to(tl.float32)
    if len(sink) > 0:
        sink_score, sink_value = sink_of(query, sink)
        mixed += tl.sigmoid(sink_score - score) * (sink_value - mixed)
        score = tl.maximum(score, sink_score) + tl.log(1 + tl.exp(-tl.abs(score - sink_score)))
    return score, mixed


@triton.jit
def pinned_of(pins, slot):
    pinned = tl.cast(0, tl.int32)
    if pins is not None:
        pinned = tl.load(pins + slot).to(tl.int32)
    return pinned


@triton.jit
def locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS: tl.constexpr, D: tl.constexpr):
    """A slot's keys and values of one head, and its block table or an empty tuple."""
    first, blocks = (slot * KV_HEADS + kv_head) * capacity * D, ()
    if block_table is not None:
        first = kv_head * BLOCK * D
        blocks = (block_table + slot * tl.cdiv(capacity, BLOCK), KV_HEADS * BLOCK)
    return keys + first, values + first, blocks


@triton.jit
def locate_scales(key_scales, value_scales, slot, kv_head, block_table, capacity, KV_HEADS: tl.constexpr):
    """Return the scales of the keys and of the values that `locate_head` finds, or an empty tuple."""
    scales = ()
    if key_scales is not None:
        of_keys, of_values, _ = locate_head(key_scales, value_scales, slot, kv_head, block_table, capacity, KV_HEADS, 1)
        scales = (of_keys, of_values)
    return scales


@triton.jit
def as_stored(heads, scales):
    """Return `[heads, head_dim]` as the cache will give it back, and a tuple of what `store_new` is to write."""
    stored = (heads,)
    if len(scales) > 0:
        wide = heads.to(tl.float32)
        sizes = tl.where(wide == wide, tl.abs(wide), float("inf"))  # a maximum would pass over NaN
        scale = tl.maximum(tl.max(sizes, 1, keep_dims=True), SMALLEST_PEAK) * (1 / MOST_STEPS)
        steps = (wide / scale + ROUNDER) - ROUNDER
        stored = (steps.to(tl.int8), scale)
        heads = (steps * scale).to(heads.dtype)
    return heads, stored


@triton.jit
def store_new(keys, values, place, stored_key, stored_value, mask):
    """Write the heads of two results of `as_stored`."""
    tl.store(keys + place, stored_key[0], mask)
    tl.store(values + place, stored_value[0], mask)


@triton.jit
def store_scales(scales, index, stored_key, stored_value, mask):
    """Write the scales of two results of `as_stored`, if they have any. `index` is a result of `paged`."""
    if len(scales) > 0:
        index += tl.zeros(stored_key[1].shape, tl.int32)
        tl.store(scales[0] + index, stored_key[1], mask)
        tl.store(scales[1] + index, stored_value[1], mask)


@triton.jit
def paged(index, mask, blocks):
    """From an index in a slot's positions to one from its head's place in the first block, if the cache is paged."""
    if len(blocks) > 0:
        index = tl.load(blocks[0] + index // BLOCK, mask, other=0).to(tl.int64) * blocks[1] + index % BLOCK
    return index


@triton.jit
def ring_index(position, pinned, capacity):
    return tl.where(position < pinned, position, pinned + (position - pinned) % (capacity - pinned))


@triton.jit
def past_of(position, end, pinned, capacity, window, sliding):
    """How many positions below `end` a token sees, and where they are: a run of pinned ones, then the newest."""
    first_pin = tl.maximum(position - sliding + 1, 0)
    pins_seen = tl.maximum(tl.minimum(pinned, end) - first_pin, 0)
    oldest = tl.maximum(pinned + tl.maximum(position - window + 1, 0), first_pin)
    shift = ring_index(oldest, pinned, capacity) - pins_seen
    return pins_seen + tl.maximum(end - oldest, 0), (first_pin, pins_seen, shift, capacity, capacity - pinned)


@triton.jit
def past_positions(t, end, seen, past):
    """Of numbers `t` among the `seen` positions below `end`."""
    return tl.where(t < past[1], past[0] + t, end - seen + t)


@triton.jit
def sees(position, other, pinned, window, sliding):
    age = position - other
    return (age >= 0) & (age < sliding) & ((other < pinned) | (age < window - pinned))


@triton.jit
def past_index(t, past):
    """Where number `t` of the positions that `past_of` counts is kept. They lie within one lap, so nothing divides."""
    first_pin, pins_seen, shift, capacity, lap = past
    return tl.where(t < pins_seen, first_pin + t, tl.where(t + shift < capacity, t + shift, t + shift - lap))


@triton.jit
def load_past(keys, values, blocks, t, end, past, d, D: tl.constexpr):
    """Of the positions that `past_of` counts, numbers `t` below `end`."""
    place, mask = paged(past_index(t, past), t < end, blocks) * D + d, (t < end) & (d < D)
    return tl.load(keys + place, mask, other=0.0), tl.load(values + place, mask, other=0.0)


@triton.jit
def load_past_scales(scales, blocks, t, end, past):
    """Return the scales of what `load_past` loads, in the shape of `t`, or an empty tuple."""
    loaded = ()
    if len(scales) > 0:
        index = paged(past_index(t, past), t < end, blocks)
        loaded = (tl.load(scales[0] + index, t < end, other=0.0), tl.load(scales[1] + index, t < end, other=0.0))
    return loaded


@triton.jit
def widen_where_loaded(steps, dtype: tl.constexpr):
    """Return int8 values as `dtype`, converted before they are laid out for the tensor cores.

    The card can transpose only two-byte values on their way out of shared memory. Left to itself, Triton would put off
    the conversion, and fetch each byte alone. It moves nothing past an instruction that is not pure.
    """
    wide = steps.to(dtype)
    if not INTERPRETED and dtype.primitive_bitwidth == 16:
        wide = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [wide], wide.dtype, is_pure=False, pack=2)
    return wide


@triton.jit
def mix(query, keys, values, scales, visible, best, total, mixed):
    """One block of a running softmax: `best` score so far, `total` weight and `mixed` values relative to it.

    `scales` is an empty tuple or, for int8, the keys' and the values', each `[1, positions]`.
    """
    scores = tl.dot(query, tl.trans(keys.to(query.dtype)), input_precision="ieee")
    if len(scales) > 0:
        scores *= scales[0]
    scores = tl.where(visible, scores, HIDDEN)
    new_best = tl.maximum(best, tl.max(scores, 1, keep_dims=True))
    weights, decay = tl.exp(scores - new_best), tl.exp(best - new_best)
    factors = weights
    if len(scales) > 0:
        factors *= scales[1]
        values = widen_where_loaded(values, query.dtype)
    mixed = tl.dot(factors.to(query.dtype), values, mixed * decay, input_precision="ieee")
    return new_best, total * decay + tl.sum(weights, 1, keep_dims=True), mixed
