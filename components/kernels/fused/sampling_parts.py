"""What the sampling kernels share."""

import triton
import triton.language as tl

from ...runtime.rows import Halt
from ...sampling import noise, state

INCREMENT = tl.constexpr(noise.INCREMENT)
FIRST_MULTIPLIER, SECOND_MULTIPLIER = map(tl.constexpr, noise.MULTIPLIERS)
FRAME_SHIFT, CODEBOOK_SHIFT = tl.constexpr(noise.FRAME_SHIFT), tl.constexpr(noise.CODEBOOK_SHIFT)
UNIFORM_SHIFT, UNIFORM_STEP = tl.constexpr(64 - noise.UNIFORM_BITS), tl.constexpr(2.0**-noise.UNIFORM_BITS)
HALT_END, HALT_FAULT = tl.constexpr(int(Halt.END)), tl.constexpr(int(Halt.FAULT))
INFINITY, MOST_DOUBLINGS = tl.constexpr(float("inf")), tl.constexpr(float(state.MOST_DOUBLINGS))

ROW_ARGUMENTS = ["slots", "codes", "halts", "frames", "min_frames", "noise_keys"]
HEAD_ARGUMENTS = [
    "temperatures",
    "top_ks",
    "top_ps",
    "penalties",
    "penalty_windows",
    "guidance_weights",
    "filter_ks",
    "slot_count",
]
DRAW_ARGUMENTS = [*ROW_ARGUMENTS, *HEAD_ARGUMENTS, "codebook", "open_ids"]


@triton.jit
def gumbel_noise(key, frame, codebook, ids):
    index = ((frame << FRAME_SHIFT) + (tl.cast(codebook, tl.int64) << CODEBOOK_SHIFT) + ids).to(tl.uint64)
    bits = key.to(tl.uint64, bitcast=True) + index * INCREMENT
    bits = (bits ^ (bits >> 30)) * FIRST_MULTIPLIER
    bits = (bits ^ (bits >> 27)) * SECOND_MULTIPLIER
    uniform = ((bits >> UNIFORM_SHIFT).to(tl.int32).to(tl.float32) + 0.5) * UNIFORM_STEP
    return -tl.log(-tl.log(uniform))


@triton.jit
def is_end(ids, end_ids, ENDS: tl.constexpr):
    found = ids < 0
    for i in tl.static_range(ENDS):
        found |= ids == tl.load(end_ids + i)
    return found


@triton.jit
def penalty_of(ids, slot, frame, penalties, penalty_windows, tally, VOCABULARY: tl.constexpr, HISTORY: tl.constexpr):
    drawn, penalty = tl.load(tally + slot * VOCABULARY + ids, ids < VOCABULARY, other=0), tl.load(penalties + slot)
    if HISTORY:
        factors = tl.exp2(tl.clamp(drawn.to(tl.float32) * tl.log2(penalty), -MOST_DOUBLINGS, MOST_DOUBLINGS))
    else:
        factors = tl.where(drawn >= frame - tl.load(penalty_windows + slot), penalty, 1.0)
    return factors


@triton.jit
def note_drawn(
    code, running, frame, slot, penalty_windows, tally, history, VOCABULARY: tl.constexpr, HISTORY: tl.constexpr
):
    tally += slot * VOCABULARY
    if HISTORY:
        history += slot * HISTORY
        leaving = frame - tl.load(penalty_windows + slot)
        leaves = running & (leaving >= 0)
        tl.atomic_add(tally + tl.load(history + leaving, leaves, other=0), -1, leaves, sem="relaxed")
        tl.atomic_add(tally + code, 1, running, sem="relaxed")
        tl.store(history + frame, code, running)
    else:
        tl.store(tally + code, frame, running)


@triton.jit
def ranks_of(scores):
    """Unsigned integers in the order of the floats. Adding zero makes -0 equal to 0."""
    bits = (scores + 0.0).to(tl.int32, bitcast=True)
    return (bits ^ ((bits >> 31) | -(2**31))).to(tl.uint32, bitcast=True)


@triton.jit
def _sum(values):
    return tl.sum(values, 0)


@triton.jit
def _max(values):
    return tl.max(values, 0)


@triton.jit
def top_set_floor(ranks, weights, needed, SUM: tl.constexpr = _sum):
    """A rank that parts off the smallest top set whose weights reach `needed`, ties included; found bit by bit."""
    lowest, bit = tl.cast(0, tl.uint32), tl.cast(2**31, tl.uint32)
    while bit != 0:
        held = SUM(tl.where(ranks >= (lowest | bit), weights, 0))
        lowest = tl.where(held >= needed, lowest | bit, lowest)
        bit = tl.where(held == needed, 0, bit >> 1)
    return lowest


