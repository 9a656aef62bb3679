"""VoxCPM2's AudioVAE as an option of the `codec` group, and its streaming decoder."""

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..errors import CheckpointError
from ..graph.step import Segment, Stage, Step
from ..kernels.base import Kernels, Snake, tensors_of
from ..loading.checkpoint import CONFIG, Checkpoint, RawConfig
from ..loading.pickled_weights import PickledWeights
from ..loading.weights import FileWeights, RandomWeights, WeightNormed, WeightReader, WeightSource
from ..runtime.rows import Batch
from .audio_vae_config import CONDITIONS, DECODER, FIRST_BLOCK, UNUSED_TENSORS, AudioVAEConfig
from .audio_vae_encoder import AudioVAEEncoder
from .audio_vae_layers import read_tied_snake, read_units
from .base import Codec, CodecOption, CodecSpec
from .convolution import (
    CausalConv,
    ConvHistory,
    ConvPass,
    left_context_of,
    read_conv,
    read_depthwise_conv,
    read_transposed_conv,
)
from .decoder import ResidualBlock

SECTION = "audio_vae_config"  # of the model's config
WEIGHT_FILES = {"audiovae.safetensors": FileWeights, "audiovae.pth": PickledWeights}  # the first that is there counts
SMALLEST_SCALE = 1e-6  # that is divided by


class AudioVAE(CodecOption):
    """The codec of `VoxCPM2`. Its arguments are the command's `codec.*` keys.

    `checkpoint` is a whole VoxCPM2's hub id or folder, since the codec's sizes are in the model's config.
    """

    def __init__(
        self, checkpoint: str | os.PathLike | None = None, *, dtype: str | torch.dtype = "float32", **options: Any
    ) -> None:
        super().__init__(checkpoint, dtype=dtype, **options)

    def open(self, spec: CodecSpec) -> Codec:
        raw, source = self._config_and_weights(spec)
        config = AudioVAEConfig(raw)
        spec.check_latent_width(config.latent_width, raw.origin)
        patch_size = spec.codebooks // config.latent_width
        return Codec(
            self,
            WeightNormed(source),
            config.sample_rate,
            patch_size * config.samples_made,
            lambda reader, slots: AudioVAEDecoder(read_decoder(config, reader), patch_size, slots),
            partial(AudioVAEEncoder, config, patch_size),
            config=raw,
            encoder_sample_rate=config.encoder_rate,
        )

    def _config_and_weights(self, spec: CodecSpec) -> tuple[RawConfig, WeightSource]:
        if self.checkpoint is None and spec.random:
            raw = spec.raw or RawConfig({}, "the model's config")
            return raw, RandomWeights(AudioVAEConfig(raw).shapes())
        origin = spec.checkpoint
        if self.checkpoint is not None:
            origin = Checkpoint("codec.checkpoint", self.checkpoint, self.revision)
        folder = origin.find(CONFIG, one_of=list(WEIGHT_FILES))
        raw = RawConfig.read(folder / CONFIG).section(SECTION)
        for name, kind in WEIGHT_FILES.items():
            if (folder / name).is_file():
                return raw, kind([folder / name], AudioVAEConfig(raw).shapes(), UNUSED_TENSORS)
        raise CheckpointError(
            f"The checkpoint '{origin.name}' has no {' or '.join(WEIGHT_FILES)}. "
            "Download all of it again, or set codec.checkpoint to a complete one."
        )


@dataclass(frozen=True)
class AudioVAEWeights:
    """The decoder's weights, in the order in which they run."""

    entry: CausalConv
    blocks: list[ResidualBlock]
    to_audio: CausalConv


class AudioVAEDecoder:
    """A `CodecDecoder` for frames of `patch_size` latents, which lie one after another in a frame's values."""

    channels = 1

    def __init__(self, weights: AudioVAEWeights, patch_size: int, slots: int) -> None:
        convs = [weights.entry, *(conv for block in weights.blocks for conv in block.convs()), weights.to_audio]
        self.weights = weights
        self.codebooks = patch_size * weights.entry.linear.outputs
        self.samples_per_frame = patch_size * math.prod(conv.stride for conv in convs)
        self.upsampling_context = math.ceil(left_context_of(convs) / patch_size)
        self._history = ConvHistory(convs, slots)
        self.state = [self._history.storage]

    def step(self, kernels: Kernels, codes: torch.Tensor, batch: Batch, audio: torch.Tensor | None) -> Step:
        weights = self.weights
        rows, frames, _ = codes.shape
        convolve = ConvPass(kernels, self._history, batch, frames)

        def upsample() -> None:
            latents = codes.view(rows, -1, weights.entry.linear.outputs).to(weights.entry.linear.weight.dtype)
            x = convolve(weights.entry, latents)
            if audio is None:
                return
            readers = [*(block.entry for block in weights.blocks[1:]), weights.to_audio]
            for block, following in zip(weights.blocks, readers, strict=True):
                x = block.run(convolve, x, following)
            kernels.project(x, weights.to_audio.linear, out=audio).tanh_()

        return Step("codec", [Stage("upsample", [Segment(upsample, tensors_of(weights))])])


def read_decoder(config: AudioVAEConfig, reader: WeightReader) -> AudioVAEWeights:
    """Read the decoder. Each block first scales and shifts its input, which is folded into the layers around that."""
    blocks = [ResidualBlock(read_conv(reader, f"{DECODER}.1"))]
    for number, stride in enumerate(config.decoder_strides, FIRST_BLOCK):
        block = f"{DECODER}.{number}.block"
        scale = reader.exact(f"{CONDITIONS}.{number}.scale_embed.weight")[config.band]
        scale = scale.where(scale.abs() > SMALLEST_SCALE, SMALLEST_SCALE)
        shift = reader.exact(f"{CONDITIONS}.{number}.bias_embed.weight")[config.band]
        blocks[-1] = _with_shifted_output(blocks[-1], shift / scale)
        upsample = read_transposed_conv(reader, f"{block}.1", stride)
        entry = _after_scaled_snake(upsample, read_tied_snake(reader, f"{block}.0"), scale)
        blocks.append(ResidualBlock(entry, read_units(reader, block, first=2)))
    last = FIRST_BLOCK + len(config.decoder_strides)
    to_audio = read_conv(reader, f"{DECODER}.{last + 1}", read_tied_snake(reader, f"{DECODER}.{last}"))
    return AudioVAEWeights(read_depthwise_conv(reader, f"{DECODER}.0"), blocks, to_audio)


def _with_shifted_output(block: ResidualBlock, shift: torch.Tensor) -> ResidualBlock:
    """Return a block whose last convolution also adds `shift`."""
    last = block.convs()[-1]
    assert last.linear.bias is not None
    shifted = replace(last, linear=replace(last.linear, bias=(last.linear.bias + shift).to(last.linear.bias.dtype)))
    if not block.units:
        return ResidualBlock(shifted)
    return ResidualBlock(block.entry, [*block.units[:-1], (block.units[-1][0], shifted)])


def _after_scaled_snake(conv: CausalConv, snake: Snake, scale: torch.Tensor) -> CausalConv:
    """Return `conv(snake(scale * x))` as one convolution: that snake is `scale` times another snake of `x`."""
    weight = conv.linear.weight
    scaled = (weight * scale.repeat(conv.linear.taps)).to(weight.dtype)
    before = Snake(snake.frequency * scale, snake.amplitude / scale)
    return replace(conv, linear=replace(conv.linear, weight=scaled), before=before)
