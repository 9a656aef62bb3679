"""The end of a step in one kernel."""

import triton
import triton.language as tl

from ...runtime.rows import Halt
from .ordering import wait_for_inputs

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
