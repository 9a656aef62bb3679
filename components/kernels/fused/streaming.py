"""A streaming convolution's input: its history, and its activation."""

import triton
import triton.language as tl

from .ordering import wait_for_inputs
from .projection_parts import activate


@triton.jit
def _extended_at(t, mask, source, history, frequency, amplitude, context, channels, c, ELU: tl.constexpr):
    """Step `t` of the history followed by the activated input."""
    first_step, step_stride, is_given = source
    new = tl.load(first_step + (t - context) * step_stride, mask & is_given & (t >= context), other=0.0)
    new = activate(new, frequency, amplitude, c, c < channels, ELU, new.dtype)
    if history is not None:
        new = tl.where(t < context, tl.load(history + t * channels + c, mask & (t < context), other=0.0), new)
    return new


@triton.jit(do_not_specialize=["slots", "counts", "steps", "steps_per_token", "context"])
def extend(
    x, x_row_stride, x_step_stride, x_group_stride, group_values, margin, history, slot_stride, frequency, amplitude,
    out, slots, counts, steps, steps_per_token, context, channels,
    ELU: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """`BLOCK_T` is at least `context`, so a channel's history belongs to its first program alone."""
    row = tl.program_id(2).to(tl.int64)
    t = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    padded_group = group_values + 2 * margin
    value = c % padded_group - margin
    first_step = x + row * x_row_stride + c // padded_group * x_group_stride + value
    source = (first_step, x_step_stride, (value >= 0) & (value < group_values))
    wait_for_inputs(PDL)

    if history is not None:
        history += tl.load(slots + row) * slot_stride
    inside = (t < context + steps) & (c < channels)
    extended = _extended_at(t, inside, source, history, frequency, amplitude, context, channels, c, ELU)
    tl.store(out + (row * (context + steps) + t) * channels + c, extended, inside)
    if history is not None:  # noqa: SIM102 (the outer test is made when compiling)
        if tl.program_id(0) == 0:
            kept = (t < context) & (c < channels)
            moved = t + tl.load(counts + row).to(tl.int32) * steps_per_token
            newest = _extended_at(moved, kept, source, history, frequency, amplitude, context, channels, c, ELU)
            tl.debug_barrier()  # every thread has read the old history
            tl.store(history + t * channels + c, newest, kept)


@triton.jit(do_not_specialize=["slots", "counts", "steps_per_token", "context"])
def swap_history(
    extended, row_stride, history, slot_stride, slots, counts, steps_per_token, context, channels,
    BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """Some channels of one row. `BLOCK_T` is at least `context`."""
    row = tl.program_id(1).to(tl.int64)
    t, c = tl.arange(0, BLOCK_T)[:, None], tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    wait_for_inputs(PDL)

    extended, history = extended + row * row_stride + c, history + tl.load(slots + row) * slot_stride + c
    moved, mask = t + tl.load(counts + row).to(tl.int32) * steps_per_token, (t < context) & (c < channels)
    old = tl.load(history + t * channels, mask)
    kept = tl.load(history + moved * channels, mask & (moved < context))
    new = tl.load(extended + moved * channels, mask & (moved >= context))
    tl.debug_barrier()  # every thread has read the old history
    tl.store(extended + t * channels, old, mask)
    tl.store(history + t * channels, tl.where(moved < context, kept, new), mask)
