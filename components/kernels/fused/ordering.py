"""Programmatic dependent launch (PDL): a kernel starts while those before it still run.

Every kernel calls `wait_for_inputs` once, and writes nothing before it. Until then it may read weights and no more,
with one exception. A plain projection, with no activation and no residual, never releases early, so its successor
starts only when all before it have finished. Attention and sampling always follow one, and so may also read row state
and the cache before they wait. Where they are two kernels, the first does not release early either, so the second may
also read what the projection wrote.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def wait_for_inputs(PDL: tl.constexpr, RELEASE_EARLY: tl.constexpr = False):
    """`RELEASE_EARLY` lets the next kernel fetch its weights sooner. With many tokens it only crowds the card."""
    if PDL:
        if RELEASE_EARLY:
            gdc_launch_dependents()
            gdc_wait()
        else:
            gdc_wait()
            gdc_launch_dependents()
