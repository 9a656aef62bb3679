"""Attention in the persistent kernel: head norms, RoPE, the cache write, and a softmax over the earlier positions.

One program takes one head of one row. Its threads form teams, each of which holds one position's key and value at a
time, with eight elements in a thread. They load their first round of positions before the query arrives. A long
context is split among up to eight programs, of which the first merges the results.

Every head of a group writes the group's new key and value, with the same bits. So a depth stack's later passes read
only what their own program wrote, and need no fence.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ..fused import attention_parts as shared
from . import plan, ptx
from .lanes import add_across_lanes, dot
from .mailboxes import begin_receiving, box, deliver, finish_receiving, receive
from .operations import address, number
from .rotation import first_element, load_constants, norm_factor, rope_factors, rotate
from .softmax import Softmax, load_warp_softmaxes, masked, merge, mix, store_warp_softmax

MOST_HEAD_LOADS = gl.constexpr(plan.MOST_HEAD_LOADS)
MOST_SPLIT_BITS = gl.constexpr(3)  # so up to eight programs share the positions of one head


class Context(NamedTuple):
    """The fields of a `Batch` and a `LayerCache` that all layers share. A depth stack has only the first four."""

    rows: gl.tensor
    frequencies: gl.tensor
    capacity: gl.tensor
    window: gl.tensor
    slots: gl.tensor
    starts: gl.tensor
    counts: gl.tensor
    rope_starts: gl.tensor
    pins: gl.tensor
    block_table: gl.tensor


class View(NamedTuple):
    """What one token sees of one KV head, and where."""

    is_real: gl.tensor  # padding sees nothing and writes nothing
    rope_position: gl.tensor
    seen: gl.tensor  # how many earlier positions
    own_index: gl.tensor
    first_key: gl.tensor  # the address of index 0
    first_value: gl.tensor
    past: gl.tuple  # from `past_of`, or empty if positions are their own indices
    blocks: gl.tuple  # from `locate_head`


class Split(NamedTuple):
    """One program's part of a head's seen positions."""

    number: gl.tensor
    of: gl.tensor  # how many splits the head has
    begin: gl.tensor
    end: gl.tensor


@gluon.jit
def attend(mail, operation, following, context, ATTENTION: gl.constexpr):
    """Receive `[tokens, qkv]`, and deliver this program's heads of `[tokens, heads * head_dim]`.

    `following` is the next operation, or this one again at the end of a launch.
    """
    heads = context.rows * ATTENTION.heads
    split_bits = 0  # a head has 2 ** split_bits programs, of which a short context uses only the first
    if ATTENTION.depth_positions is None:
        for bits in gl.static_range(1, MOST_SPLIT_BITS + 1):
            split_bits += ((heads << bits) <= plan.PROGRAMS).to(gl.int32)
    for unit in range(gl.program_id(0), heads << split_bits, plan.PROGRAMS):
        row = (unit >> split_bits) // ATTENTION.heads
        head = (unit >> split_bits) % ATTENTION.heads
        for step in range(number(operation, "steps")):
            constants = load_constants(operation, context.frequencies, ATTENTION)
            view = _find_view(operation, context, row, head, step, ATTENTION)
            split = _find_split(view.seen, unit, split_bits, ATTENTION)
            if split.number < split.of:
                token = step * context.rows + row
                _attend_head(mail, operation, following, constants, view, split, token, head, ATTENTION)


@gluon.jit
def _find_split(seen, unit, split_bits, ATTENTION: gl.constexpr):
    """This program's split. A head takes the smallest power of two of them whose early loads reach all it sees."""
    if ATTENTION.depth_positions is None:
        EARLY_POSITIONS: gl.constexpr = ATTENTION.early_loads * ATTENTION.teams
        used_bits = 0
        for bits in gl.static_range(MOST_SPLIT_BITS):
            used_bits += ((bits < split_bits) & (seen > (EARLY_POSITIONS << bits))).to(gl.int32)
        own = unit & ((1 << split_bits) - 1)
        return Split(own, 1 << used_bits, (own * seen) >> used_bits, ((own + 1) * seen) >> used_bits)
    else:
        return Split(gl.to_tensor(0), gl.to_tensor(1), gl.to_tensor(0), seen)


