"""YuE2's VAE: from latents to stereo sound. It looks both ways, so it works in tiles and carries no state."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from ...pipelines.models.yue2.model import YuE2
from ..errors import CheckpointError, check_integer
from ..kernels.base import Kernels
from ..loading.weights import FileWeights, RandomWeights, WeightNormed, WeightReader, WeightSource
from ..runtime.device import checked_dtype
from ..runtime.rows import HostBatch
from .convolution import CausalConv, convolve_clip, read_conv, read_snake, read_transposed_conv
from .decoder import ResidualBlock
from .oobleck_config import DILATIONS, LAYERS, UNUSED_TENSORS, OobleckConfig
from .option import find_codec

DEFAULT_CHECKPOINT = "m-a-p/YuE2-Vae"
MAX_TILE_FRAMES = 8192  # the fused snake counts a tile's values in 32 bits


class YuE2VAE:
    """The VAE in a folder or on the hub. Fewer `tile_frames` take less memory, and give the same sound.

    `dummy` is the config to use beside random weights that come with no files.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        dtype: str | torch.dtype = "float32",
        tile_frames: int = 1024,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        self.dtype = checked_dtype("codec.dtype", dtype)
        check_integer("codec.tile_frames", tile_frames, 1, MAX_TILE_FRAMES)
        self.checkpoint, self.revision, self.tile_frames, self._dummy = checkpoint, revision, tile_frames, dummy

    def open(self, model: YuE2) -> tuple[OobleckConfig, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched."""
        raw, file = find_codec(self.checkpoint, self.revision, DEFAULT_CHECKPOINT, model.weights, self._dummy)
        config = OobleckConfig(raw)
        if config.latent_width != model.config.latent_width:
            raise CheckpointError(
                f"The VAE of {raw.origin} takes latents of width {config.latent_width}, and the model's have "
                f"{model.config.latent_width}. Set codec.checkpoint to the model's own."
            )
        if file is None:
            return config, RandomWeights(config.shapes())
        return config, FileWeights([file], config.shapes(), UNUSED_TENSORS)


@dataclass(frozen=True)
class Oobleck:
    config: OobleckConfig
    blocks: Sequence[ResidualBlock]

    @classmethod
    def load(cls, config: OobleckConfig, source: WeightSource, device: torch.device, dtype: torch.dtype) -> "Oobleck":
        reader, last = WeightReader(WeightNormed(source), device, dtype), len(config.strides) + 1

        def after_snake(layers: str, n: int, dilation: int = 1) -> CausalConv:
            return read_conv(reader, f"{layers}.{n + 1}", read_snake(reader, f"{layers}.{n}"), dilation)

        blocks = [ResidualBlock(read_conv(reader, f"{LAYERS}.0"))]
        for n, stride in enumerate(config.strides, 1):
            block = f"{LAYERS}.{n}.layers"
            units = [(f"{block}.{unit}.layers", dilation) for unit, dilation in enumerate(DILATIONS, 2)]
            entry = read_transposed_conv(reader, f"{block}.1", stride, read_snake(reader, f"{block}.0"))
            blocks.append(ResidualBlock(entry, [(after_snake(u, 0, d), after_snake(u, 2)) for u, d in units]))
        return cls(config, [*blocks, ResidualBlock(after_snake(LAYERS, last))])

    def tiles(self, kernels: Kernels, latents: torch.Tensor, tile_frames: int) -> Iterator[torch.Tensor]:
        """Float32 `[samples, 2]` for each run of frames. Each odd stride loses a step, at the song's very end."""
        halo, samples = self.config.receptive_field, self.config.samples_per_frame
        for start in range(0, len(latents), tile_frames):
            first = max(start - halo, 0)
            sound = self._decode(kernels, latents[first : start + tile_frames + halo])
            yield sound[(start - first) * samples :][: tile_frames * samples]

    def _decode(self, kernels: Kernels, latents: torch.Tensor) -> torch.Tensor:
        no_rows = HostBatch(1, latents.device)

        def convolve(conv: CausalConv, x: torch.Tensor) -> torch.Tensor:
            if conv.before is not None:
                x = kernels.extend(x[None], None, no_rows, 1, conv.before)[0]
            if margin := -(-conv.linear.left_context // 2):
                x = F.pad(x, (0, 0, margin, margin))
            y = convolve_clip(x, conv.linear).view(-1, conv.linear.outputs // conv.stride)
            dropped = -(-conv.stride // 2)
            return y if conv.stride == 1 else y[dropped:-dropped]

        x = latents.to(self.blocks[0].entry.linear.weight.dtype)
        for block in self.blocks:
            x = convolve(block.entry, x)
            for first, second in block.units:
                x += convolve(second, convolve(first, x))
        return x.float().tanh() if self.config.final_tanh else x.float()
