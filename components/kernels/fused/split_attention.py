"""Flash decoding: one token's attention, with the keys shared out among enough programs to fill the card.

The shares follow the row's length, which is read on the device. `partial` is `[rows, heads, PARTS, head_dim]`, and
`sums` is `[rows, heads, 2, PARTS]`: each part's best score and total weight.
"""

import triton
import triton.language as tl

from . import attention_parts as shared
from .ordering import keep_above, release_next, wait_for_inputs


@triton.jit(do_not_specialize=shared.BATCH_ARGUMENTS)
def attend_part(
    qkv, query_gain, frequencies, keys, values, key_scales, value_scales, partial, sums,
    slots, starts, counts, rope_starts, block_table, capacity, sliding, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    PARTS: tl.constexpr, BLOCK_G: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_T: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One part of one key head, for all the query heads of its group, so that each key is read once."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    part, kv_head, row = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    d, g, t = tl.arange(0, BLOCK_D)[None, :], tl.arange(0, BLOCK_G)[:, None], tl.arange(0, BLOCK_T)
    position = tl.where(tl.load(counts + row) > 0, tl.load(starts + row), 0).to(tl.int32)
    seen, past = shared.past_of(position, position, tl.full((), 0, tl.int32), capacity, capacity, sliding)
    share = tl.cdiv(seen, PARTS * BLOCK_T) * BLOCK_T
    begin, end = part * share, tl.minimum((part + 1) * share, seen)
    slot = tl.load(slots + row)
    keys, values, blocks = shared.locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS, D)
    scales = shared.locate_scales(key_scales, value_scales, slot, kv_head, block_table, capacity, KV_HEADS)
    first_keys, first_values = shared.load_past(keys, values, blocks, begin + t[:, None], end, past, d, D)
    first_scales = shared.load_past_scales(scales, blocks, begin + t[None, :], end, past)
    own, partner = shared.rope_factors(shared.rope_start_of(position, rope_starts, row), frequencies, query_gain, d, D)
    wait_for_inputs(PDL)

    head, real = kv_head * GROUP + g, (g < GROUP) & (d < D)
    pairs = shared.load_pairs(qkv + (row * (HEADS + 2 * KV_HEADS) + head) * D, real, d, D)
    keep_above()
    query = (shared.rotated(pairs, own, partner, eps, D, query_gain is not None) * scale).to(qkv.dtype.element_ty)
    best = tl.full((BLOCK_G, 1), shared.HIDDEN, tl.float32)
    total, mixed = tl.zeros((BLOCK_G, 1), tl.float32), tl.zeros((BLOCK_G, BLOCK_D), tl.float32)
    visible = begin + t[None, :] < end
    best, total, mixed = shared.mix(query, first_keys, first_values, first_scales, visible, best, total, mixed)
    for block in range(begin + BLOCK_T, end, BLOCK_T):
        past_keys, past_values = shared.load_past(keys, values, blocks, block + t[:, None], end, past, d, D)
        past_scales = shared.load_past_scales(scales, blocks, block + t[None, :], end, past)
        in_view = block + t[None, :] < end
        best, total, mixed = shared.mix(query, past_keys, past_values, past_scales, in_view, best, total, mixed)
    tl.store(partial + ((row * HEADS + head) * PARTS + part) * D + d, mixed, real)
    sums += (row * HEADS + head) * 2 * PARTS + part
    tl.store(sums, best, g < GROUP)
    tl.store(sums + PARTS, total, g < GROUP)


@triton.jit(do_not_specialize=shared.BATCH_ARGUMENTS)
def merge_parts(
    qkv, query_gain, key_gain, frequencies, sink, keys, values, key_scales, value_scales, out, partial, sums,
    slots, starts, counts, rope_starts, block_table, capacity, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    PARTS: tl.constexpr, BLOCK_D: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One head's parts and the token's own key, which it works out while the parts still run."""
    release_next(True, PDL)
    head, row = tl.program_id(0), tl.program_id(1)
    kv_head = head // (HEADS // KV_HEADS)
    d, part = tl.arange(0, BLOCK_D)[None, :], tl.arange(0, PARTS)[:, None]
    real = tl.load(counts + row) > 0
    position = tl.where(real, tl.load(starts + row), 0).to(tl.int32)
    slot = tl.load(slots + row)
    keys, values, blocks = shared.locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS, D)
    scales = shared.locate_scales(key_scales, value_scales, slot, kv_head, block_table, capacity, KV_HEADS)
    index = shared.paged(position % capacity, real, blocks)
    place = index * D + d
    qkv += row * (HEADS + 2 * KV_HEADS) * D
    value = tl.load(qkv + (HEADS + KV_HEADS + kv_head) * D + d, d < D, other=0.0)
    query = shared.load_pairs(qkv + head * D, d < D, d, D)
    key = shared.load_pairs(qkv + (HEADS + kv_head) * D, d < D, d, D)
    turned = shared.rope_start_of(position, rope_starts, row)
    own, partner = shared.rope_factors(turned, frequencies, query_gain, d, D)
    query = shared.rotated(query, own, partner, eps, D, query_gain is not None) * scale
    own, partner = shared.rope_factors(turned, frequencies, key_gain, d, D)
    key = shared.rotated(key, own, partner, eps, D, key_gain is not None).to(value.dtype)
    key, stored_key = shared.as_stored(key, scales)
    value, stored_value = shared.as_stored(value, scales)
    own_score, own_value = shared.own_part(query, key, value, shared.load_sink(sink, kv_head, d, KV_HEADS, D))
    wait_for_inputs(PDL)

    sums += (row * HEADS + head) * 2 * PARTS + part
    bests, totals = tl.load(sums), tl.load(sums + PARTS)
    parts = tl.load(partial + ((row * HEADS + head) * PARTS + part) * D + d, d < D, other=0.0)
    keep_above()
    best = tl.maximum(own_score, tl.max(bests, 0, keep_dims=True))
    weights, own_weight = tl.exp(bests - best), tl.exp(own_score - best)
    mixed = own_weight * own_value + tl.sum(weights * parts, 0, keep_dims=True)
    tl.store(out + (row * HEADS + head) * D + d, mixed / (own_weight + tl.sum(weights * totals, 0)), d < D)
    writes = (d < D) & real & (head % (HEADS // KV_HEADS) == 0)
    shared.store_new(keys, values, place, stored_key, stored_value, writes)
    shared.store_scales(scales, index, stored_key, stored_value, real & (head % (HEADS // KV_HEADS) == 0))