@gluon.jit
def _find_view(operation, context, row, head, step, ATTENTION: gl.constexpr):
    """A backbone's row finds its place as in the other attention kernels. A depth stack's is in the operation."""
    if ATTENTION.depth_positions is None:
        slot = gl.load(context.slots + row)
        is_real = gl.load(context.counts + row) > 0
        position = gl.where(is_real, gl.load(context.starts + row), 0).to(gl.int32)
        rope_position = shared.rope_start_of(position, context.rope_starts, row)
        pinned = shared.pinned_of(context.pins, slot)
        sliding = number(operation, "sliding_window")
        seen, past = shared.past_of(position, position, pinned, context.capacity, context.window, sliding)
        own_index = shared.ring_index(position, pinned, context.capacity)
    else:
        slot = row
        is_real = gl.to_tensor(True)
        seen = number(operation, "position") + step
        rope_position = seen
        own_index = seen
        past = ()
    keys, values, blocks = shared.locate_head(
        address(operation, "keys").to(gl.pointer_type(gl.bfloat16)),
        address(operation, "values").to(gl.pointer_type(gl.bfloat16)),
        slot, head // (ATTENTION.heads // ATTENTION.kv_heads), context.block_table, context.capacity,
        ATTENTION.kv_heads, ATTENTION.head_dim,
    )  # fmt: skip
    return View(is_real, rope_position, seen, own_index, keys, values, past, blocks)


@gluon.jit
def _attend_head(mail, operation, following, constants, view, split, token, head, ATTENTION: gl.constexpr):
    """One split of one head of one token. All that needs no query comes first, while the query is on its way."""
    D: gl.constexpr = ATTENTION.head_dim
    keys, values, visible = _load_round(view, split.begin, split.end, ATTENTION.early_loads, ATTENTION)
    addresses, wanted = _head_addresses(box(mail, operation, "qkv_box"), token, head, ATTENTION)
    received = begin_receiving(addresses, wanted)
    query_factors, key_factors = rope_factors(constants, view.rope_position, ATTENTION)
    own_place = shared.paged(view.own_index, view.is_real, view.blocks) * D + first_element(ATTENTION)
    attended = box(mail, operation, "attended_box") + (token * ATTENTION.heads + head) * D * 2
    splits_box = box(mail, operation, "splits_box")
    next_layer = address(following, "keys") - address(operation, "keys")
    query_words, key_words, value = finish_receiving(mail, addresses, received)

    query, query_squares = rotate(query_words, query_factors, ATTENTION)
    key, key_squares = rotate(key_words, key_factors, ATTENTION)
    sums = add_across_lanes((query_squares, key_squares, dot(query, key)) + _dots(query, keys), 1, ATTENTION.lanes)
    query_scale = norm_factor(sums[0], ATTENTION) * (ATTENTION.scale * ptx.LOG2_E)  # so that a weight is 2 ** score
    key_scale = norm_factor(sums[1], ATTENTION)

    # The token itself is one more position, which only one team counts.
    sees_itself = (split.number == 0) & (ptx.thread() < ATTENTION.lanes)
    scores = masked((sums[2] * key_scale,) + sums[3:], query_scale, (sees_itself,) + visible)
    softmax = mix(scores, (value,) + values, ATTENTION)
    if ATTENTION.depth_positions is None:
        first_late = split.begin + ATTENTION.early_loads * ATTENTION.teams
        for first in range(first_late, split.end, MOST_HEAD_LOADS * ATTENTION.teams):
            softmax = _add_round(softmax, query, query_scale, view, first, split.end, ATTENTION)
    store_warp_softmax(softmax, ATTENTION)
    ptx.sync_compute_warps()

    if ptx.warp() * 64 < D:
        _finish_head(mail, attended, splits_box, split, ATTENTION)
    elif ATTENTION.depth_positions is None:
        _prefetch_next_layer(view, split, next_layer, ATTENTION)
    if view.is_real & (split.number == 0) & (ptx.thread() >= plan.THREADS - ATTENTION.lanes):
        words = ()
        for i in gl.static_range(0, 8, 2):
            words += (ptx.pack(key[i] * key_scale, key[i + 1] * key_scale),)
        ptx.store_relaxed(view.first_key + own_place, words)
        ptx.store_relaxed(view.first_value + own_place, value)
    ptx.sync_compute_warps()  # the scratch is free again, and all threads see the cache's new position


@gluon.jit
def _finish_head(mail, attended, splits_box, split, ATTENTION: gl.constexpr):
    """In the first warps: merge all the warps' results. A thread finishes two elements."""
    finishes = ptx.thread() * 2 < ATTENTION.head_dim
    merged = merge(load_warp_softmaxes(ATTENTION))
    if ATTENTION.depth_positions is None:  # noqa: SIM102 (the outer test is made when compiling)
        if split.of > 1:
            merged = _merge_splits(mail, splits_box, merged, split, finishes, ATTENTION)
    if finishes & (split.number == 0):
        share = ptx.reciprocal(merged.weight)
        deliver(attended + ptx.thread() * 4, (ptx.pack(merged.mixed[0] * share, merged.mixed[1] * share),))


