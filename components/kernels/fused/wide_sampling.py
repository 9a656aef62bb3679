"""The same draw for a vocabulary too large for registers: many programs score it, and one scans the scores a few times.

`work` is `[rows, 2, VOCABULARY]`: the scores, with infinity for a broken logit, and the scores plus their noise.
"""

import triton
import triton.language as tl

from . import sampling_parts as shared
from .ordering import wait_for_inputs


@triton.jit(do_not_specialize=shared.DRAW_ARGUMENTS)
def score_block(
    logits, work, slots, frames, min_frames, noise_keys, temperatures, penalties, penalty_windows, tally,
    end_ids, codebook, open_ids, HISTORY: tl.constexpr, ENDS: tl.constexpr, VOCABULARY: tl.constexpr,
    BLOCK_V: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    row, ids = tl.program_id(1), tl.program_id(0) * BLOCK_V + tl.arange(0, BLOCK_V)
    slot = tl.load(slots + row)
    frame = tl.load(frames + slot)
    jitter = tl.load(temperatures + slot) * shared.gumbel_noise(tl.load(noise_keys + slot), frame, codebook, ids)
    barred = tl.where(shared.is_end(ids, end_ids, ENDS), frame < tl.load(min_frames + slot), ids >= open_ids)
    if tally is not None:
        penalty = shared.penalty_of(ids, slot, frame, penalties, penalty_windows, tally, VOCABULARY, HISTORY)
    wait_for_inputs(PDL)

    scores = tl.load(logits + row * VOCABULARY + ids, ids < VOCABULARY, other=0.0)
    sound = scores < shared.INFINITY
    if tally is not None:
        scores = tl.where(scores < 0, scores * penalty, scores / penalty)
    scores = tl.where(sound, tl.where(barred, -shared.INFINITY, scores), shared.INFINITY)
    work += row * 2 * VOCABULARY + ids
    tl.store(work, scores, ids < VOCABULARY)
    tl.store(work + VOCABULARY, scores + jitter, ids < VOCABULARY)


@triton.jit
def _count_from(lowest, work, VOCABULARY: tl.constexpr, BLOCK_V: tl.constexpr):
    counts = tl.zeros((BLOCK_V,), tl.int32)
    for block in range(0, VOCABULARY, BLOCK_V):
        ids = block + tl.arange(0, BLOCK_V)
        counts += (shared.ranks_of(tl.load(work + ids, ids < VOCABULARY, other=-shared.INFINITY)) >= lowest).to(
            tl.int32
        )
    return tl.sum(counts)


@triton.jit
def _top_k_floor(top_k, maxima, work, VOCABULARY: tl.constexpr, BLOCK_V: tl.constexpr):
    """The top k of the lanes' `maxima` bound the floor from below, and are most often the top k themselves."""
    ranks = shared.ranks_of(maxima)
    low, high = shared.top_set_floor(ranks, tl.full((BLOCK_V,), 1, tl.int32), top_k), tl.max(ranks)
    held = _count_from(low, work, VOCABULARY, BLOCK_V)
    while (held != top_k) & (low < high):
        middle = high - ((high - low) >> 1)
        held = _count_from(middle, work, VOCABULARY, BLOCK_V)
        low, high = tl.where(held >= top_k, middle, low), tl.where(held >= top_k, high, middle - 1)
    return low


@triton.jit
def _draw_from(lowest, peak, temperature, work, VOCABULARY: tl.constexpr, BLOCK_V: tl.constexpr):
    """The draw among the scores that rank `lowest` or higher, and their weight relative to the `peak` score's."""
    best, winners = tl.full((BLOCK_V,), -shared.INFINITY, tl.float32), tl.zeros((BLOCK_V,), tl.int32)
    weights, sharpness = tl.zeros((BLOCK_V,), tl.float32), 1 / tl.maximum(temperature, 1e-20)
    for block in range(0, VOCABULARY, BLOCK_V):
        ids = block + tl.arange(0, BLOCK_V)
        scores = tl.load(work + ids, ids < VOCABULARY, other=-shared.INFINITY)
        noisy = tl.load(work + VOCABULARY + ids, ids < VOCABULARY, other=-shared.INFINITY)
        kept = shared.ranks_of(scores) >= lowest
        weights += tl.where(kept, tl.exp((scores - peak) * sharpness), 0.0)
        better = kept & (noisy > best)
        best, winners = tl.where(better, noisy, best), tl.where(better, ids, winners)
    return tl.min(tl.where(best == tl.max(best), winners, VOCABULARY)), tl.sum(weights)


@triton.jit(do_not_specialize=shared.DRAW_ARGUMENTS)
def draw_scored(
    work, table, out, out_row_stride, out_branch_stride, slots, codes, halts, frames,
    temperatures, top_ks, top_ps, penalty_windows, tally, history, end_ids, HISTORY: tl.constexpr,
    ENDS: tl.constexpr, VOCABULARY: tl.constexpr, WIDTH: tl.constexpr, COPIES: tl.constexpr, ADDS: tl.constexpr,
    BLOCK_V: tl.constexpr, BLOCK_W: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One row's draw. The nucleus is never listed: a draw outside it gives way to the draw among the likelier ids."""
    row = tl.program_id(0)
    slot = tl.load(slots + row)
    running, frame = tl.load(halts + slot) == 0, tl.load(frames + slot)
    temperature, top_p = tl.load(temperatures + slot), tl.load(top_ps + slot)
    top_k = tl.load(top_ks + slot).to(tl.int32)
    wait_for_inputs(PDL)

    work += row * 2 * VOCABULARY
    maxima, leaders = tl.full((BLOCK_V,), -shared.INFINITY, tl.float32), tl.zeros((BLOCK_V,), tl.int32)
    for block in range(0, VOCABULARY, BLOCK_V):
        ids = block + tl.arange(0, BLOCK_V)
        scores = tl.load(work + ids, ids < VOCABULARY, other=-shared.INFINITY)
        maxima, leaders = tl.maximum(maxima, scores), tl.where(scores > maxima, ids, leaders)
    peak = tl.max(maxima)
    code, broken = tl.min(tl.where(maxima == peak, leaders, VOCABULARY)), tl.abs(peak) == shared.INFINITY
    if (temperature > 0) & ~broken:
        lowest = tl.full((), 0, tl.uint32)
        if (top_k > 0) & (top_k < VOCABULARY):
            lowest = _top_k_floor(top_k, maxima, work, VOCABULARY, BLOCK_V)
        code, total = _draw_from(lowest, peak, temperature, work, VOCABULARY, BLOCK_V)
        in_doubt = top_p < 1
        while in_doubt:
            above = shared.ranks_of(tl.load(work + code)) + 1
            likelier, weight = _draw_from(above, peak, temperature, work, VOCABULARY, BLOCK_V)
            in_doubt = weight >= top_p * total
            code = tl.where(in_doubt, likelier, code)
    shared.commit(
        code, broken, shared.is_end(code, end_ids, ENDS), running, slot, codes, halts,
        table, out + row * out_row_stride, out_branch_stride, WIDTH, COPIES, ADDS, BLOCK_W,
    )  # fmt: skip
    if tally is not None:
        shared.note_drawn(code, running, frame, slot, penalty_windows, tally, history, VOCABULARY, HISTORY)
