"""One token's attention within a warp, with no barrier and no tensor cores, whose set-up costs more than the work.

Every tensor is `[warps, 32]`, as in `lane_products`. A head is a tuple: each lane holds `VALUES` of its elements.
"""

import triton
import triton.language as tl

from .attention_parts import HIDDEN, cos_sin
from .lane_products import dot, floats_of, fold
from .ordering import INTERPRETED

LANES, VALUES = tl.constexpr(32), tl.constexpr(4)


@triton.constexpr_function
def _load_code(words):
    results, size = ", ".join(f"${i}" for i in range(words)), f".v{words}" * (words > 1)
    zeros = "".join(f"mov.b32 ${i}, 0; " for i in range(words))
    load = f"@p ld.global{size}.b32 {{{results}}}, [${words}];"
    return f"{{ .reg .pred p; setp.ne.s32 p, ${words + 1}, 0; {zeros}{load} }}"


@triton.jit
def load_head(starts, wanted, D: tl.constexpr, TURN: tl.constexpr = 0):
    """As words, from `[warps, 1]`, and `TURN` elements on. Zeros where it is not `wanted`.

    With `tl.load`, the time to compile would grow with the square of the loads.
    """
    WORDS: tl.constexpr = VALUES * starts.dtype.element_ty.primitive_bitwidth // 32
    d = tl.arange(0, LANES)[None, :] * VALUES
    at, wanted = starts + (d + TURN) % D, wanted & (d < D)
    if INTERPRETED:
        words = ()
        for i in tl.static_range(WORDS):
            words += (tl.load(at.to(tl.pointer_type(tl.int32)) + i, wanted, other=0),)
    else:
        operands = [at, wanted.to(tl.int32)]
        words = tl.inline_asm_elementwise(
            _load_code(WORDS),
            "=r," * WORDS + "l,r",
            operands,
            (tl.int32, tl.int32, tl.int32, tl.int32)[:WORDS],
            False,
            1,
        )
    return words


@triton.jit
def load_floats(starts, D: tl.constexpr, TURN: tl.constexpr = 0):
    return floats_of(load_head(starts, True, D, TURN), starts.dtype.element_ty)


@triton.jit
def load_pairs(starts, D: tl.constexpr):
    """Each element, and its partner half a head away."""
    return load_floats(starts, D), load_floats(starts, D, D // 2)


@triton.jit
def joined(head):
    """`[warps, 128]`."""
    pairs = tl.join(tl.join(head[0], head[2]), tl.join(head[1], head[3]))
    return tl.reshape(pairs, (pairs.shape[0], LANES * VALUES))


@triton.jit
def store_head(starts, head, wanted, D: tl.constexpr):
    d = tl.arange(0, LANES * VALUES)[None, :]
    tl.store(starts + d, joined(head), wanted & (d < D))


@triton.jit
def times(head, factor):
    return head[0] * factor, head[1] * factor, head[2] * factor, head[3] * factor


@triton.jit
def rope_factors(position, frequencies, gain, each_warp, D: tl.constexpr):
    """What multiplies an element and its partner, with the head norm's gain folded in."""
    sign = tl.where(tl.arange(0, LANES)[None, :] * VALUES < D // 2, -1.0, 1.0)
    radians, own, partner = load_floats(frequencies + each_warp, D), (), ()
    if gain is not None:
        gains = load_pairs(gain + each_warp, D)
    for i in tl.static_range(VALUES):
        cos, sin = cos_sin(position.to(tl.float32) * radians[i])
        own += (cos if gain is None else cos * gains[0][i],)
        partner += (sign * (sin if gain is None else sin * gains[1][i]),)
    return own, partner


@triton.jit
def rotated(pairs, factors, eps, D: tl.constexpr, NORM: tl.constexpr):
    """The head, and apart from it its norm's factor, so that products need not wait for that."""
    head = ()
    for i in tl.static_range(VALUES):
        head += (pairs[0][i] * factors[0][i] + pairs[1][i] * factors[1][i],)
    return head, tl.rsqrt(over_lanes(dot(pairs[0], pairs[0])) / D + eps) if NORM else 1.0


@triton.jit
def over_lanes(x):
    return tl.broadcast_to(tl.sum(x, 1, keep_dims=True), x.shape)


@triton.jit
def position_of_lane(POSITIONS: tl.constexpr):
    """Of which position `mix` gives each lane the score."""
    return tl.arange(0, LANES)[None, :] % triton.next_power_of_2(POSITIONS)


@triton.jit
def mix(query, scale, keys, values, visible, own_score, own_value, dtype: tl.constexpr):
    """Attention to the token itself and to tuples of heads as words. `visible` is by `position_of_lane`."""
    WARPS: tl.constexpr = own_score.shape[0]
    RUN: tl.constexpr = triton.next_power_of_2(len(keys))
    products = ()
    for t in tl.static_range(RUN):
        products += (dot(query, floats_of(keys[t], dtype)) if t < len(keys) else tl.zeros_like(own_score),)
    parts = tl.reshape(fold(products, tl.arange(0, LANES)[None, :]), (WARPS, LANES // RUN, RUN))
    scores = tl.reshape(tl.broadcast_to(tl.sum(parts, 1, keep_dims=True), parts.shape), own_score.shape)
    scores = tl.where(visible, scores * scale, HIDDEN)
    highest = tl.max(tl.reshape(scores, parts.shape), 2, keep_dims=True)
    best = tl.maximum(own_score, tl.reshape(tl.broadcast_to(highest, parts.shape), own_score.shape))
    weights, total = tl.where(visible, tl.exp(scores - best), 0.0), tl.exp(own_score - best)
    mixed = times(own_value, total)
    for t in tl.static_range(len(values)):
        weight, value = tl.gather(weights, tl.full(best.shape, t, tl.int32), 1), floats_of(values[t], dtype)
        total += weight
        earlier, mixed = mixed, ()
        for i in tl.static_range(VALUES):
            mixed += (earlier[i] + weight * value[i],)
    return times(mixed, 1 / total)
