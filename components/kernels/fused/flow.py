"""The step between two passes of a flow head, as one kernel."""

import triton
import triton.language as tl

from .ordering import release_next, wait_for_inputs


@triton.jit
def step_flow(
    latents, velocities, copies, step_size, scale, epsilon,
    VALUES: tl.constexpr, BLOCK_V: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A program takes one row."""
    release_next(True, PDL)
    inside = tl.arange(0, BLOCK_V) < VALUES
    own = tl.program_id(0) * VALUES + tl.arange(0, BLOCK_V)
    other = own + tl.num_programs(0) * VALUES  # in the second half
    wait_for_inputs(PDL)

    latent = tl.load(latents + own, inside, other=0.0)
    guided = tl.load(velocities + own, inside, other=0.0)
    unguided = tl.load(velocities + other, inside, other=0.0)
    fitted = unguided * (tl.sum(guided * unguided) / (tl.sum(unguided * unguided) + epsilon))
    latent -= step_size * (fitted + scale * (guided - fitted))
    tl.store(latents + own, latent, inside)
    tl.store(copies + own, latent, inside)
    tl.store(copies + other, latent, inside)
