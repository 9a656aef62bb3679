"""Head norms, RoPE, the cache write and attention in one kernel.

A program reads only earlier positions from the cache and works out the new keys for itself, so none waits for another.
Its loops run to the row's real length.
"""

import triton
import triton.language as tl

from stepgraph.components.kernels.fused.ordering import wait_for_inputs

HIDDEN = tl.constexpr(-1e30)  # a masked score; finite, so that a block with nothing visible makes no NaN
SPAN_ARGUMENTS = ["slots", "starts", "counts", "capacity", "window"]


@triton.jit
def _rope_factors(positions, frequencies, gain, d, D: tl.constexpr):
    """What multiplies an element and its partner half a head away, with the head norm's gain folded in."""
    angles = positions.to(tl.float32) * tl.load(frequencies + d, d < D, other=0.0)
    own, partner = tl.cos(angles), tl.sin(angles) * tl.where(d < D // 2, -1.0, 1.0)
    if gain is not None:
        own *= tl.load(gain + d, d < D, other=0.0).to(tl.float32)
        partner *= tl.load(gain + (d + D // 2) % D, d < D, other=0.0).to(tl.float32)
    return own, partner


@triton.jit
def _rotated(heads, mask, own, partner, eps, d, D: tl.constexpr, NORM: tl.constexpr):
    x = tl.load(heads + d, mask, other=0.0).to(tl.float32)
    y = x * own + tl.load(heads + (d + D // 2) % D, mask, other=0.0).to(tl.float32) * partner
    if NORM:
        y *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / D + eps)
    return y


@triton.jit
def _load_past(keys, values, t, end, capacity, d, D: tl.constexpr):
    """Positions `t` below `end`, all within one lap of the ring. It divides once, not for each position."""
    index = t - end // capacity * capacity
    place, mask = tl.where(index < 0, index + capacity, index) * D + d, (t < end) & (d < D)
    return tl.load(keys + place, mask, other=0.0), tl.load(values + place, mask, other=0.0)


@triton.jit
def _mix(query, keys, values, visible, best, total, mixed):
    """One block of a running softmax: `best` score so far, `total` weight and `mixed` values relative to it."""
    scores = tl.where(visible, tl.dot(query, tl.trans(keys), input_precision="ieee"), HIDDEN)
    new_best = tl.maximum(best, tl.max(scores, 1, keep_dims=True))
    weights, decay = tl.exp(scores - new_best), tl.exp(best - new_best)
    mixed = tl.dot(weights.to(values.dtype), values, mixed * decay, input_precision="ieee")
    return new_best, total * decay + tl.sum(weights, 1, keep_dims=True), mixed


@triton.jit(do_not_specialize=SPAN_ARGUMENTS)
def attend_one(
    qkv, query_gain, key_gain, frequencies, keys, values, out, slots, starts, counts, capacity, window, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_T: tl.constexpr, ONE_BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One head of one token. The first block of the cache is on its way before the wait."""
    head, row = tl.program_id(0), tl.program_id(1)
    kv_head = head // (HEADS // KV_HEADS)
    d, t = tl.arange(0, BLOCK_D)[None, :], tl.arange(0, BLOCK_T)[:, None]
    real = tl.load(counts + row) > 0
    position = tl.where(real, tl.load(starts + row), 0).to(tl.int32)
    oldest = tl.maximum(position - window + 1, 0)
    base = (tl.load(slots + row) * KV_HEADS + kv_head) * capacity * D
    keys, values = keys + base, values + base
    first_keys, first_values = _load_past(keys, values, oldest + t, position, capacity, d, D)
    query_own, query_partner = _rope_factors(position, frequencies, query_gain, d, D)
    key_own, key_partner = _rope_factors(position, frequencies, key_gain, d, D)
    wait_for_inputs(PDL, RELEASE_EARLY=True)

    qkv += row * (HEADS + 2 * KV_HEADS) * D
    value = tl.load(qkv + (HEADS + KV_HEADS + kv_head) * D + d, d < D, other=0.0)
    query = _rotated(qkv + head * D, d < D, query_own, query_partner, eps, d, D, query_gain is not None) * scale
    key = _rotated(qkv + (HEADS + kv_head) * D, d < D, key_own, key_partner, eps, d, D, key_gain is not None)
    key = key.to(value.dtype)

    own_score = tl.sum(query * key.to(tl.float32), 1, keep_dims=True)
    out += (row * HEADS + head) * D
    if ONE_BLOCK:  # too little work to repay the set-up of tensor cores
        scores = tl.where(oldest + t < position, tl.sum(first_keys.to(tl.float32) * query, 1, keep_dims=True), HIDDEN)
        best = tl.maximum(own_score, tl.max(scores, 0, keep_dims=True))
        weights, own_weight = tl.exp(scores - best), tl.exp(own_score - best)
        mixed = own_weight * value.to(tl.float32) + tl.sum(weights * first_values.to(tl.float32), 0, keep_dims=True)
        tl.store(out + d, mixed / (own_weight + tl.sum(weights, 0, keep_dims=True)), d < D)
    else:  # tl.dot takes 16 queries or more, so this one is repeated
        copy, across = tl.arange(0, 16)[:, None], tl.arange(0, BLOCK_T)[None, :]
        queries = tl.broadcast_to(query, (16, BLOCK_D)).to(value.dtype)
        best, total = tl.broadcast_to(own_score, (16, 1)), tl.full((16, 1), 1.0, tl.float32)
        mixed = tl.broadcast_to(value.to(tl.float32), (16, BLOCK_D))
        best, total, mixed = _mix(queries, first_keys, first_values, oldest + across < position, best, total, mixed)
        for block in range(oldest + BLOCK_T, position, BLOCK_T):
            past_keys, past_values = _load_past(keys, values, block + t, position, capacity, d, D)
            best, total, mixed = _mix(queries, past_keys, past_values, block + across < position, best, total, mixed)
        tl.store(out + copy * D + d, mixed / total, (copy == 0) & (d < D))

    writes = (d < D) & real & (head % (HEADS // KV_HEADS) == 0)
    tl.store(keys + position % capacity * D + d, key, writes)
    tl.store(values + position % capacity * D + d, value, writes)


@triton.jit(do_not_specialize=[*SPAN_ARGUMENTS, "steps"])
def attend_many(
    qkv, query_gain, key_gain, frequencies, keys, values, out, slots, starts, counts, capacity, window, scale, eps,
    steps, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_T: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One head of a block of a row's tokens, on tensor cores."""
    TOKEN: tl.constexpr = (HEADS + 2 * KV_HEADS) * D
    head, row, own_block = tl.program_id(0), tl.program_id(1), tl.program_id(2) * BLOCK_Q
    kv_head = head // (HEADS // KV_HEADS)
    d, q = tl.arange(0, BLOCK_D)[None, :], own_block + tl.arange(0, BLOCK_Q)[:, None]
    count = tl.load(counts + row).to(tl.int32)
    start = tl.where(own_block < count, tl.load(starts + row), 0).to(tl.int32)
    base = (tl.load(slots + row) * KV_HEADS + kv_head) * capacity * D
    keys, values = keys + base, values + base
    own, partner = _rope_factors(start + q, frequencies, query_gain, d, D)
    key_own, key_partner = _rope_factors(start + q, frequencies, key_gain, d, D)
    wait_for_inputs(PDL)

    qkv += row * steps * TOKEN
    new_keys, new_values = qkv + (HEADS + kv_head) * D, qkv + (HEADS + KV_HEADS + kv_head) * D
    real = (q < count) & (d < D)
    value = tl.load(new_values + q * TOKEN + d, real, other=0.0)
    query = _rotated(qkv + q * TOKEN + head * D, real, own, partner, eps, d, D, query_gain is not None) * scale
    key = _rotated(new_keys + q * TOKEN, real, key_own, key_partner, eps, d, D, key_gain is not None)
    query, key = query.to(value.dtype), key.to(value.dtype)
    if head % (HEADS // KV_HEADS) == 0:
        tl.store(keys + (start + q) % capacity * D + d, key, real)
        tl.store(values + (start + q) % capacity * D + d, value, real)

    best = tl.full((BLOCK_Q, 1), HIDDEN, tl.float32)
    total, mixed = tl.zeros((BLOCK_Q, 1), tl.float32), tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)
    ages = q - own_block - tl.arange(0, BLOCK_Q)[None, :]
    best, total, mixed = _mix(query, key, value, (ages >= 0) & (ages < window), best, total, mixed)
    for block in range(0, own_block, BLOCK_Q):  # this pass's earlier tokens
        j = block + tl.arange(0, BLOCK_Q)
        mask = (j[:, None] < count) & (d < D)
        key_own, key_partner = _rope_factors(start + j[:, None], frequencies, key_gain, d, D)
        earlier = _rotated(new_keys + j[:, None] * TOKEN, mask, key_own, key_partner, eps, d, D, key_gain is not None)
        earlier_values = tl.load(new_values + j[:, None] * TOKEN + d, mask, other=0.0)
        near = q - j[None, :] < window
        best, total, mixed = _mix(query, earlier.to(key.dtype), earlier_values, near, best, total, mixed)
    for block in range(tl.maximum(start + own_block - window + 1, 0), start, BLOCK_T):
        t = block + tl.arange(0, BLOCK_T)
        past_keys, past_values = _load_past(keys, values, t[:, None], start, capacity, d, D)
        visible = (t[None, :] < start) & (start + q - t[None, :] < window)
        best, total, mixed = _mix(query, past_keys, past_values, visible, best, total, mixed)
    tl.store(out + ((row * steps + q) * HEADS + head) * D + d, mixed / total, (q < steps) & (d < D))
