"""One token's attention in a batch so wide that a single warp can take each KV head of each row.

It uses no tensor cores. They multiply 16 queries at a time, of which a small group fills only a few, and laying the
operands out for them costs more instructions than all of a short context's arithmetic. It takes no
int8 cache, since widening that would cost as many again.
"""

import triton
import triton.language as tl

from . import attention_parts as shared
from .ordering import keep_above, release_next, wait_for_inputs


@triton.jit
def _mix(query, block, visible, softmax):
    """Return a head's running softmax, which is as in `attention_parts.mix`, after one more block."""
    keys, values = block
    best, total, mixed = softmax
    scores = tl.sum(keys.to(tl.float32) * query, 1, keep_dims=True)
    scores = tl.where(visible, scores, shared.HIDDEN)
    new_best = tl.maximum(best, tl.max(scores, 0, keep_dims=True))
    weights = tl.exp(scores - new_best)
    decay = tl.exp(best - new_best)
    total = total * decay + tl.sum(weights, 0, keep_dims=True)
    return new_best, total, mixed * decay + tl.sum(weights * values.to(tl.float32), 0, keep_dims=True)


@triton.jit(do_not_specialize=shared.BATCH_ARGUMENTS)
def attend_in_warp(
    qkv, query_gain, key_gain, frequencies, sink, keys, values, key_scales, value_scales, out,
    slots, starts, counts, rope_starts, block_table, pins, capacity, window, sliding, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_T: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Each block of the cache is on its way while the one before it is mixed, and the first before the wait."""
    tl.static_assert(key_scales is None and value_scales is None)
    GROUP: tl.constexpr = HEADS // KV_HEADS
    release_next(True, PDL)
    kv_head = tl.program_id(0)
    row = tl.program_id(1)
    d = tl.arange(0, BLOCK_D)[None, :]
    t = tl.arange(0, BLOCK_T)[:, None]
    slot = tl.load(slots + row)
    real = tl.load(counts + row) > 0
    position = tl.where(real, tl.load(starts + row), 0).to(tl.int32)
    pinned = shared.pinned_of(pins, slot)
    seen, past = shared.past_of(position, position, pinned, capacity, window, sliding)
    keys, values, blocks = shared.locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS, D)
    block = shared.load_past(keys, values, blocks, t, seen, past, d, D)
    turned = shared.rope_start_of(position, rope_starts, row)
    query_own, query_partner = shared.rope_factors(turned, frequencies, query_gain, d, D)
    key_own, key_partner = shared.rope_factors(turned, frequencies, key_gain, d, D)
    index = shared.paged(shared.ring_index(position, pinned, capacity), real, blocks)
    own_sink = shared.load_sink(sink, kv_head, d, KV_HEADS, D)
    wait_for_inputs(PDL)

    qkv += row * (HEADS + 2 * KV_HEADS) * D
    value = tl.load(qkv + (HEADS + KV_HEADS + kv_head) * D + d, d < D, other=0.0)
    key_pairs = shared.load_pairs(qkv + (HEADS + kv_head) * D, d < D, d, D)
    query_pairs = ()
    for head in tl.static_range(GROUP):
        query_pairs += (shared.load_pairs(qkv + (kv_head * GROUP + head) * D, d < D, d, D),)
    keep_above()
    key = shared.rotated(key_pairs, key_own, key_partner, eps, D, key_gain is not None).to(value.dtype)
    shared.store_new(keys, values, index * D + d, (key,), (value,), real & (d < D))  # over a position that is not seen

    queries = ()
    softmaxes = ()
    for head in tl.static_range(GROUP):
        query = shared.rotated(query_pairs[head], query_own, query_partner, eps, D, query_gain is not None) * scale
        own_score, own_value = shared.own_part(query, key, value, own_sink)
        queries += (query,)
        softmaxes += ((own_score, tl.full((1, 1), 1.0, tl.float32), own_value),)
    for first in range(0, seen, BLOCK_T):
        following = shared.load_past(keys, values, blocks, first + BLOCK_T + t, seen, past, d, D)
        updated = ()
        for head in tl.static_range(GROUP):
            updated += (_mix(queries[head], block, first + t < seen, softmaxes[head]),)
        softmaxes = updated
        block = following
    for head in tl.static_range(GROUP):
        _, total, mixed = softmaxes[head]
        tl.store(out + (row * HEADS + kv_head * GROUP + head) * D + d, mixed / total, d < D)
