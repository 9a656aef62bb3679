"""Head norms, RoPE, the cache write and attention for one token of each of a few rows, in one kernel.

A program has one head, and each of its warps some positions. Past `LEAST_SHARE` positions, several programs share a
head's. Each leaves its result in `partial`, `[rows, heads, PARTS, D + 4]`, and the last to finish merges them.
"""

import triton
import triton.language as tl

from . import attention_parts as shared, lane_attention as lanes
from .lane_products import dot
from .ordering import keep_above, release_next, wait_for_inputs


@triton.jit
def _load_block(keys, values, blocks, first, end, past, POSITIONS: tl.constexpr, D: tl.constexpr):
    past_keys, past_values = (), ()
    for t in tl.static_range(POSITIONS):
        place = shared.past_place(blocks, first + t, end, past) * D
        past_keys += (lanes.load_head(keys + place, first + t < end, D),)
        past_values += (lanes.load_head(values + place, first + t < end, D),)
    return past_keys, past_values


@triton.jit(do_not_specialize=shared.BATCH_ARGUMENTS)
def attend_decode(
    qkv, query_gain, key_gain, frequencies, sink, keys, values, out,
    slots, starts, counts, rope_starts, block_table, pins, capacity, window, sliding, scale, eps, partial, arrivals,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    WARPS: tl.constexpr, POSITIONS: tl.constexpr, PARTS: tl.constexpr, LEAST_SHARE: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """The first `POSITIONS` of each warp are on their way before the wait."""
    BLOCK_T: tl.constexpr = WARPS * POSITIONS
    dtype: tl.constexpr = qkv.dtype.element_ty
    release_next(True, PDL)
    head, row, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    kv_head, warp = head // (HEADS // KV_HEADS), tl.arange(0, WARPS)[:, None]
    slot, real = tl.load(slots + row), tl.load(counts + row) > 0
    position, pinned = tl.where(real, tl.load(starts + row), 0).to(tl.int32), shared.pinned_of(pins, slot)
    seen, past = shared.past_of(position, position, pinned, capacity, window, sliding)
    begin, end = 0, seen
    if PARTS > 1:
        share = tl.maximum(tl.cdiv(seen, PARTS * BLOCK_T) * BLOCK_T, LEAST_SHARE)
        begin, end = part * share, tl.minimum((part + 1) * share, seen)
        if (part > 0) & (begin >= seen):
            return
    keys, values, blocks = shared.locate_head(keys, values, slot, kv_head, block_table, capacity, KV_HEADS, D)
    first, lane_position = warp * POSITIONS, lanes.position_of_lane(POSITIONS)
    block = _load_block(keys, values, blocks, begin + first, end, past, POSITIONS, D)
    turned, each_warp = shared.rope_start_of(position, rope_starts, row), 0 * warp
    query_factors = lanes.rope_factors(turned, frequencies, query_gain, each_warp, D)
    key_factors = lanes.rope_factors(turned, frequencies, key_gain, each_warp, D)
    place = shared.paged(shared.ring_index(position, pinned, capacity), real, blocks) * D + each_warp
    if sink is not None:
        sink_key = lanes.load_floats(sink + kv_head * D + each_warp, D)
        sink_value = lanes.load_floats(sink + (KV_HEADS + kv_head) * D + each_warp, D)
    keep_above()
    wait_for_inputs(PDL)

    qkv += row * (HEADS + 2 * KV_HEADS) * D + each_warp
    query_pairs, key_pairs = lanes.load_pairs(qkv + head * D, D), lanes.load_pairs(qkv + (HEADS + kv_head) * D, D)
    value = lanes.load_floats(qkv + (HEADS + KV_HEADS + kv_head) * D, D)
    keep_above()
    query, norm = lanes.rotated(query_pairs, query_factors, eps, D, query_gain is not None)
    key, key_norm = lanes.rotated(key_pairs, key_factors, eps, D, key_gain is not None)
    scale *= norm
    # The first warp of all begins with the token itself, and the second with the sink.
    best, mixed, begins = lanes.over_lanes(dot(query, key)) * (key_norm * scale), value, (part == 0) & (warp == 0)
    if sink is not None:
        best, mixed = tl.where(warp == 0, best, lanes.over_lanes(dot(query, sink_key)) * scale), ()
        for i in tl.static_range(lanes.VALUES):
            mixed += (tl.where(warp == 0, value[i], sink_value[i]),)
        begins = (part == 0) & (warp < 2)
    best, total = tl.where(begins, best, shared.HIDDEN), tl.broadcast_to(begins.to(tl.float32), best.shape)
    visible, mixed = begin + first + lane_position < end, lanes.times(mixed, total)
    best, total, mixed = lanes.mix(query, scale, block[0], block[1], visible, best, total, mixed, dtype)
    for start in range(begin + BLOCK_T, end, BLOCK_T):
        later = _load_block(keys, values, blocks, start + first, end, past, POSITIONS, D)
        keep_above()
        visible = start + first + lane_position < end
        best, total, mixed = lanes.mix(query, scale, later[0], later[1], visible, best, total, mixed, dtype)
    highest = tl.max(best, 0, keep_dims=True)
    weight = tl.exp(best - highest)
    total = tl.sum(total * weight, 0, keep_dims=True)
    result = tl.sum(lanes.joined(lanes.times(mixed, weight / total)), 0)

    writes = real & (part == 0) & (warp == 0) & (head % (HEADS // KV_HEADS) == 0)
    lanes.store_head(keys + place, lanes.times(key, key_norm), writes, D)
    lanes.store_head(values + place, value, writes, D)
    d, number = tl.arange(0, lanes.LANES * lanes.VALUES), row * HEADS + head
    if PARTS > 1:  # noqa: SIM102 (the outer test is made when compiling)
        if seen > share:
            partial += number * PARTS * (D + 4)
            tl.store(partial + part * (D + 4) + d, result, d < D)
            tl.store(partial + part * (D + 4) + D, tl.max(highest + tl.log(total)))
            _merge_if_last(partial, arrivals + number, out + number * D, tl.cdiv(seen, share), PARTS, D)
            return
    tl.store(out + number * D + d, result, d < D)


@triton.jit
def _merge_if_last(partial, arrivals, out, used, PARTS: tl.constexpr, D: tl.constexpr):
    """In the parts' own order, so the bits don't depend on who came last."""
    tl.debug_barrier()
    if tl.atomic_add(arrivals, 1, sem="acq_rel") == used - 1:
        part, d = tl.arange(0, PARTS)[:, None], tl.arange(0, lanes.LANES * lanes.VALUES)[None, :]
        starts = partial + part * (D + 4)
        sums = tl.load(starts + D, part < used, other=shared.HIDDEN, cache_modifier=".cg")
        results = tl.load(starts + d, (part < used) & (d < D), other=0.0, cache_modifier=".cg")
        weights = tl.exp(sums - tl.max(sums))
        tl.store(out + d, tl.sum(weights * results, 0, keep_dims=True) / tl.sum(weights), d < D)
        tl.store(arrivals, 0)