@triton.jit
def floor_for_draw(ranks, noisy_ranks, top_k, SUM: tl.constexpr, MAX: tl.constexpr):
    """A rank above which the best noisy score is that of the `top_k` best, ties included, in a few rounds.

    If the winner among all is not one of those, neither is any id with a score as low: the next round leaves them out.
    """
    pairs = noisy_ranks.to(tl.uint64) << 32 | ranks.to(tl.uint64)
    lowest = MAX(pairs).to(tl.uint32)
    while SUM((ranks > lowest).to(tl.int32)) >= top_k:
        lowest = MAX(tl.where(ranks > lowest, pairs, 0)).to(tl.uint32)
    return lowest


@triton.jit
def guidance_of(slot, guidance_weights, filter_ks, slot_count, BRANCHES: tl.constexpr):
    """A slot's weight for each branch but the main one, and its `filter_k`. Each is a tuple, and empty if unused."""
    weights, filter_k = (), ()
    if guidance_weights is not None:
        for branch in tl.static_range(BRANCHES - 1):
            weights += (tl.load(guidance_weights + branch * slot_count + slot),)
    if filter_ks is not None:
        filter_k = (tl.load(filter_ks + slot),)
    return weights, filter_k


@triton.jit
def choose_code(
    branches, ids, barred, jitter, penalty, weights, filter_k, temperature, top_k, top_p, VOCABULARY: tl.constexpr,
    SUM: tl.constexpr = _sum, MAX: tl.constexpr = _max,
):  # fmt: skip
    """The code that one row draws from its branches' logits, and whether those were broken.

    `jitter` is the noise times the temperature, `penalty` may be None, and the guidance is from `guidance_of`.
    Most of its time goes on the `SUM` and the `MAX` of integers that are not negative, so a caller may bring its own.
    """
    scores = branches[0]
    mixed = scores
    for other in tl.static_range(len(weights)):
        mixed += weights[other] * (scores - branches[other + 1])
    if len(filter_k) == 0:
        scores = mixed
    sound = scores < INFINITY
    candidates = tl.cast(VOCABULARY, tl.int32)
    if len(filter_k) > 0:  # noqa: SIM102 (the outer test is made when compiling)
        if (filter_k[0] > 0) & (filter_k[0] < VOCABULARY):
            sound &= mixed < INFINITY
            ranks = ranks_of(tl.where(ids < VOCABULARY, mixed, -INFINITY))
            kept = (ranks >= top_set_floor(ranks, 1, filter_k[0].to(tl.int32), SUM)) & ~barred
            count = SUM(kept.to(tl.int32))
            if count > 0:
                scores, candidates = tl.where(kept, scores, -INFINITY), count
    if penalty is not None:
        scores = tl.where(scores < 0, scores * penalty, scores / penalty)
    scores = tl.where(barred | ~sound, -INFINITY, scores)
    verdict = MAX(tl.where(sound, (scores > -INFINITY).to(tl.int32), 2))  # 1: all sound, and something to draw
    if temperature > 0:
        ranks = ranks_of(scores)
        if (top_k > 0) & (top_k < candidates):
            if top_p < 1:  # the nucleus is a share of all `top_k`
                lowest = top_set_floor(ranks, 1, top_k, SUM)
            else:
                lowest = floor_for_draw(ranks, ranks_of(scores + jitter), top_k, SUM, MAX)
            scores = tl.where(ranks >= lowest, scores, -INFINITY)
        if (top_p < 1) & (verdict == 1):
            shares = tl.exp((scores - tl.max(scores, 0)) / tl.maximum(temperature, 1e-20))
            scores = tl.where(ranks >= top_set_floor(ranks, shares, top_p * tl.sum(shares, 0)), scores, -INFINITY)
    return _best_id(scores + jitter, ids, MAX), verdict != 1


@triton.jit
def _best_id(scores, ids, MAX: tl.constexpr):
    """The lowest id that has the highest score."""
    best = MAX(ranks_of(scores).to(tl.uint64) << 32 | (~ids).to(tl.uint32).to(tl.uint64))
    return ~best.to(tl.int32)


@triton.jit
def commit(
    code, broken, ends, running, slot, codes, halts, table, out, out_branch_stride,
    WIDTH: tl.constexpr, COPIES: tl.constexpr, ADDS: tl.constexpr, BLOCK_W: tl.constexpr,
):  # fmt: skip
    if table is not None:
        w = tl.arange(0, BLOCK_W)
        vector, inputs = tl.load(table + code * WIDTH + w, w < WIDTH), ()
        for branch in tl.static_range(COPIES):
            inputs += (vector + tl.load(out + branch * out_branch_stride + w, w < WIDTH) if ADDS else vector,)
        for branch in tl.static_range(COPIES):
            tl.store(out + branch * out_branch_stride + w, inputs[branch], w < WIDTH)
    tl.store(codes + slot, code, running)
    tl.store(halts + slot, tl.where(broken, HALT_FAULT, tl.where(ends, HALT_END, 0)), running)
