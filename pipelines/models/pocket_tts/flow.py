"""The latent head: a small MLP that carries noise to a frame, under norms that the backbone's output modulates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F

from ....components.graph.step import Segment
from ....components.kernels.base import Kernels, Linear, Norm, tensors_of
from ....components.loading.weights import WeightReader
from ...contract.latents import LatentDraw, LatentHead
from .config import BOTTLENECK, FLOW, PocketTTSConfig

BLOCK_EPS, TIME_EPS = 1e-6, 1e-5


@dataclass(frozen=True)
class FlowBlock:
    norm: Norm
    first: Linear
    second: Linear


@dataclass(frozen=True)
class PocketFlow(LatentHead):
    """Each step of the flow is one pass of the MLP. What depends only on a step's time is worked out while loading."""

    backbone_norm: Norm
    conditions: Sequence[Linear]  # one for each step: they share a weight, and the bias holds the step's time
    modulation: Linear  # each block's shift, scale and gate, then the last shift and scale; a scale has its 1 added
    entry: Linear
    blocks: Sequence[FlowBlock]
    last_norm: Norm
    exit: Linear
    moves_noise: bool  # its output is a velocity, and not the frame itself

    def segments(self, ops: Kernels, draw: LatentDraw) -> list[Segment]:
        def scale_noise() -> None:
            torch.mul(draw.noise, draw.temperature.sqrt(), out=draw.out)  # the temperature is the noise's variance

        weights = tensors_of([self.conditions[0], self.modulation, self.entry, self.blocks, self.exit])
        steps = [Segment(partial(self._step, ops, draw, condition), weights) for condition in self.conditions]
        return [Segment(scale_noise), *steps]

    def _step(self, ops: Kernels, draw: LatentDraw, condition: Linear) -> None:
        conditioned = ops.project(draw.hidden, condition, norm=self.backbone_norm, activation="silu")
        modulations = iter(ops.project(conditioned, self.modulation).split(condition.outputs, 2))
        x = ops.project(draw.out[:, None].to(draw.hidden.dtype), self.entry)
        for block in self.blocks:
            shift, scale, gate = next(modulations), next(modulations), next(modulations)
            modulated = torch.addcmul(shift, ops.normalize(x, block.norm), scale)
            inner = ops.project(modulated, block.first, activation="silu")
            x.addcmul_(gate, ops.project(inner, block.second))
        shift, scale = modulations
        result = ops.project(torch.addcmul(shift, ops.normalize(x, self.last_norm), scale), self.exit)[:, 0]
        if self.moves_noise:
            draw.out.add_(result, alpha=1 / len(self.conditions))
        else:
            draw.out.copy_(result)


def read_flow(config: PocketTTSConfig, reader: WeightReader, backbone_norm: Norm) -> PocketFlow:
    width = config.flow_width
    blocks = [f"{FLOW}.res_blocks.{number}" for number in range(config.flow_blocks)]
    modulation = reader.linear(*(f"{name}.adaLN_modulation.1" for name in [*blocks, f"{FLOW}.final_layer"]))
    assert modulation.bias is not None
    modulation.bias.view(-1, width)[1::3] += 1
    condition = reader.packed(after_bottleneck(config, reader, f"{FLOW}.cond_embed.weight"))
    biases = reader.exact(f"{FLOW}.cond_embed.bias") + _time_embeddings(config, reader)
    ones = torch.ones(width, device=reader.device, dtype=reader.dtype)
    return PocketFlow(
        backbone_norm=backbone_norm,
        conditions=[replace(condition, bias=bias.to(reader.dtype, copy=True)) for bias in biases],
        modulation=modulation,
        entry=reader.linear(f"{FLOW}.input_proj"),
        blocks=[
            FlowBlock(
                norm=reader.norm(f"{name}.in_ln", BLOCK_EPS),
                first=reader.linear(f"{name}.mlp.0"),
                second=reader.linear(f"{name}.mlp.2"),
            )
            for name in blocks
        ],
        last_norm=Norm(ones, BLOCK_EPS, torch.zeros_like(ones)),
        exit=reader.linear(f"{FLOW}.final_layer.linear"),
        moves_noise=config.flow_type != "drifting",
    )


def after_bottleneck(config: PocketTTSConfig, reader: WeightReader, name: str) -> torch.Tensor:
    """Return a head's matrix in float32, as one that reads the backbone's normed output itself."""
    weight = reader.exact(name)
    return weight if config.bottleneck is None else weight @ reader.exact(BOTTLENECK)


def _time_embeddings(config: PocketTTSConfig, reader: WeightReader) -> torch.Tensor:
    """Return float32 `[steps, width]`: the mean of the embeddings of the times at which each step starts and ends."""
    steps = config.flow_steps
    total = torch.zeros(steps, config.flow_width, dtype=torch.float32, device=reader.device)
    for number in range(config.flow_times):
        name = f"{FLOW}.time_embed.{number}"
        times = torch.arange(number, number + steps, dtype=torch.float32, device=reader.device) / steps
        angles = times[:, None] * reader.exact(f"{name}.freqs")
        x = torch.cat([angles.cos(), angles.sin()], 1)
        x = F.silu(F.linear(x, reader.exact(f"{name}.mlp.0.weight"), reader.exact(f"{name}.mlp.0.bias")))
        x = F.linear(x, reader.exact(f"{name}.mlp.2.weight"), reader.exact(f"{name}.mlp.2.bias"))
        # The makers' norm divides by the sample's deviation, and leaves its mean in.
        total += x * reader.exact(f"{name}.mlp.3.alpha") * (x.var(1, keepdim=True) + TIME_EPS).rsqrt()
    return total / max(config.flow_times, 1)
