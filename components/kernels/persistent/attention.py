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
from .lanes import add_across_lanes, dot, largest, largest_across_lanes, total
from .mailboxes import box, deliver, receive
from .operations import address, number

WARPS = gl.constexpr(plan.WARPS)
MOST_SPLITS = gl.constexpr(plan.MOST_SPLITS)
LOG2_E = gl.constexpr(1.4426950408889634)  # scores are in powers of two


class Context(NamedTuple):
    """The fields of a `Batch` and a `LayerCache` that all layers share. A depth stack has none of the tensors."""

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
    first_key: gl.tensor  # the address of this thread's elements at index 0
    first_value: gl.tensor
    next_layer: gl.tensor  # in a backbone, the bytes from there to the next layer's, or 0
    past: gl.tuple  # from `past_of`, or empty if positions are their own indices
    blocks: gl.tuple  # from `locate_head`


class Softmax(NamedTuple):
    """A part of a softmax: its best score, and its total weight and mixed values relative to that."""

    best: gl.tensor
    weight: gl.tensor
    mixed: gl.tuple


@gluon.jit
def attend(mail, operation, following, context, ATTENTION: gl.constexpr):
    """Receive `[tokens, qkv]`, and deliver this program's heads of `[tokens, heads * head_dim]`."""
    heads = context.rows * ATTENTION.heads
    most_splits = 1
    if ATTENTION.depth_positions is None:
        most_splits = gl.minimum(gl.maximum(plan.PROGRAMS // heads, 1), MOST_SPLITS)
    for unit in range(gl.program_id(0), heads * most_splits, plan.PROGRAMS):
        row = unit // most_splits // ATTENTION.heads
        head = unit // most_splits % ATTENTION.heads
        for step in range(number(operation, "steps")):
            view = _find_view(operation, following, context, row, head, step, ATTENTION)
            rounds = gl.cdiv(view.seen, ATTENTION.loads * ATTENTION.teams)
            splits = gl.minimum(gl.maximum(rounds, 1), most_splits)
            if unit % most_splits < splits:
                token = step * context.rows + row
                _attend_head(
                    mail, operation, context.frequencies, view, token, head, unit, unit % most_splits, splits, ATTENTION
                )


@gluon.jit
def _find_view(operation, following, context, row, head, step, ATTENTION: gl.constexpr):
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
        address(operation, "keys").to(gl.pointer_type(gl.bfloat16)) + _first_element(ATTENTION),
        address(operation, "values").to(gl.pointer_type(gl.bfloat16)) + _first_element(ATTENTION),
        slot, head // (ATTENTION.heads // ATTENTION.kv_heads), context.block_table, context.capacity,
        ATTENTION.kv_heads, ATTENTION.head_dim,
    )  # fmt: skip
    next_layer = address(following, "keys") - address(operation, "keys")
    return View(is_real, rope_position, seen, own_index, keys, values, next_layer, past, blocks)


@gluon.jit
def _attend_head(mail, operation, frequencies, view, token, head, unit, split, splits, ATTENTION: gl.constexpr):
    D: gl.constexpr = ATTENTION.head_dim
    ROUND: gl.constexpr = ATTENTION.loads * ATTENTION.teams  # positions
    keys, values, visible = _load_round(view, split * ROUND, ATTENTION)
    cos, sin = _rotation(frequencies, view.rope_position, ATTENTION)
    query_factors = _rope_factors(cos, sin, address(operation, "query_gain"), ATTENTION)
    key_factors = _rope_factors(cos, sin, address(operation, "key_gain"), ATTENTION)
    own_place = shared.paged(view.own_index, view.is_real, view.blocks) * D
    attended = box(mail, operation, "attended_box") + (token * ATTENTION.heads + head) * D * 2
    parts = box(mail, operation, "splits_box") + unit * D * 8

    raw_query, raw_key, value = _receive_head(mail, operation, token, head, ATTENTION)
    query, query_squares = _rotate(raw_query, query_factors)
    key, key_squares = _rotate(raw_key, key_factors)
    sums = add_across_lanes((query_squares, key_squares, dot(query, key)) + _dots(query, keys), 1, ATTENTION.lanes)
    query_scale = _norm_factor(sums[0], ATTENTION) * (ATTENTION.scale * LOG2_E)
    key_scale = _norm_factor(sums[1], ATTENTION)

    # The token itself is one more position, which only one team counts.
    sees_itself = (split == 0) & (ptx.thread() < ATTENTION.lanes)
    scores = _masked((sums[2] * key_scale,) + sums[3:], query_scale, (sees_itself,) + visible)
    softmax = _mix(scores, (value,) + values, largest_across_lanes(largest(scores), ATTENTION.lanes))
    if ATTENTION.depth_positions is None:
        for first in range((split + splits) * ROUND, view.seen, splits * ROUND):
            softmax = _add_round(softmax, query, query_scale, view, first, ATTENTION)
    _store_warp_softmax(softmax, ATTENTION)
    ptx.sync_compute_warps()

    if ptx.warp() * 64 < D:  # a thread finishes two elements
        finishes = ptx.thread() * 2 < D
        merged = _merge(_load_warp_softmaxes(ATTENTION))
        if ATTENTION.depth_positions is None:  # noqa: SIM102 (the outer test is made when compiling)
            if splits > 1:
                merged = _merge_splits(mail, parts, merged, split, splits, finishes, ATTENTION)
        if finishes & (split == 0):
            share = ptx.reciprocal(merged.weight)
            deliver(attended + ptx.thread() * 4, (ptx.pack(merged.mixed[0] * share, merged.mixed[1] * share),))
    if view.is_real & (split == 0) & (ptx.thread() >= plan.THREADS - ATTENTION.lanes):
        words = ()
        for i in gl.static_range(0, 8, 2):
            words += (ptx.pack(key[i] * key_scale, key[i + 1] * key_scale),)
        ptx.store_relaxed(view.first_key + own_place, words)
        ptx.store_relaxed(view.first_value + own_place, value)
    ptx.sync_compute_warps()  # the scratch is free again, and all threads see the cache's new position


@gluon.jit
def _first_element(ATTENTION: gl.constexpr):
    """The first of the eight elements of a head that this thread has."""
    return ptx.thread() % ATTENTION.lanes * 8


@gluon.jit
def _first_partner(ATTENTION: gl.constexpr):
    """The same for the elements that RoPE pairs with this thread's."""
    return _first_element(ATTENTION) ^ ATTENTION.head_dim // 2


@gluon.jit
def _load_round(view, first, ATTENTION: gl.constexpr):
    """This team's keys and values among the seen positions from number `first` on, and which of them exist."""
    places = ()
    visible = ()
    for i in gl.static_range(ATTENTION.loads):
        index = first + i * ATTENTION.teams + ptx.thread() // ATTENTION.lanes
        visible += (index < view.seen,)
        if len(view.past) > 0:
            index = shared.past_index(index, view.past)
        places += (shared.paged(index, visible[i], view.blocks) * ATTENTION.head_dim,)
    keys = ()
    values = ()
    for i in gl.static_range(ATTENTION.loads):
        keys += (ptx.load_relaxed(view.first_key + places[i], visible[i], ptx.four_times(0)),)
        values += (ptx.load_relaxed(view.first_value + places[i], visible[i], ptx.four_times(0)),)
    if ATTENTION.depth_positions is None:  # the next layer reads the same places of its own cache
        for i in gl.static_range(ATTENTION.loads):
            if visible[i] & (view.next_layer > 0) & (ptx.lane() & 3 == 0):
                ptx.prefetch_to_l2((view.first_key + places[i]).to(gl.int64) + view.next_layer)
                ptx.prefetch_to_l2((view.first_value + places[i]).to(gl.int64) + view.next_layer)
    return keys, values, visible


@gluon.jit
def _rotation(frequencies, position, ATTENTION: gl.constexpr):
    """The cosines and sines of this thread's elements. The sines are negative in the first half of a head."""
    own = frequencies + _first_element(ATTENTION)
    words = ptx.load_constant(own, True) + ptx.load_constant(own + 4, True)
    sign = gl.where(_first_element(ATTENTION) < ATTENTION.head_dim // 2, -1.0, 1.0)
    cosines = ()
    sines = ()
    for i in gl.static_range(8):
        cos, sin = shared.cos_sin(position.to(gl.float32) * ptx.as_float(words[i]))
        cosines += (cos,)
        sines += (sin * sign,)
    return cosines, sines


@gluon.jit
def _rope_factors(cos, sin, gain, ATTENTION: gl.constexpr):
    """What multiplies this thread's elements and their partners, with the head norm's gain folded in."""
    if ATTENTION.norm_eps is not None:
        cos = _multiplied(cos, ptx.unpack(ptx.load_constant(gain + _first_element(ATTENTION) * 2, True)))
        sin = _multiplied(sin, ptx.unpack(ptx.load_constant(gain + _first_partner(ATTENTION) * 2, True)))
    return _computed_here(cos), _computed_here(sin)


@gluon.jit
def _computed_here(values):
    pinned = ()
    for i in gl.static_range(len(values)):
        pinned += (ptx.computed_here(values[i]),)
    return pinned


@gluon.jit
def _multiplied(left, right):
    products = ()
    for i in gl.static_range(len(left)):
        products += (left[i] * right[i],)
    return products


@gluon.jit
def _receive_head(mail, operation, token, head, ATTENTION: gl.constexpr):
    """The words of this thread's query and key, each beside their partners', and those of its value."""
    HEAD_BYTES: gl.constexpr = ATTENTION.head_dim * 2
    heads = box(mail, operation, "qkv_box") + token * (ATTENTION.heads + 2 * ATTENTION.kv_heads) * HEAD_BYTES
    query = heads + head * HEAD_BYTES
    key = heads + (ATTENTION.heads + head // (ATTENTION.heads // ATTENTION.kv_heads)) * HEAD_BYTES
    value = key + ATTENTION.kv_heads * HEAD_BYTES
    own = _first_element(ATTENTION) * 2
    always = gl.to_tensor(True)
    words = receive(mail, (query + own, key + own, value + own), (always, always, always))
    return (words[0], _partner_words(words[0], ATTENTION)), (words[1], _partner_words(words[1], ATTENTION)), words[2]


@gluon.jit
def _partner_words(words, ATTENTION: gl.constexpr):
    partners = ()
    for i in gl.static_range(4):
        partners += (ptx.as_word(ptx.from_partner(ptx.as_float(words[i]), ATTENTION.lanes // 2)),)
    return partners


@gluon.jit
def _rotate(words, factors):
    """This thread's elements after the gain and RoPE, and the sum of their squares before those."""
    own = ptx.unpack(words[0])
    partners = ptx.unpack(words[1])
    rotated = ()
    for i in gl.static_range(8):
        rotated += (gl.fma(partners[i], factors[1][i], own[i] * factors[0][i]),)
    return rotated, dot(own, own)


@gluon.jit
def _norm_factor(squares, ATTENTION: gl.constexpr):
    if ATTENTION.norm_eps is None:
        return gl.to_tensor(1.0)
    else:
        return gl.rsqrt(squares * (1 / ATTENTION.head_dim) + ATTENTION.norm_eps)


@gluon.jit
def _dots(query, keys):
    """This thread's part of each key's score."""
    parts = ()
    for i in gl.static_range(len(keys)):
        parts += (dot(query, ptx.unpack(keys[i])),)
    return parts


@gluon.jit
def _masked(scores, scale, visible):
    masked = ()
    for i in gl.static_range(len(scores)):
        masked += (gl.where(visible[i], scores[i] * scale, shared.HIDDEN),)
    return masked


@gluon.jit
def _mix(scores, values, best):
    """The softmax of a team's positions, relative to the warp's `best` score."""
    weights = ()
    floats = ()
    for i in gl.static_range(len(scores)):
        weights += (ptx.exp2(scores[i] - best),)
        floats += (ptx.unpack(values[i]),)
    return Softmax(best, total(weights), _weighted_sum(weights, floats))


@gluon.jit
def _weighted_sum(weights, vectors):
    sums = ()
    for element in gl.static_range(len(vectors[0])):
        column = ()
        for i in gl.static_range(len(vectors)):
            column += (vectors[i][element],)
        sums += (dot(weights, column),)
    return sums


@gluon.jit
def _add_round(softmax, query, query_scale, view, first, ATTENTION: gl.constexpr):
    keys, values, visible = _load_round(view, first, ATTENTION)
    scores = _masked(add_across_lanes(_dots(query, keys), 1, ATTENTION.lanes), query_scale, visible)
    return _merge((softmax, _mix(scores, values, largest_across_lanes(largest(scores), ATTENTION.lanes))))


@gluon.jit
def _merge(parts):
    """One softmax from a tuple of its parts. A part that saw nothing has a best score of `HIDDEN`, and so no share."""
    bests = ()
    vectors = ()
    for i in gl.static_range(len(parts)):
        own_best, weight, mixed = parts[i]
        bests += (own_best,)
        vectors += ((weight,) + mixed,)
    best = largest(bests)
    shares = ()
    for i in gl.static_range(len(parts)):
        shares += (ptx.exp2(bests[i] - best),)
    sums = _weighted_sum(shares, vectors)
    return Softmax(best, sums[0], sums[1:])


@gluon.jit
def _store_warp_softmax(softmax, ATTENTION: gl.constexpr):
    """Add up the warp's teams, which have one best score, and leave the result in shared memory."""
    sums = add_across_lanes((softmax.weight,) + softmax.mixed, ATTENTION.lanes, 32)
    if ptx.lane() < ATTENTION.lanes:
        offset = plan.SCRATCH + (ptx.warp() * ATTENTION.head_dim + _first_element(ATTENTION)) * 4
        ptx.store_shared(offset, sums[1:5])
        ptx.store_shared(offset + 16, sums[5:])
        ptx.store_shared(plan.STATISTICS + ptx.warp() * 8, (softmax.best, sums[0]))


@gluon.jit
def _load_warp_softmaxes(ATTENTION: gl.constexpr):
    """Each warp's softmax, for the two elements that this thread finishes."""
    parts = ()
    for warp in gl.static_range(WARPS):
        best, weight = ptx.load_shared_pair(plan.STATISTICS + warp * 8)
        mixed = ptx.load_shared_pair(plan.SCRATCH + (warp * ATTENTION.head_dim + ptx.thread() * 2) * 4)
        parts += (Softmax(best, weight, mixed),)
    return parts


@gluon.jit
def _merge_splits(mail, own_box, softmax, split, splits, finishes, ATTENTION: gl.constexpr):
    """Send this split's softmax to the first split or, in that one, merge them all. Their mailboxes are in order."""
    own = own_box + ptx.thread() * 16
    if finishes & (split > 0):
        floats = (softmax.best, softmax.weight) + softmax.mixed
        deliver(own, (ptx.as_word(floats[0]), ptx.as_word(floats[1]), ptx.as_word(floats[2]), ptx.as_word(floats[3])))
    addresses = ()
    wanted = ()
    for other in gl.static_range(1, MOST_SPLITS):
        addresses += (own + other * ATTENTION.head_dim * 8,)
        wanted += (finishes & (split == 0) & (other < splits),)
    received = receive(mail, addresses, wanted)
    parts = (softmax,)
    for i in gl.static_range(len(received)):
        best, weight, even, odd = received[i]
        best = gl.where(wanted[i], ptx.as_float(best), shared.HIDDEN)
        parts += (Softmax(best, ptx.as_float(weight), (ptx.as_float(even), ptx.as_float(odd))),)
    return _merge(parts)
