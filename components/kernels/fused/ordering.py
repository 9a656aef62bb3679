"""Programmatic dependent launch (PDL): a kernel starts while those before it still run.

Every kernel calls `wait_for_inputs` once, and writes nothing before it. Until then it may read weights and no more,
with one exception. A plain projection, with no activation and no residual, does not release early, so its successor
starts only when all before it have finished. Attention and sampling always follow a plain projection, and so may also
read row state and the cache before they wait. Those are the same for every layer of a stack, or were written in an
earlier pass, so only the first layer has to hold back: the others' projections are `settled`.

Where attention or sampling is two kernels, the first does not release early either, so the second may also read what
the projection wrote.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
IDLE_LOOP = tl.constexpr(  # it never turns, but the assembler can't know that
    "{ .reg .pred p; mov.u32 $0, %dynamic_smem_size; setp.eq.s32 p, $0, -1; "
    "AGAIN: @p nanosleep.u32 0; @p bra.uni AGAIN; }"
)


@triton.jit
def release_next(early, PDL: tl.constexpr):
    """Call it first. If `early`, the next kernel may start now; otherwise, once this one has its inputs."""
    if PDL:  # noqa: SIM102 (the outer test is made when compiling)
        if early:
            gdc_launch_dependents()


@triton.jit
def wait_for_inputs(PDL: tl.constexpr):
    if PDL:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def keep_above():
    """Keep the assembler from putting off what is above. It moves work past a barrier or the wait, but not past a loop.

    To save registers it would put each load just before its use, where it costs a trip to L2 of its own.
    """
    if not INTERPRETED:
        tl.inline_asm_elementwise(IDLE_LOOP, "=r", [], tl.int32, is_pure=False, pack=1)
