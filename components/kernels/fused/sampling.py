"""Guidance, penalty, barred ids, top-k, top-p, the draw and the next embedding in one kernel, with no sort."""

import triton
import triton.language as tl

from . import sampling_parts as shared
from .ordering import release_next, wait_for_inputs


@triton.jit
def _capped(logits, mask, CAP: tl.constexpr):
    x = tl.load(logits, mask, other=0.0)
    if CAP is not None:  # tanh(u) is 2 sigmoid(2u) - 1
        x = CAP * (2 * tl.sigmoid(x * (2 / CAP)) - 1)
    return x


@triton.jit(do_not_specialize=shared.DRAW_ARGUMENTS)
def sample(
    logits, table, out, out_row_stride, out_branch_stride, slots, codes, halts, frames, min_frames, noise_keys,
    temperatures, top_ks, top_ps, penalties, penalty_windows, tally, end_ids, codebook, open_ids,
    history, guidance_weights, filter_ks, slot_count, BRANCHES: tl.constexpr, CAP: tl.constexpr, HISTORY: tl.constexpr,
    ENDS: tl.constexpr, VOCABULARY: tl.constexpr, WIDTH: tl.constexpr, COPIES: tl.constexpr, ADDS: tl.constexpr,
    BLOCK_V: tl.constexpr, BLOCK_W: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One row's draw, with the whole vocabulary in registers. All that needs no logits is done before the wait."""
    release_next(True, PDL)
    row = tl.program_id(0)
    slot = tl.load(slots + row)
    ids = tl.arange(0, BLOCK_V)
    running, frame = tl.load(halts + slot) == 0, tl.load(frames + slot)
    temperature, top_p = tl.load(temperatures + slot), tl.load(top_ps + slot)
    top_k = tl.load(top_ks + slot).to(tl.int32)
    jitter = temperature * shared.gumbel_noise(tl.load(noise_keys + slot), frame, codebook, ids)
    barred = tl.where(shared.is_end(ids, end_ids, ENDS), frame < tl.load(min_frames + slot), ids >= open_ids)
    if tally is not None:
        penalty = shared.penalty_of(ids, slot, frame, penalties, penalty_windows, tally, VOCABULARY, HISTORY)
    weights = ()
    if guidance_weights is not None:
        for branch in tl.static_range(BRANCHES - 1):
            weights += (tl.load(guidance_weights + branch * slot_count + slot),)
    if filter_ks is not None:
        filter_k = tl.load(filter_ks + slot)
    wait_for_inputs(PDL)

    logits += row * BRANCHES * VOCABULARY + ids
    scores = _capped(logits, ids < VOCABULARY, CAP)
    mixed = scores
    if guidance_weights is not None:
        for branch in tl.static_range(1, BRANCHES):
            mixed += weights[branch - 1] * (scores - _capped(logits + branch * VOCABULARY, ids < VOCABULARY, CAP))
    if filter_ks is None:
        scores = mixed
    sound, ones = scores < shared.INFINITY, tl.full((BLOCK_V,), 1, tl.int32)
    candidates = tl.full((), VOCABULARY, tl.int32)
    if filter_ks is not None:  # noqa: SIM102 (the outer test is made when compiling)
        if (filter_k > 0) & (filter_k < VOCABULARY):
            sound &= mixed < shared.INFINITY
            ranks = shared.ranks_of(tl.where(ids < VOCABULARY, mixed, -shared.INFINITY))
            kept = (ranks >= shared.top_set_floor(ranks, ones, filter_k.to(tl.int32))) & ~barred
            count = tl.sum(kept.to(tl.int32))
            if count > 0:
                scores, candidates = tl.where(kept, scores, -shared.INFINITY), count
    if tally is not None:
        scores = tl.where(scores < 0, scores * penalty, scores / penalty)
    scores = tl.where(barred | ~sound, -shared.INFINITY, scores)
    verdict = tl.max(
        tl.where(sound, (scores > -shared.INFINITY).to(tl.int32), 2)
    )  # 1: all sound, and something to draw
    if temperature > 0:
        ranks = shared.ranks_of(scores)
        if (top_k > 0) & (top_k < candidates):
            if top_p < 1:  # the nucleus is a share of all `top_k`
                lowest = shared.top_set_floor(ranks, ones, top_k)
            else:
                lowest = shared.floor_for_draw(ranks, shared.ranks_of(scores + jitter), top_k)
            scores = tl.where(ranks >= lowest, scores, -shared.INFINITY)
        if (top_p < 1) & (verdict == 1):
            shares = tl.exp((scores - tl.max(scores)) / tl.maximum(temperature, 1e-20))
            scores = tl.where(
                ranks >= shared.top_set_floor(ranks, shares, top_p * tl.sum(shares)), scores, -shared.INFINITY
            )
    code = tl.argmax(scores + jitter, 0)
    shared.commit(
        code, verdict != 1, shared.is_end(code, end_ids, ENDS), running, slot, codes, halts,
        table, out + row * out_row_stride, out_branch_stride, WIDTH, COPIES, ADDS, BLOCK_W,
    )  # fmt: skip
    if tally is not None:
        shared.note_drawn(code, running, frame, slot, penalty_windows, tally, history, VOCABULARY, HISTORY)
