"""VoxCPM2's diffusion head: Euler steps from noise to a patch, each a pass of a small bidirectional transformer."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F

from ....components.graph.step import Segment
from ....components.kernels.base import Kernels, Linear, tensors_of
from ....components.layers.decoder import Decoder
from ....components.loading.weights import WeightReader
from ...contract.latents import LatentDraw, LatentHead
from .config import ESTIMATOR, VoxCPM2Config

SKIPPED_SHARE = 0.04  # of the steps, and at least one, leave the noise as it is
TIME_SCALE, LONGEST_PERIOD = 1000, 10_000  # of the sinusoids that embed a time
BRANCHES = 2
GUIDED = 0  # the first branch
BASE_TOKEN, RESIDUAL_TOKEN, TIME_TOKEN, FIRST_LATENT = range(4)  # the last patch follows, and then the noisy one


@dataclass(frozen=True)
class DiffusionHead(LatentHead):
    """Reads a `hidden` that has the base stack's output beside the residual stack's."""

    estimator: Decoder
    from_base: Linear
    from_residual: Linear
    from_previous: Linear
    from_noisy: Linear
    to_velocity: Linear
    times: torch.Tensor  # [steps, width]: the token that tells each step its time
    step_sizes: tuple[float, ...]
    guidance_scale: float

    @classmethod
    def read(cls, config: VoxCPM2Config, reader: WeightReader, steps: int, guidance_scale: float) -> "DiffusionHead":
        unrounded = replace(reader, int8=False)
        times, step_sizes = _schedule(steps)
        return cls(
            estimator=config.estimator.load(reader),
            from_base=unrounded.linear("lm_to_dit_proj"),
            from_residual=unrounded.linear("res_to_dit_proj"),
            from_previous=unrounded.linear(f"{ESTIMATOR}.cond_proj"),
            from_noisy=unrounded.linear(f"{ESTIMATOR}.in_proj"),
            to_velocity=unrounded.linear(f"{ESTIMATOR}.out_proj"),
            times=_time_tokens(reader, times, config.estimator.width),
            step_sizes=tuple(step_sizes.tolist()),
            guidance_scale=guidance_scale,
        )

    def segments(self, ops: Kernels, draw: LatentDraw) -> list[Segment]:
        rows, values = draw.out.shape
        length = FIRST_LATENT + 2 * values // self.from_noisy.inputs  # tokens
        tokens = self.estimator.new_hidden(BRANCHES, rows, length)
        noisy = tokens.new_zeros(BRANCHES, rows, values)  # the patch so far, as the estimator reads it
        times = self.estimator.new_hidden(len(self.times), length)  # each step adds its own to the tokens
        times[:, TIME_TOKEN] = self.times
        begin = Segment(
            partial(self._begin, ops, draw, tokens, noisy),
            tensors_of([self.from_base, self.from_residual, self.from_previous]),
        )
        weights = tensors_of([self.from_noisy, self.estimator, self.to_velocity])
        step = partial(self._step, ops, draw.out, noisy, tokens.flatten(0, 1))
        each = zip(times, self.step_sizes, strict=True)
        return [begin, *(Segment(partial(step, time, step_size), weights) for time, step_size in each)]

    def _begin(self, ops: Kernels, draw: LatentDraw, tokens: torch.Tensor, noisy: torch.Tensor) -> None:
        """Start from noise, and fill in the tokens that all steps share. The unguided branch has no stack's output."""
        torch.mul(draw.noise, draw.temperature, out=draw.out)
        noisy.copy_(draw.out)
        base, residual = draw.hidden.chunk(2, dim=2)
        ops.project(base, self.from_base, out=tokens[GUIDED, :, BASE_TOKEN, None])
        ops.project(residual, self.from_residual, out=tokens[GUIDED, :, RESIDUAL_TOKEN, None])
        previous = draw.previous.unflatten(1, (-1, self.from_previous.inputs)).to(tokens.dtype)
        tokens[:, :, FIRST_LATENT : FIRST_LATENT + previous.shape[1]] = ops.project(previous, self.from_previous)

    def _step(
        self,
        ops: Kernels,
        patch: torch.Tensor,
        noisy: torch.Tensor,
        tokens: torch.Tensor,
        time: torch.Tensor,
        step_size: float,
    ) -> None:
        """Move the float32 `patch`, and `noisy` with it, one step along the guided velocity."""
        hidden = tokens + time
        latents = noisy.view(len(hidden), -1, self.from_noisy.inputs)
        last_tokens = slice(-latents.shape[1], None)
        ops.project(latents, self.from_noisy, out=hidden[:, last_tokens])
        output = self.estimator.run_within_rows(ops, hidden, wanted=last_tokens)
        velocities = ops.project(output, self.to_velocity, out=patch.new_empty(latents.shape))
        ops.step_flow(patch, velocities.view_as(noisy), step_size, self.guidance_scale, noisy)


def _schedule(steps: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the time and the size of each step that is taken. Time falls from 1 to 0, slowly at first."""
    even = torch.linspace(1, 0, steps + 1, dtype=torch.float32, device="cpu")
    times = even + (torch.cos(math.pi / 2 * even) - 1 + even)
    skipped = max(1, int(len(times) * SKIPPED_SHARE))
    return times[skipped:-1], -times.diff()[skipped:]


def _time_tokens(reader: WeightReader, times: torch.Tensor, width: int) -> torch.Tensor:
    """Return `[steps, width]`. They depend on no request, so they are worked out once, in float32."""
    exact = replace(reader, dtype=torch.float32, int8=False)
    exponents = torch.arange(width // 2, dtype=torch.float32, device="cpu")
    frequencies = torch.exp(exponents * -(math.log(LONGEST_PERIOD) / (width // 2 - 1)))

    def embedded(name: str, values: torch.Tensor) -> torch.Tensor:
        angles = TIME_SCALE * values[:, None] * frequencies
        sinusoids = torch.cat([angles.sin(), angles.cos()], 1).to(reader.device)
        first = exact.linear(f"{ESTIMATOR}.{name}.linear_1")
        second = exact.linear(f"{ESTIMATOR}.{name}.linear_2")
        return F.linear(F.silu(F.linear(sinusoids, first.weight, first.bias)), second.weight, second.bias)

    return (embedded("time_mlp", times) + embedded("delta_time_mlp", torch.zeros_like(times))).to(reader.dtype)
