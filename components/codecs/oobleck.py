"""YuE2's VAE: from latents to stereo sound. It looks both ways, so it works in tiles and carries no state."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from stepgraph.components.codecs.convolution import (
    CausalConv,
    convolve_clip,
    read_conv,
    read_snake,
    read_transposed_conv,
)
from stepgraph.components.codecs.decoder import ResidualBlock
from stepgraph.components.codecs.oobleck_layout import DILATIONS, LAYERS, UNUSED_TENSORS, OobleckLayout
from stepgraph.components.codecs.option import find_codec
from stepgraph.components.errors import CheckpointError, check_integer
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.loading.weights import FileWeights, RandomWeights, WeightNormed, WeightReader, WeightSource
from stepgraph.components.models.yue2 import YuE2
from stepgraph.components.runtime.device import checked_dtype
from stepgraph.components.runtime.rows import HostSpan

DEFAULT_CHECKPOINT = "m-a-p/YuE2-Vae"
MAX_TILE_FRAMES = 8192  # the fused snake counts a tile's values in 32 bits


class YuE2VAE:
    """The VAE in a folder or on the hub. Fewer `tile_frames` take less memory, and give the same sound.

    `stand_in` is the config to use beside random weights that come with no files.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        dtype: str | torch.dtype = "float32",
        tile_frames: int = 1024,
        stand_in: Mapping[str, Any] | None = None,
    ) -> None:
        self.dtype = checked_dtype("codec.dtype", dtype)
        check_integer("codec.tile_frames", tile_frames, 1, MAX_TILE_FRAMES)
        self.checkpoint, self.revision, self.tile_frames, self._stand_in = checkpoint, revision, tile_frames, stand_in

    def open(self, model: YuE2) -> tuple[OobleckLayout, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched."""
        config, file = find_codec(self.checkpoint, self.revision, DEFAULT_CHECKPOINT, model.weights, self._stand_in)
        layout = OobleckLayout(config)
        if layout.latent_width != model.layout.latent_width:
            raise CheckpointError(
                f"The VAE of {config.origin} takes latents of width {layout.latent_width}, and the model's have "
                f"{model.layout.latent_width}. Set codec.checkpoint to the model's own."
            )
        if file is None:
            return layout, RandomWeights(layout.shapes())
        return layout, FileWeights([file], layout.shapes(), UNUSED_TENSORS)


@dataclass(frozen=True)
class Oobleck:
    layout: OobleckLayout
    blocks: Sequence[ResidualBlock]

    @classmethod
    def load(cls, layout: OobleckLayout, source: WeightSource, device: torch.device, dtype: torch.dtype) -> "Oobleck":
        reader, last = WeightReader(WeightNormed(source), device, dtype), len(layout.strides) + 1

        def after_snake(layers: str, n: int, dilation: int = 1) -> CausalConv:
            return read_conv(reader, f"{layers}.{n + 1}", read_snake(reader, f"{layers}.{n}"), dilation)

        blocks = [ResidualBlock(read_conv(reader, f"{LAYERS}.0"))]
        for n, stride in enumerate(layout.strides, 1):
            block = f"{LAYERS}.{n}.layers"
            units = [(f"{block}.{unit}.layers", dilation) for unit, dilation in enumerate(DILATIONS, 2)]
            entry = read_transposed_conv(reader, f"{block}.1", stride, read_snake(reader, f"{block}.0"))
            blocks.append(ResidualBlock(entry, [(after_snake(u, 0, d), after_snake(u, 2)) for u, d in units]))
        return cls(layout, [*blocks, ResidualBlock(after_snake(LAYERS, last))])

    def tiles(self, kernels: Kernels, latents: torch.Tensor, tile_frames: int) -> Iterator[torch.Tensor]:
        """Float32 `[samples, 2]` for each run of frames. Each odd stride loses a step, at the song's very end."""
        halo, samples = self.layout.reach, self.layout.samples_per_frame
        for start in range(0, len(latents), tile_frames):
            first = max(start - halo, 0)
            sound = self._decode(kernels, latents[first : start + tile_frames + halo])
            yield sound[(start - first) * samples :][: tile_frames * samples]

    def _decode(self, kernels: Kernels, latents: torch.Tensor) -> torch.Tensor:
        no_rows = HostSpan(1, latents.device)

        def convolve(conv: CausalConv, x: torch.Tensor) -> torch.Tensor:
            if conv.before is not None:
                x = kernels.extend(x[None], None, no_rows, 1, conv.before)[0]
            if margin := -(-conv.linear.reach // 2):
                x = F.pad(x, (0, 0, margin, margin))
            y = convolve_clip(x, conv.linear).view(-1, conv.linear.outputs // conv.stride)
            dropped = -(-conv.stride // 2)
            return y if conv.stride == 1 else y[dropped:-dropped]

        x = latents.to(self.blocks[0].entry.linear.weight.dtype)
        for block in self.blocks:
            x = convolve(block.entry, x)
            for first, second in block.units:
                x += convolve(second, convolve(first, x))
        return x.float().tanh() if self.layout.final_tanh else x.float()