@gluon.jit
def _prefetch_next_layer(view, split, next_layer, ATTENTION: gl.constexpr):
    """In the other warps: ask L2 for the split's first positions in the next layer, which is so many bytes further."""
    own = split.begin + (plan.THREADS - 1 - ptx.thread())
    if (own < split.end) & (next_layer != 0):
        place = _place_of(view, own, gl.to_tensor(True), ATTENTION)
        for line in gl.static_range(0, ATTENTION.head_dim, 64):
            ptx.prefetch_to_l2((view.first_key + place + line).to(gl.int64) + next_layer)
            ptx.prefetch_to_l2((view.first_value + place + line).to(gl.int64) + next_layer)


@gluon.jit
def _place_of(view, seen_number, exists, ATTENTION: gl.constexpr):
    """How many elements the key of one of the seen positions is from `view.first_key`."""
    index = seen_number
    if len(view.past) > 0:
        index = shared.past_index(seen_number, view.past)
    return shared.paged(index, exists, view.blocks) * ATTENTION.head_dim


@gluon.jit
def _load_round(view, first, end, LOADS: gl.constexpr, ATTENTION: gl.constexpr):
    """This team's keys and values among the seen positions from number `first` on, and which are before `end`."""
    places = ()
    visible = ()
    for i in gl.static_range(LOADS):
        own = first + i * ATTENTION.teams + ptx.thread() // ATTENTION.lanes
        visible += (own < end,)
        places += (_place_of(view, own, visible[i], ATTENTION) + first_element(ATTENTION),)
    keys = ()
    values = ()
    for i in gl.static_range(LOADS):
        keys += (ptx.load_relaxed(view.first_key + places[i], visible[i], ptx.four_times(0)),)
        values += (ptx.load_relaxed(view.first_value + places[i], visible[i], ptx.four_times(0)),)
    return keys, values, visible


@gluon.jit
def _head_addresses(qkv_box, token, head, ATTENTION: gl.constexpr):
    """Where this thread's elements of the query, the key and the value arrive. All of them are wanted."""
    HEAD_BYTES: gl.constexpr = ATTENTION.head_dim * 2
    heads = qkv_box + token * (ATTENTION.heads + 2 * ATTENTION.kv_heads) * HEAD_BYTES + first_element(ATTENTION) * 2
    query = heads + head * HEAD_BYTES
    key = heads + (ATTENTION.heads + head // (ATTENTION.heads // ATTENTION.kv_heads)) * HEAD_BYTES
    value = key + ATTENTION.kv_heads * HEAD_BYTES
    always = gl.to_tensor(True)
    return (query, key, value), (always, always, always)


@gluon.jit
def _dots(query, keys):
    """This thread's part of each key's score."""
    parts = ()
    for i in gl.static_range(len(keys)):
        parts += (dot(query, ptx.unpack(keys[i])),)
    return parts


@gluon.jit
def _add_round(softmax, query, query_scale, view, first, end, ATTENTION: gl.constexpr):
    """The softmax with one more round of positions, from number `first` on."""
    keys, values, visible = _load_round(view, first, end, MOST_HEAD_LOADS, ATTENTION)
    scores = masked(add_across_lanes(_dots(query, keys), 1, ATTENTION.lanes), query_scale, visible)
    return merge((softmax, mix(scores, values, ATTENTION)))


@gluon.jit
def _merge_splits(mail, splits_box, softmax, split, finishes, ATTENTION: gl.constexpr):
    """Send this split's softmax to the first split or, in that one, merge them all. Each program has a mailbox."""
    own = splits_box + gl.program_id(0) * ATTENTION.head_dim * 8 + ptx.thread() * 16
    if finishes & (split.number > 0):
        floats = (softmax.best, softmax.weight) + softmax.mixed
        deliver(own, (ptx.as_word(floats[0]), ptx.as_word(floats[1]), ptx.as_word(floats[2]), ptx.as_word(floats[3])))
    addresses = ()
    wanted = ()
    for other in gl.static_range(1, 1 << MOST_SPLIT_BITS):
        addresses += (own + other * ATTENTION.head_dim * 8,)
        wanted += (finishes & (split.number == 0) & (other < split.of),)
    received = receive(mail, addresses, wanted)
    parts = (softmax,)
    for i in gl.static_range(len(received)):
        best, weight, even, odd = received[i]
        best = gl.where(wanted[i], ptx.as_float(best), shared.HIDDEN)
        parts += (Softmax(best, ptx.as_float(weight), (ptx.as_float(even), ptx.as_float(odd))),)
    return merge(parts)
