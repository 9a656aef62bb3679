"""Attention for a wide batch of a few tokens a row: a program for each KV head, so that each key is read once."""

import triton
import triton.language as tl

from . import attention_parts as shared
from .ordering import keep_above, release_next, wait_for_inputs


@triton.jit
def _visible(t, past, view, STEPS: tl.constexpr):
    """Of the positions that the first token sees, a later one may not see the oldest."""
    start, step, seen, pinned, window, sliding = view
    visible = t < seen
    if STEPS > 1:
        visible &= shared.sees(start + step, shared.past_positions(t, start, seen, past), pinned, window, sliding)
    return visible


@triton.jit(do_not_specialize=shared.BATCH_ARGUMENTS)
def attend_grouped(
    qkv, query_gain, key_gain, frequencies, sink, keys, values, key_scales, value_scales, out,
    slots, starts, counts, rope_starts, block_table, pins, capacity, window, sliding, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, STEPS: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_T: tl.constexpr, EARLY: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Its queries are the heads of one group, for each of a row's `STEPS` tokens.

    If `EARLY`, the first block of the cache is on its way before the wait.
    """
    GROUP: tl.constexpr = HEADS // KV_HEADS
    TOKEN: tl.constexpr = (HEADS + 2 * KV_HEADS) * D
    release_next(True, PDL)
    kv_head, row = tl.program_id(0), tl.program_id(1)
    d, q, t = tl.arange(0, BLOCK_D)[None, :], tl.arange(0, BLOCK_Q)[:, None], tl.arange(0, BLOCK_T)
    step, head = q // GROUP, kv_head * GROUP + q % GROUP
    slot, count = tl.load(slots + row), tl.load(counts + row).to(tl.int32)
    start, pinned = tl.where(count > 0, tl.load(starts + row), 0).to(tl.int32), shared.pinned_of(pins, slot)
    seen, past = shared.past_of(start, start, pinned, capacity, window, sliding)  # the first token sees furthest
    keys, values, blocks = shared.locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS, D)
    scales = shared.locate_scales(key_scales, value_scales, slot, kv_head, block_table, capacity, KV_HEADS)
    turned = shared.rope_start_of(start, rope_starts, row)
    own, partner = shared.rope_factors(turned if STEPS == 1 else turned + step, frequencies, query_gain, d, D)
    factors = ()
    for new in tl.static_range(STEPS):
        factors += (shared.rope_factors(turned + new, frequencies, key_gain, d, D),)
    if EARLY:
        first_keys, first_values = shared.load_past(keys, values, blocks, t[:, None], seen, past, d, D)
        first_scales = shared.load_past_scales(scales, blocks, t[None, :], seen, past)
    keep_above()
    wait_for_inputs(PDL)

    qkv += row * STEPS * TOKEN
    pairs, news = shared.load_pairs(qkv + step * TOKEN + head * D, (step < count) & (d < D), d, D), ()
    for new in tl.static_range(STEPS):
        real, heads = (new < count) & (d < D), qkv + new * TOKEN + (HEADS + kv_head) * D
        news += ((shared.load_pairs(heads, real, d, D), tl.load(heads + KV_HEADS * D + d, real, other=0.0)),)
    keep_above()
    query = shared.rotated(pairs, own, partner, eps, D, query_gain is not None) * scale
    best = tl.full((BLOCK_Q, 1), shared.HIDDEN, tl.float32)
    total, mixed = tl.zeros((BLOCK_Q, 1), tl.float32), tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)
    if sink is not None:
        best, sink_value = shared.sink_of(query, shared.load_sink(sink, kv_head, d, KV_HEADS, D))
        total, mixed = total + 1, mixed + sink_value
    for new in tl.static_range(STEPS):
        real, value = (new < count) & (d < D), news[new][1]
        key = shared.rotated(news[new][0], factors[new][0], factors[new][1], eps, D, key_gain is not None)
        key, stored_key = shared.as_stored(key.to(value.dtype), scales)
        value, stored_value = shared.as_stored(value, scales)
        # It goes over a position that no token of this pass sees.
        index = shared.paged(shared.ring_index(start + new, pinned, capacity), new < count, blocks)
        shared.store_new(keys, values, index * D + d, stored_key, stored_value, real)
        shared.store_scales(scales, index, stored_key, stored_value, new < count)
        score = tl.sum(query * key.to(tl.float32), 1, keep_dims=True)
        score = tl.where(shared.sees(start + step, start + new, pinned, window, sliding), score, shared.HIDDEN)
        new_best = tl.maximum(best, score)
        weight, decay = tl.exp(score - new_best), tl.exp(best - new_best)
        best, total, mixed = new_best, total * decay + weight, mixed * decay + weight * value.to(tl.float32)

    queries = query.to(qkv.dtype.element_ty)
    view = (start, step, seen, pinned, window, sliding)
    if EARLY:
        visible = _visible(t[None, :], past, view, STEPS)
        best, total, mixed = shared.mix(queries, first_keys, first_values, first_scales, visible, best, total, mixed)
    for block in range(BLOCK_T if EARLY else 0, seen, BLOCK_T):
        past_keys, past_values = shared.load_past(keys, values, blocks, block + t[:, None], seen, past, d, D)
        past_scales = shared.load_past_scales(scales, blocks, block + t[None, :], seen, past)
        visible = _visible(block + t[None, :], past, view, STEPS)
        best, total, mixed = shared.mix(queries, past_keys, past_values, past_scales, visible, best, total, mixed)
    tl.store(out + ((row * STEPS + step) * HEADS + head) * D + d, mixed / total, (step < STEPS) & (d < D))
