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
    penalty = None
    if tally is not None:
        penalty = shared.penalty_of(ids, slot, frame, penalties, penalty_windows, tally, VOCABULARY, HISTORY)
    weights, filter_k = shared.guidance_of(slot, guidance_weights, filter_ks, slot_count, BRANCHES)
    wait_for_inputs(PDL)

    branches = ()
    for branch in tl.static_range(BRANCHES if guidance_weights is not None else 1):
        branches += (_capped(logits + (row * BRANCHES + branch) * VOCABULARY + ids, ids < VOCABULARY, CAP),)
    code, broken = shared.choose_code(
        branches, ids, barred, jitter, penalty, weights, filter_k, temperature, top_k, top_p, VOCABULARY
    )
    shared.commit(
        code, broken, shared.is_end(code, end_ids, ENDS), running, slot, codes, halts,
        table, out + row * out_row_stride, out_branch_stride, WIDTH, COPIES, ADDS, BLOCK_W,
    )  # fmt: skip
    if tally is not None:
        shared.note_drawn(code, running, frame, slot, penalty_windows, tally, history, VOCABULARY, HISTORY)
