"""A depth stack's attention and the projection after it, in one kernel, for heads of 128 in bfloat16.

It has so few positions that every program can work out all the heads for itself in less time than a launch takes.
A warp has two heads of one group. Every tensor is `[warps, 32]`, and a lane's values are a tuple. On tensor cores the
eight columns are the two heads' four quarters, so no lane does another's work.
"""

import triton
import triton.language as tl

from .attention_parts import HIDDEN, cos_sin
from .lane_products import dot, fixed_point_dot, floats_of, fold, to_fixed_point
from .ordering import keep_above, release_next, wait_for_inputs
from .projection_parts import finish, per_output
from .warp_instructions import LANES, from_lane, load_four, mma, over_lanes, packed, store_four, transposed, worked_out

D, TILE = tl.constexpr(128), tl.constexpr(16)  # elements of a head, and positions of one product


@triton.jit
def _load_pairs(at, to_partner):
    """A lane's eight elements, and their partners half a head away."""
    return load_four(at, True), load_four(at + to_partner, True)


@triton.jit
def _rope_factors(position, frequencies, gain, d):
    """What multiplies each element and its partner, with any head norm's gain folded in."""
    radians, own, partner = load_four(frequencies + d, True) + load_four(frequencies + d + 4, True), (), ()
    if gain is not None:
        gains = _load_pairs(gain + d, (d + D // 2) % D - d)
        own_gains, partner_gains = floats_of(gains[0], tl.bfloat16), floats_of(gains[1], tl.bfloat16)
    for i in tl.static_range(8):
        cos, sin = cos_sin(position.to(tl.float32) * radians[i].to(tl.float32, bitcast=True))
        own += (worked_out(cos if gain is None else cos * own_gains[i]),)
        partner += (worked_out(tl.where(d < D // 2, -sin, sin) * (1.0 if gain is None else partner_gains[i])),)
    return own, partner


@triton.jit
def _rotated(pairs, factors, eps, NORM: tl.constexpr):
    """The head, and apart from it its norm's factor, so that products need not wait for that."""
    own, partners, head = floats_of(pairs[0], tl.bfloat16), floats_of(pairs[1], tl.bfloat16), ()
    for i in tl.static_range(8):
        head += (own[i] * factors[0][i] + partners[i] * factors[1][i],)
    return head, tl.rsqrt(over_lanes(dot(own, own), 16, 1) / D + eps) if NORM else tl.full(own[0].shape, 1, tl.float32)


@triton.jit
def _words(x, factor=1.0):
    words = ()
    for i in tl.static_range(0, 8, 2):
        words += (packed(x[i] * factor, x[i + 1] * factor),)
    return words


@triton.jit
def _load_keys(keys, first, end, g, t):
    """The left operands of a tile's scores: two for each quarter. Rows are positions."""
    operands = ()
    for quarter in tl.static_range(4):
        at = keys + (g + first) * D + quarter * 32 + t * 8
        upper, lower = load_four(at, g + first < end), load_four(at + 8 * D, g + first + 8 < end)
        operands += ((upper[0], lower[0], upper[1], lower[1]), (upper[2], lower[2], upper[3], lower[3]))
    return operands


@triton.jit
def _load_values(values, first, end, g, t):
    """The left operands of a tile's mix. Rows `g` and `g + 8` of the `i`th are elements `16 g + 2 i` and the next."""
    rows, operands = (), ()
    for k in tl.static_range(4):
        position = 2 * t + first + k // 2 + k % 2 * 8
        at = values + position * D + g * 16
        rows += (load_four(at, position < end) + load_four(at + 8, position < end),)
    for i in tl.static_range(8):
        operands += (transposed(rows[0][i], rows[1][i]) + transposed(rows[2][i], rows[3][i]),)
    return operands


@triton.jit
def _attend(query, scale, own_score, value, past_keys, past_values, position, g, t):
    """Lane `4 g + t` gets eight elements of head `t // 2`, from `16 g + 8 (t % 2)` on. So `value` has them."""
    zero = tl.zeros_like(own_score)
    zeros, scores, best = (zero, zero, zero, zero), (), own_score
    for tile in tl.static_range(len(past_keys)):
        even, odd = zeros, zeros
        for quarter in tl.static_range(4):
            mine = g % 4 == quarter
            even = mma(past_keys[tile][2 * quarter], (tl.where(mine, query[0], 0), tl.where(mine, query[1], 0)), even)
            odd = mma(past_keys[tile][2 * quarter + 1], (tl.where(mine, query[2], 0), tl.where(mine, query[3], 0)), odd)
        for half in tl.static_range(2):
            score = over_lanes(even[2 * half] + even[2 * half + 1] + (odd[2 * half] + odd[2 * half + 1]), 2, 1)
            scores += (tl.where(g + tile * TILE + half * 8 < position, score, HIDDEN),)
            best = tl.maximum(best, scores[2 * tile + half])
    best = over_lanes(best, 8, 4, MAXIMUM=True)
    total, even, odd = zero, zeros, zeros
    for tile in tl.static_range(len(past_values)):
        upper, lower = tl.exp((scores[2 * tile] - best) * scale), tl.exp((scores[2 * tile + 1] - best) * scale)
        total, word = total + upper + lower, packed(upper, lower)
        first, second = from_lane(word, 8 * t + g // 4 * 2), from_lane(word, 8 * t + 4 + g // 4 * 2)
        for quarter in tl.static_range(4):
            weights = tl.where(g % 4 == quarter, first, 0), tl.where(g % 4 == quarter, second, 0)
            even = mma(past_values[tile][2 * quarter], weights, even)
            odd = mma(past_values[tile][2 * quarter + 1], weights, odd)
    own_weight, own_value, head = tl.exp((own_score - best) * scale), floats_of(value, tl.bfloat16), ()
    share, mixed = 1 / (over_lanes(total, 8, 4) + own_weight), (even[0], even[2], odd[0], odd[2])
    mixed += (even[1], even[3], odd[1], odd[3])
    for i in tl.static_range(8):
        head += ((mixed[i] + own_weight * own_value[i]) * share,)
    return head


@triton.jit(do_not_specialize=["position", "capacity"])
def attend_and_project(
    qkv, query_gain, key_gain, frequencies, keys, values, weight, step, bias, out,
    qkv_stride, out_stride, position, capacity, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, UNUSED: tl.constexpr, OUTPUTS: tl.constexpr, ACCUMULATE: tl.constexpr,
    TILES: tl.constexpr, WARPS: tl.constexpr, OWN: tl.constexpr, BLOCK_N: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One token of one row. With `OWN` of 1 a warp has one head twice, and each copy takes half of the outputs."""
    DEPTH: tl.constexpr = BLOCK_N * OWN // 2
    release_next(True, PDL)
    first, row = tl.program_id(0) * BLOCK_N, tl.program_id(1)
    warp, lane = tl.arange(0, WARPS)[:, None], tl.arange(0, LANES)[None, :] + tl.zeros((WARPS, 1), tl.int32)
    g, t, d = lane // 4, lane % 4, lane % 16 * 8
    is_used, head, mixed_d = warp * OWN < HEADS, warp * OWN % HEADS, g * 16 + t % 2 * 8
    kv_head = head // (HEADS // KV_HEADS)
    keys += (row * KV_HEADS + kv_head) * capacity * D
    values += (row * KV_HEADS + kv_head) * capacity * D
    past_keys, past_values, weights = (), (), ()
    for i in tl.static_range(DEPTH):
        output = first + i + (t // 2 * DEPTH if OWN == 1 else 0)
        at = weight + (output * HEADS + head + t // 2 % OWN) * D
        if step is None:
            weights += (load_four(at + mixed_d, is_used & (output < OUTPUTS)),)
        else:
            both = load_four(at + g * 16, is_used & (output < OUTPUTS))
            weights += ((tl.where(t % 2 == 0, both[0], both[2]), tl.where(t % 2 == 0, both[1], both[3])),)
    for tile in tl.static_range(TILES):
        past_keys += (_load_keys(keys, tile * TILE, position, g, t),)
        past_values += (_load_values(values, tile * TILE, position, g, t),)
    query_factors = _rope_factors(position, frequencies, query_gain, d)
    key_factors = query_factors if key_gain is None else _rope_factors(position, frequencies, key_gain, d)
    n = first + tl.arange(0, BLOCK_N)
    steps, biases = per_output(step, n, n < OUTPUTS, OUTPUTS, False), per_output(bias, n, n < OUTPUTS, OUTPUTS, False)
    at_query = worked_out(row * qkv_stride + (head + lane // 16 % OWN) * D + d)
    at_key = worked_out(row * qkv_stride + (HEADS + kv_head) * D + d)
    at_value = worked_out(row * qkv_stride + (HEADS + KV_HEADS + kv_head) * D + mixed_d)
    to_partner = worked_out((d + D // 2) % D - d)
    keep_above()
    wait_for_inputs(PDL)

    query_pairs, key_pairs = _load_pairs(qkv + at_query, to_partner), _load_pairs(qkv + at_key, to_partner)
    value = load_four(qkv + at_value, True)
    residual = tl.load(out + row * out_stride + n, n < OUTPUTS, other=0.0) if ACCUMULATE else 0.0
    keep_above()
    query, norm = _rotated(query_pairs, query_factors, eps, query_gain is not None)
    key, key_norm = _rotated(key_pairs, key_factors, eps, key_gain is not None)
    own_score, factor = (
        from_lane(over_lanes(dot(query, key), 16, 1) * key_norm, t // 2 * 16),
        from_lane(norm, t // 2 * 16),
    )
    inputs = _attend(_words(query), factor * scale, own_score, value, past_keys, past_values, position, g, t)
    if step is not None:
        inputs, input_step = to_fixed_point(inputs)
    sums = ()
    for i in tl.static_range(DEPTH):
        if step is None:
            sums += (dot(floats_of(weights[i], tl.bfloat16), inputs),)
        else:
            sums += (fixed_point_dot(weights[i], inputs) * input_step,)
    if OWN == 1:
        own, sums = sums, ()
        for i in tl.static_range(BLOCK_N):
            sums += (tl.where(t // 2 == i // DEPTH, own[i % DEPTH], 0.0),)
    parts = tl.reshape(fold(sums, lane), (WARPS * LANES // BLOCK_N, BLOCK_N))
    y = finish(tl.sum(parts, 0), 0.0, steps, biases, step is not None, bias is not None, None)
    tl.store(out + row * out_stride + n, y + residual, n < OUTPUTS)
    writes = is_used & (first == 0) & (head % (HEADS // KV_HEADS) == 0)
    store_four(keys + position * D + d, _words(key, key_norm), writes & (lane < 16))
    store_four(values + position * D + mixed_d, value, writes & (t < 2))
