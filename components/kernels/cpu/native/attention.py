"""Attention over the cache. It reads only the positions that a token sees, where they lie."""

import math

from numpy import float32

from ..operations import MOST_GROUP_HEADS, Attend, StoreKeys, WeightType
from .curves import ONE, ZERO, exp
from .language import (
    address_of,
    compiled,
    floats_at,
    inlined,
    longs_at,
    reader_of,
    share_of,
    token_of,
)
from .products import add_dot_products, whole_tiles
from .tiles import MIXED_WIDTH, add_weighted_rows
from .tokenwise import inverse_deviation
from .vectors import (
    clear_values,
    copy_values,
    highest_of,
    scale_values,
    sum_of,
)

KEYS_AT_ONCE = 64  # their keys and values stay in cache for all the heads of a group
KEYS_AHEAD = 16  # that are fetched while others are read
FLOAT32 = int(WeightType.FLOAT32)
PADDING = -1  # in place of a row
LOWEST_SCORE = float32(-3e38)

read_store_keys = reader_of(StoreKeys)
read_attend = reader_of(Attend)


@compiled
def _row_and_step(batch, steps, token):
    """Return the row of the batch that a token belongs to, or `PADDING`, and its place among that row's tokens."""
    if address_of(batch.offsets) == 0:
        row, step = divmod(token, steps)
        return (row if step < batch.counts[row] else PADDING), step
    for row in range(batch.rows):
        step = token - batch.offsets[row]
        if 0 <= step < batch.counts[row]:
            return row, step
    return PADDING, 0


@inlined
def _pinned_in(cache, slot):
    return cache.pinned[slot] if address_of(cache.pinned) else 0


@inlined
def _offset_of(cache, slot, position):
    """Return where the first head's key for a position is, in values from `cache.keys`."""
    index = position
    if index >= cache.capacity:
        pinned = _pinned_in(cache, slot)
        index = pinned + (position - pinned) % (cache.capacity - pinned)
    if address_of(cache.block_table) == 0:
        return slot * cache.home_stride + index * cache.place_stride
    block, place = divmod(index, cache.block_positions)
    return cache.block_table[slot * cache.table_stride + block] * cache.home_stride + place * cache.place_stride


@compiled
def _rotate(out, head, gain, eps, cosines, sines, head_dim):
    """Write a head after its norm, if it has a `gain`, and RoPE."""
    if address_of(gain):
        factor = inverse_deviation(head, ZERO, head_dim, eps)
        for channel in range(head_dim):
            out[channel] = head[channel] * factor * gain[channel]
    else:
        copy_values(out, head, head_dim)
    half = head_dim // 2
    for channel in range(half):
        first = out[channel]
        second = out[half + channel]
        out[channel] = first * cosines[channel] - second * sines[channel]
        out[half + channel] = second * cosines[channel] + first * sines[channel]


