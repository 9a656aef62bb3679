"""YuE2's VAE: from latents to stereo sound. It looks both ways, so it works in tiles and carries no state."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F

from ..kernels.base import Kernels
from ..loading.checkpoint import RawConfig
from ..loading.weights import Shapes, WeightNormed, WeightReader, weight_normed_shapes
from ..runtime.rows import HostBatch
from ..validation import between, validated
from .base import Codec, CodecOption, CodecSpec
from .convolution import CausalConv, convolve_clip, read_conv, read_snake, read_transposed_conv, snake_shapes
from .decoder import ResidualBlock

LAYERS, UNUSED_TENSORS = "decoder.layers", r"encoder\."
SIDES, TAPS, DILATIONS = 2, 7, (1, 3, 9)
DECODER_DEFAULTS = {"latent_dim": 64, "channels": 64, "c_mults": [1, 2, 4, 8, 16, 32], "strides": [2, 2, 4, 4, 5, 6]}
MAX_TILE_FRAMES = 8192  # the fused snake counts a tile's values in 32 bits


class OobleckConfig:
    def __init__(self, raw: RawConfig) -> None:
        raw.expect("model_type", "yue2_vae")
        supported = {"out_channels": SIDES, "use_snake": True, "snake_type": "vanilla", "use_filter": False}
        raw = raw.with_defaults(sample_rate=48000, decoder_config={"final_tanh": False})
        decoder = raw.section("decoder_config").with_defaults(**supported, **DECODER_DEFAULTS)
        for key, value in supported.items():
            decoder.expect(key, value)
        self.sample_rate, self.latent_width = raw.size("sample_rate"), decoder.size("latent_dim")
        self.strides = decoder.sizes("strides", 2)[::-1]  # in decoding order, as are the widths
        self._widths = [decoder.size("channels") * factor for factor in [1, *decoder.sizes("c_mults")]][::-1]
        if len(self._widths) != len(self.strides) + 1:
            raise decoder.fault("c_mults", f"a list of {len(self.strides)} numbers, one for each stride")
        self.samples_per_frame, self.final_tanh = math.prod(self.strides), bool(decoder.get("final_tanh", True))

    @property
    def receptive_field(self) -> int:
        """A sample depends on no frame further away, on either side."""
        frames, stretch = float(TAPS // 2), 1
        for stride in self.strides:
            frames += (1 + TAPS // 2 * sum(DILATIONS) / stride) / stretch
            stretch *= stride
        return math.ceil(frames + TAPS // 2 / stretch)

    def shapes(self) -> Shapes:
        widths, last = self._widths, len(self.strides) + 1
        shapes = weight_normed_shapes(f"{LAYERS}.0", (widths[0], self.latent_width, TAPS), widths[0])
        for n, stride in enumerate(self.strides, 1):
            block, width = f"{LAYERS}.{n}.layers", widths[n]
            shapes |= snake_shapes(f"{block}.0", widths[n - 1])
            shapes |= weight_normed_shapes(f"{block}.1", (widths[n - 1], width, 2 * stride), width)
            for unit in range(2, 2 + len(DILATIONS)):
                for part, taps in ((0, TAPS), (2, 1)):
                    shapes |= snake_shapes(f"{block}.{unit}.layers.{part}", width)
                    shapes |= weight_normed_shapes(f"{block}.{unit}.layers.{part + 1}", (width, width, taps), width)
        shapes |= snake_shapes(f"{LAYERS}.{last}", widths[-1])
        return shapes | weight_normed_shapes(f"{LAYERS}.{last + 1}", (SIDES, widths[-1], TAPS), None)


class YuE2VAE(CodecOption):
    """The codec of `YuE2`. Its arguments are the command's `codec.*` keys.

    It decodes `tile_frames` frames at a time. Fewer take less memory, and give the same sound.
    """

    @validated("codec.")
    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        dtype: str | torch.dtype = "float32",
        tile_frames: Annotated[int, between(1, MAX_TILE_FRAMES)] = 1024,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(checkpoint, revision=revision, dtype=dtype, dummy=dummy)
        self.tile_frames = tile_frames

    def open(self, spec: CodecSpec) -> Codec:
        raw, open_weights = self.locate(spec)
        config = OobleckConfig(raw)
        spec.check_latent_width(config.latent_width, raw.origin)
        return Codec(
            self,
            WeightNormed(open_weights(config.shapes(), UNUSED_TENSORS)),
            config.sample_rate,
            config.samples_per_frame,
            lambda reader, slots: Oobleck.load(config, reader, self.tile_frames),
            channels=SIDES,
            config=raw,
        )


@dataclass(frozen=True)
class Oobleck:
    config: OobleckConfig
    blocks: Sequence[ResidualBlock]
    tile_frames: int

    @classmethod
    def load(cls, config: OobleckConfig, reader: WeightReader, tile_frames: int) -> "Oobleck":
        def after_snake(layers: str, n: int, dilation: int = 1) -> CausalConv:
            return read_conv(reader, f"{layers}.{n + 1}", read_snake(reader, f"{layers}.{n}"), dilation)

        blocks = [ResidualBlock(read_conv(reader, f"{LAYERS}.0"))]
        for n, stride in enumerate(config.strides, 1):
            block = f"{LAYERS}.{n}.layers"
            units = [(f"{block}.{unit}.layers", dilation) for unit, dilation in enumerate(DILATIONS, 2)]
            entry = read_transposed_conv(reader, f"{block}.1", stride, read_snake(reader, f"{block}.0"))
            blocks.append(ResidualBlock(entry, [(after_snake(u, 0, d), after_snake(u, 2)) for u, d in units]))
        return cls(config, [*blocks, ResidualBlock(after_snake(LAYERS, len(config.strides) + 1))], tile_frames)

    def tiles(self, kernels: Kernels, latents: torch.Tensor) -> Iterator[torch.Tensor]:
        """Float32 `[samples, 2]` for each run of frames. Each odd stride loses a step, at the song's very end."""
        halo, samples, tile_frames = self.config.receptive_field, self.config.samples_per_frame, self.tile_frames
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
