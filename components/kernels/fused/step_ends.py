"""The beginning and the end of a step, which in torch are twenty small kernels."""

import triton
import triton.language as tl

from ...runtime.rows import Halt
from .ordering import release_next, wait_for_inputs

HALT_LIMIT = tl.constexpr(int(Halt.LIMIT))


@triton.jit(
    do_not_specialize=["positions", "frames", "max_frames", "halts", "codes", "first_frames", "slots", "length"]
)
def advance(
    positions, frames, max_frames, halts, codes, first_frames, ring, slots, length,
    CODEBOOKS: tl.constexpr, BLOCK_C: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One slot."""
    slot, c = tl.program_id(0), tl.arange(0, BLOCK_C)
    wait_for_inputs(PDL)

    halt, frame, position = tl.load(halts + slot), tl.load(frames + slot), tl.load(positions + slot)
    running = halt == 0
    if ring is not None:
        wanted = running & (c < CODEBOOKS)
        own = frame + tl.load(first_frames + c * slots + slot, wanted, other=0)
        place = (slot.to(tl.int64) * length + own % length) * CODEBOOKS + c
        tl.store(ring + place, tl.load(codes + c * slots + slot, wanted), wanted & (own >= 0))
    frame += running
    tl.store(frames + slot, frame)
    tl.store(positions + slot, position + running)
    tl.store(halts + slot, tl.where(frame >= tl.load(max_frames + slot), halt | HALT_LIMIT, halt))


@triton.jit(do_not_specialize=["positions", "halts", "codes", "batch_slots", "starts", "counts", "slots", "length"])
def locate(
    ids, positions, halts, codes, feed, batch_slots, starts, counts, slots, length,
    OUTPUTS: tl.constexpr, FED: tl.constexpr, BLOCK_S: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One row of the batch."""
    release_next(True, PDL)
    row, stream = tl.program_id(0), tl.arange(0, BLOCK_S)
    wait_for_inputs(PDL)

    slot = tl.load(batch_slots + row)
    position, own = tl.load(positions + slot), tl.load(codes + stream * slots + slot, stream < OUTPUTS)
    tl.store(starts + row, position)
    tl.store(counts + row, tl.load(halts + slot) == 0)
    if feed is not None:
        is_fed = (stream >= OUTPUTS) & (stream < OUTPUTS + FED)
        fed = tl.load(feed + (slot * length + tl.minimum(position, length - 1)) * FED + stream - OUTPUTS, is_fed)
        own = tl.where(is_fed, fed, own)
    tl.store(ids + row * (OUTPUTS + FED) + stream, own, stream < OUTPUTS + FED)


@triton.jit(do_not_specialize=["ids", "row_stride", "step_stride", "steps"])
def embed(
    ids, table, offsets, out, row_stride, step_stride, steps,
    STREAMS: tl.constexpr, WIDTH: tl.constexpr, BLOCK_S: tl.constexpr, BLOCK_W: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Some channels of one token."""
    release_next(True, PDL)
    token, stream = tl.program_id(0), tl.arange(0, BLOCK_S)[:, None]
    w = tl.program_id(1) * BLOCK_W + tl.arange(0, BLOCK_W)
    first = 0 if offsets is None else tl.load(offsets + stream, stream < STREAMS, other=0)
    wait_for_inputs(PDL)

    own = tl.load(ids + token // steps * row_stride + token % steps * step_stride + stream, stream < STREAMS, other=0)
    vectors = tl.load(table + (first + own) * WIDTH + w[None, :], (stream < STREAMS) & (w[None, :] < WIDTH), other=0.0)
    tl.store(out + token * WIDTH + w, tl.sum(vectors.to(tl.float32), 0), w < WIDTH)