@compiled
def store_keys(address, task, tasks, scratch):
    op = read_store_keys(address)
    batch = op.batch
    heads, kv_heads, head_dim = op.sizes
    cosines = floats_at(scratch)
    sines = cosines + head_dim
    rope_start = batch.rope_start if address_of(batch.rope_start) else batch.start
    for token in share_of(batch.tokens, task, tasks):
        row, step = _row_and_step(batch, op.qkv.steps, token)
        if row == PADDING:
            continue
        for channel in range(head_dim // 2):
            angle = float32(rope_start[row] + step) * op.frequencies[channel]
            cosines[channel] = math.cos(angle)
            sines[channel] = math.sin(angle)

        qkv = token_of(op.qkv, token)
        queries = token_of(op.queries, token)
        for head in range(heads):
            _rotate(queries + head * head_dim, qkv + head * head_dim, op.query_gain, op.eps, cosines, sines, head_dim)
        offset = _offset_of(op.cache, batch.slots[row], batch.start[row] + step)
        for head in range(kv_heads):
            place = offset + head * op.cache.head_stride
            key = qkv + (heads + head) * head_dim
            _rotate(op.cache.keys + place, key, op.key_gain, op.eps, cosines, sines, head_dim)
            copy_values(op.cache.values + place, key + kv_heads * head_dim, head_dim)


@compiled
def _exponentiate(scores, count, scale, highest):
    """Turn dot products into the softmax's weights, taken from the highest score so far. Return that score."""
    scale_values(scores, scale, count)
    highest = max(highest, highest_of(scores, count))
    for key in range(count):
        scores[key] = exp(scores[key] - highest)
    return highest


@compiled
def _add_values(out, value_list, weights, count, head_dim):
    whole = head_dim // MIXED_WIDTH * MIXED_WIDTH
    for channel in range(0, whole, MIXED_WIDTH):
        add_weighted_rows(out + channel, value_list, 4 * channel, weights, count)
    if whole < head_dim:
        for key in range(count):
            value = floats_at(value_list[key])
            weight = weights[key]
            for channel in range(whole, head_dim):
                out[channel] += weight * value[channel]


@inlined
def _attend_group(op, queries, out, slot, position, kv_head, scratch):
    """Run the query heads that share a head of keys. The softmax takes the keys in parts, and rescales as it goes."""
    heads, kv_heads, head_dim = op.sizes
    group = heads // kv_heads
    cache = op.cache
    key_list = longs_at(scratch)
    value_list = key_list + KEYS_AT_ONCE
    query_list = value_list + KEYS_AT_ONCE
    highest = floats_at(address_of(query_list + MOST_GROUP_HEADS))  # [group]: each head's highest score so far
    totals = highest + MOST_GROUP_HEADS  # [group]: of its weights so far
    scores = totals + MOST_GROUP_HEADS  # [group, KEYS_AT_ONCE]
    for head in range(group):
        query_list[head] = address_of(queries + head * head_dim)
        highest[head] = LOWEST_SCORE
        totals[head] = ZERO

    # The token sees the pinned positions from `seen` on, and the others from `first_recent` on.
    pinned = _pinned_in(cache, slot)
    seen = max(position - op.reach + 1, 0)
    first_recent = max(position - (cache.window - pinned) + 1, pinned)
    count = 0
    if address_of(op.sink):
        key_list[0] = address_of(op.sink + kv_head * head_dim)
        value_list[0] = address_of(op.sink + (kv_heads + kv_head) * head_dim)
        count = 1
    while seen <= position:
        while seen <= position and count < KEYS_AT_ONCE:
            if seen >= pinned:
                seen = max(seen, first_recent)
            place = _offset_of(cache, slot, seen) + kv_head * cache.head_stride
            key_list[count] = address_of(cache.keys + place)
            value_list[count] = address_of(cache.values + place)
            count += 1
            seen += 1
        for key in range(count, whole_tiles(count)):
            key_list[key] = key_list[0]

        clear_values(scores, group * KEYS_AT_ONCE)
        keys = (key_list, whole_tiles(count), 0)
        ahead = 4 * KEYS_AHEAD * cache.place_stride
        add_dot_products(FLOAT32, keys, (query_list, group, 0), head_dim, 1, ahead, scores, KEYS_AT_ONCE)
        for head in range(group):
            weights = scores + head * KEYS_AT_ONCE
            new_highest = _exponentiate(weights, count, op.scale, highest[head])
            fading = exp(highest[head] - new_highest)
            highest[head] = new_highest
            totals[head] = totals[head] * fading + sum_of(weights, count)
            scale_values(out + head * head_dim, fading, head_dim)
            _add_values(out + head * head_dim, value_list, weights, count, head_dim)
        count = 0
    for head in range(group):
        scale_values(out + head * head_dim, ONE / totals[head], head_dim)


@compiled
def attend(address, task, tasks, scratch):
    """A task's tokens share a head of keys where they can, so that those stay in cache."""
    op = read_attend(address)
    batch = op.batch
    heads, kv_heads, head_dim = op.sizes
    group_width = heads // kv_heads * head_dim
    for item in share_of(kv_heads * batch.tokens, task, tasks):
        kv_head, token = divmod(item, batch.tokens)
        out = token_of(op.out, token) + kv_head * group_width
        clear_values(out, group_width)
        row, step = _row_and_step(batch, op.out.steps, token)
        if row != PADDING:
            queries = token_of(op.queries, token) + kv_head * group_width
            _attend_group(op, queries, out, batch.slots[row], batch.start[row] + step, kv_head, scratch)
