"""Head norms, RoPE, the cache write and attention in one kernel.

A program reads only earlier positions from the cache and works out the new keys for itself, so none waits for another.
Its loops run to the row's real length.
"""

import triton
import triton.language as tl

from . import attention_parts as shared
from .ordering import keep_above, release_next, wait_for_inputs

PART_PADDING = tl.constexpr(4)  # values after a part's result; the first is the log of its total weight


@triton.jit
def _merge_if_last(partial, arrivals, out, used, d, PARTS: tl.constexpr, D: tl.constexpr):
    """In the parts' own order, so the bits don't depend on who came last."""
    tl.debug_barrier()
    if tl.atomic_add(arrivals, 1, sem="acq_rel") == used - 1:
        part = tl.arange(0, PARTS)[:, None]
        starts = partial + part * (D + PART_PADDING)
        sums = tl.load(starts + D, part < used, other=shared.HIDDEN, cache_modifier=".cg")
        results = tl.load(starts + d, (part < used) & (d < D), other=0.0, cache_modifier=".cg")
        weights = tl.exp(sums - tl.max(sums))
        tl.store(out + d, tl.sum(weights * results, 0, keep_dims=True) / tl.sum(weights), d < D)
        tl.store(arrivals, 0)


@triton.jit(do_not_specialize=shared.BATCH_ARGUMENTS)
def attend_decode(
    qkv, query_gain, key_gain, frequencies, sink, keys, values, key_scales, value_scales, out,
    slots, starts, counts, rope_starts, block_table, pins, capacity, window, sliding, scale, eps, partial, arrivals,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_T: tl.constexpr, ONE_BLOCK: tl.constexpr, PARTS: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One head of one token. The first block of the cache is on its way before the wait.

    Past one block, up to `PARTS` programs share the positions. Each leaves its result in `partial`, and the last to
    finish merges them.
    """
    release_next(True, PDL)
    head, row, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    kv_head = head // (HEADS // KV_HEADS)
    d, t = tl.arange(0, BLOCK_D)[None, :], tl.arange(0, BLOCK_T)[:, None]
    COPIES: tl.constexpr = BLOCK_T if ONE_BLOCK else 1  # a copy of the token for each position saves layout conversions
    own_d, is_first = tl.broadcast_to(d, (COPIES, BLOCK_D)), tl.arange(0, COPIES)[:, None] == 0
    slot, real = tl.load(slots + row), tl.load(counts + row) > 0
    position, pinned = tl.where(real, tl.load(starts + row), 0).to(tl.int32), shared.pinned_of(pins, slot)
    seen, past = shared.past_of(position, position, pinned, capacity, window, sliding)
    begin, end = 0, seen
    if PARTS > 1:
        share = tl.maximum(tl.cdiv(seen, PARTS * BLOCK_T), 1) * BLOCK_T
        begin, end = part * share, tl.minimum((part + 1) * share, seen)
        if (part > 0) & (begin >= seen):
            return
    keys, values, blocks = shared.locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS, D)
    scales = shared.locate_scales(key_scales, value_scales, slot, kv_head, block_table, capacity, KV_HEADS)
    first_keys, first_values = shared.load_past(keys, values, blocks, begin + t, end, past, d, D)
    first_scales = shared.load_past_scales(scales, blocks, begin + (t if ONE_BLOCK else tl.trans(t)), end, past)
    turned = shared.rope_start_of(position, rope_starts, row)
    query_own, query_partner = shared.rope_factors(turned, frequencies, query_gain, d, D)
    key_own, key_partner = shared.rope_factors(turned, frequencies, key_gain, d, D)
    index = shared.paged(shared.ring_index(position, pinned, capacity), real, blocks)
    place = index * D + own_d
    own_sink = shared.load_sink(sink, kv_head, d, KV_HEADS, D)
    keep_above()
    wait_for_inputs(PDL)

    qkv += row * (HEADS + 2 * KV_HEADS) * D
    value = tl.load(qkv + (HEADS + KV_HEADS + kv_head) * D + own_d, d < D, other=0.0)
    query = shared.load_pairs(qkv + head * D, d < D, own_d, D)
    key = shared.load_pairs(qkv + (HEADS + kv_head) * D, d < D, own_d, D)
    keep_above()
    query = shared.rotated(query, query_own, query_partner, eps, D, query_gain is not None) * scale
    key = shared.rotated(key, key_own, key_partner, eps, D, key_gain is not None).to(value.dtype)
    key, stored_key = shared.as_stored(key, scales)
    value, stored_value = shared.as_stored(value, scales)

    own_score, own_value = shared.own_part(query, key, value, own_sink)
    out += (row * HEADS + head) * D
    if ONE_BLOCK:  # too little work to repay the set-up of tensor cores
        is_own = t == seen  # the window counts the token too, so that row is free
        if len(scales) > 0:
            first_keys = first_keys * first_scales[0]
            first_values = first_values * first_scales[1]
        scores = tl.sum(first_keys.to(tl.float32) * query, 1, keep_dims=True)
        scores = tl.where(t < seen, scores, tl.where(is_own, own_score, shared.HIDDEN))
        weights = tl.exp(scores - tl.max(scores, 0, keep_dims=True))
        mixed = tl.sum(weights * tl.where(is_own, own_value, first_values.to(tl.float32)), 0, keep_dims=True)
        tl.store(out + own_d, mixed / tl.sum(weights, 0, keep_dims=True), is_first & (d < D))
    else:  # tl.dot takes 16 queries or more, so this one is repeated
        copy, across = tl.arange(0, 16)[:, None], tl.arange(0, BLOCK_T)[None, :]
        queries = tl.broadcast_to(query, (16, BLOCK_D)).to(value.dtype)
        best = tl.broadcast_to(tl.where(part == 0, own_score, shared.HIDDEN), (16, 1))
        total = tl.full((16, 1), 1.0, tl.float32) * (part == 0)
        mixed = tl.broadcast_to(own_value * (part == 0), (16, BLOCK_D))
        visible = begin + across < end
        best, total, mixed = shared.mix(queries, first_keys, first_values, first_scales, visible, best, total, mixed)
        for block in range(begin + BLOCK_T, end, BLOCK_T):
            past_keys, past_values = shared.load_past(keys, values, blocks, block + t, end, past, d, D)
            past_scales = shared.load_past_scales(scales, blocks, block + across, end, past)
            in_view = block + across < end
            best, total, mixed = shared.mix(queries, past_keys, past_values, past_scales, in_view, best, total, mixed)
        if PARTS > 1 and seen > share:
            parts = partial + (row * HEADS + head) * PARTS * (D + PART_PADDING)
            tl.store(parts + part * (D + PART_PADDING) + copy * D + d, mixed / total, (copy == 0) & (d < D))
            tl.store(parts + part * (D + PART_PADDING) + D + copy, best + tl.log(total), copy == 0)
            _merge_if_last(parts, arrivals + row * HEADS + head, out, tl.cdiv(seen, share), d, PARTS, D)
        else:
            tl.store(out + copy * D + d, mixed / total, (copy == 0) & (d < D))

    writes = is_first & (d < D) & real & (part == 0) & (head % (HEADS // KV_HEADS) == 0)
    shared.store_new(keys, values, place, stored_key, stored_value, writes)
    writes_scales = is_first & real & (part == 0) & (head % (HEADS // KV_HEADS) == 0)
    shared.store_scales(scales, index, stored_key, stored_value, writes_scales)


@triton.jit(do_not_specialize=[*shared.BATCH_ARGUMENTS, "offsets", "steps"])
def attend_prefill(
    qkv, query_gain, key_gain, frequencies, sink, keys, values, key_scales, value_scales, out,
    slots, starts, counts, rope_starts, block_table, pins, capacity, window, sliding, scale, eps,
    offsets, steps, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_T: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One head of a block of a row's tokens, on tensor cores. With `offsets` the rows are packed."""
    TOKEN: tl.constexpr = (HEADS + 2 * KV_HEADS) * D
    release_next(True, PDL)
    head, row, own_block = tl.program_id(0), tl.program_id(1), tl.program_id(2) * BLOCK_Q
    kv_head = head // (HEADS // KV_HEADS)
    d, q = tl.arange(0, BLOCK_D)[None, :], own_block + tl.arange(0, BLOCK_Q)[:, None]
    slot, count = tl.load(slots + row), tl.load(counts + row).to(tl.int32)
    first_token, written = row * steps, steps
    if offsets is not None:
        if (own_block >= count) & (row + own_block > 0):  # one program always waits, to keep the kernels' order
            return
        first_token, written = tl.load(offsets + row).to(tl.int32), count
    start, pinned = tl.where(own_block < count, tl.load(starts + row), 0).to(tl.int32), shared.pinned_of(pins, slot)
    keys, values, blocks = shared.locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS, D)
    scales = shared.locate_scales(key_scales, value_scales, slot, kv_head, block_table, capacity, KV_HEADS)
    turned = shared.rope_start_of(start, rope_starts, row)
    own, partner = shared.rope_factors(turned + q, frequencies, query_gain, d, D)
    key_own, key_partner = shared.rope_factors(turned + q, frequencies, key_gain, d, D)
    wait_for_inputs(PDL)

    qkv += first_token * TOKEN
    new_keys, new_values = qkv + (HEADS + kv_head) * D, qkv + (HEADS + KV_HEADS + kv_head) * D
    real = (q < count) & (d < D)
    value = tl.load(new_values + q * TOKEN + d, real, other=0.0)
    query = shared.load_pairs(qkv + q * TOKEN + head * D, real, d, D)
    key = shared.load_pairs(new_keys + q * TOKEN, real, d, D)
    query = (shared.rotated(query, own, partner, eps, D, query_gain is not None) * scale).to(value.dtype)
    key = shared.rotated(key, key_own, key_partner, eps, D, key_gain is not None).to(value.dtype)
    key, stored_key = shared.as_stored(key, scales)
    value, stored_value = shared.as_stored(value, scales)
    if head % (HEADS // KV_HEADS) == 0:
        index = shared.paged(shared.ring_index(start + q, pinned, capacity), q < count, blocks)
        shared.store_new(keys, values, index * D + d, stored_key, stored_value, real)
        shared.store_scales(scales, index, stored_key, stored_value, q < count)

    best = tl.full((BLOCK_Q, 1), shared.HIDDEN, tl.float32)
    total, mixed = tl.zeros((BLOCK_Q, 1), tl.float32), tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)
    if sink is not None:
        best, sink_value = shared.sink_of(query, shared.load_sink(sink, kv_head, d, KV_HEADS, D))
        total, mixed = total + 1, mixed + sink_value
    visible = shared.sees(start + q, start + own_block + tl.arange(0, BLOCK_Q)[None, :], pinned, window, sliding)
    best, total, mixed = shared.mix(query, key, value, (), visible, best, total, mixed)
    for block in range(0, own_block, BLOCK_Q):  # this pass's earlier tokens
        j = block + tl.arange(0, BLOCK_Q)
        mask = (j[:, None] < count) & (d < D)
        key_own, key_partner = shared.rope_factors(turned + j[:, None], frequencies, key_gain, d, D)
        pairs = shared.load_pairs(new_keys + j[:, None] * TOKEN, mask, d, D)
        earlier = shared.rotated(pairs, key_own, key_partner, eps, D, key_gain is not None)
        earlier_values = tl.load(new_values + j[:, None] * TOKEN + d, mask, other=0.0)
        near = shared.sees(start + q, start + j[None, :], pinned, window, sliding)
        earlier_keys = shared.as_stored(earlier.to(key.dtype), scales)[0]
        earlier_values = shared.as_stored(earlier_values, scales)[0]
        best, total, mixed = shared.mix(query, earlier_keys, earlier_values, (), near, best, total, mixed)
    # The block's first token sees furthest.
    seen, past = shared.past_of(start + own_block, start, pinned, capacity, window, sliding)
    for block in range(0, seen, BLOCK_T):
        t = block + tl.arange(0, BLOCK_T)
        past_keys, past_values = shared.load_past(keys, values, blocks, t[:, None], seen, past, d, D)
        past_scales = shared.load_past_scales(scales, blocks, t[None, :], seen, past)
        others = shared.past_positions(t[None, :], start, seen, past)
        in_view = (t[None, :] < seen) & shared.sees(start + q, others, pinned, window, sliding)
        best, total, mixed = shared.mix(query, past_keys, past_values, past_scales, in_view, best, total, mixed)
    tl.store(out + ((first_token + q) * HEADS + head) * D + d, mixed / total, (q < written) & (d < D))
