"""Penalty, barred ids, top-k, top-p, the draw and the next embedding in one kernel, with no sort."""

import triton
import triton.language as tl

from stepgraph.components.kernels.fused.ordering import wait_for_inputs
from stepgraph.components.runtime.rows import Halt
from stepgraph.components.sampling import noise

INCREMENT = tl.constexpr(noise.INCREMENT)
FIRST_MULTIPLIER, SECOND_MULTIPLIER = map(tl.constexpr, noise.MULTIPLIERS)
FRAME_SHIFT, CODEBOOK_SHIFT = tl.constexpr(noise.FRAME_SHIFT), tl.constexpr(noise.CODEBOOK_SHIFT)
UNIFORM_SHIFT, UNIFORM_STEP = tl.constexpr(64 - noise.UNIFORM_BITS), tl.constexpr(2.0**-noise.UNIFORM_BITS)
HALT_END, HALT_FAULT = tl.constexpr(int(Halt.END)), tl.constexpr(int(Halt.FAULT))
INFINITY = tl.constexpr(float("inf"))

ROW_ARGUMENTS = ["slots", "codes", "halts", "frames", "min_frames", "noise_keys"]
HEAD_ARGUMENTS = ["temperatures", "top_ks", "top_ps", "penalties", "penalty_windows"]


@triton.jit
def _gumbel_noise(key, frame, codebook, ids):
    index = ((frame << FRAME_SHIFT) + (tl.cast(codebook, tl.int64) << CODEBOOK_SHIFT) + ids).to(tl.uint64)
    bits = key.to(tl.uint64, bitcast=True) + index * INCREMENT
    bits = (bits ^ (bits >> 30)) * FIRST_MULTIPLIER
    bits = (bits ^ (bits >> 27)) * SECOND_MULTIPLIER
    uniform = ((bits >> UNIFORM_SHIFT).to(tl.int32).to(tl.float32) + 0.5) * UNIFORM_STEP
    return -tl.log(-tl.log(uniform))


@triton.jit
def _ranks(scores):
    """Unsigned integers in the order of the floats. Adding zero makes -0 equal to 0."""
    bits = (scores + 0.0).to(tl.int32, bitcast=True)
    return (bits ^ ((bits >> 31) | -(2**31))).to(tl.uint32, bitcast=True)


@triton.jit
def _top_set(ranks, weights, needed):
    """The smallest top set whose weights reach `needed`, ties included. Its lowest rank is found bit by bit."""
    lowest, bit = tl.full((), 0, tl.uint32), tl.full((), 2**31, tl.uint32)
    while bit != 0:
        held = tl.sum(tl.where(ranks >= (lowest | bit), weights, 0))
        lowest = tl.where(held >= needed, lowest | bit, lowest)
        bit = tl.where(held == needed, 0, bit >> 1)
    return ranks >= lowest


@triton.jit(do_not_specialize=[*ROW_ARGUMENTS, *HEAD_ARGUMENTS, "codebook", "open_ids", "end_id"])
def sample(
    logits, table, out, out_row_stride, slots, codes, halts, frames, min_frames, noise_keys,
    temperatures, top_ks, top_ps, penalties, penalty_windows, last_drawn, codebook, open_ids, end_id,
    VOCABULARY: tl.constexpr, WIDTH: tl.constexpr, BLOCK_V: tl.constexpr, BLOCK_W: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One row's draw. An `end_id` of -1 is none. All that needs no logits is done before the wait."""
    row = tl.program_id(0)
    slot = tl.load(slots + row)
    ids = tl.arange(0, BLOCK_V)
    running, frame = tl.load(halts + slot) == 0, tl.load(frames + slot)
    temperature, top_p = tl.load(temperatures + slot), tl.load(top_ps + slot)
    top_k = tl.load(top_ks + slot).to(tl.int32)
    jitter = temperature * _gumbel_noise(tl.load(noise_keys + slot), frame, codebook, ids)
    barred = tl.where(ids == end_id, frame < tl.load(min_frames + slot), ids >= open_ids)
    if last_drawn is not None:
        last_drawn += slot * VOCABULARY
        recent = tl.load(last_drawn + ids, ids < VOCABULARY, other=0) >= frame - tl.load(penalty_windows + slot)
        penalty = tl.where(recent, tl.load(penalties + slot), 1.0)
    wait_for_inputs(PDL, RELEASE_EARLY=True)

    scores = tl.load(logits + row * VOCABULARY + ids, ids < VOCABULARY, other=0.0)
    finite = tl.abs(scores) < INFINITY
    scores = tl.where(finite, scores, 0.0)
    if last_drawn is not None:
        scores = tl.where(scores < 0, scores * penalty, scores / penalty)
    scores = tl.where(barred, -INFINITY, scores)
    if temperature > 0:
        ranks = _ranks(scores)
        if (top_k > 0) & (top_k < VOCABULARY):
            scores = tl.where(_top_set(ranks, tl.full((BLOCK_V,), 1, tl.int32), top_k), scores, -INFINITY)
        if top_p < 1:
            weights = tl.exp((scores - tl.max(scores)) / tl.maximum(temperature, 1e-20))
            scores = tl.where(_top_set(ranks, weights, top_p * tl.sum(weights)), scores, -INFINITY)
    code = tl.argmax(scores + jitter, 0)

    if table is not None:
        w = tl.arange(0, BLOCK_W)
        tl.store(out + row * out_row_stride + w, tl.load(table + code * WIDTH + w, w < WIDTH), w < WIDTH)
    outcome = tl.where(tl.min(finite.to(tl.int32)) == 0, HALT_FAULT, tl.where(code == end_id, HALT_END, 0))
    tl.store(codes + slot, code, running)
    tl.store(halts + slot, outcome, running)
    if last_drawn is not None:
        tl.store(last_drawn + code, frame, running)
