"""The decoder of Qwen3-TTS's 12 Hz codec: code tables, a windowed transformer, then upsampling convolutions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from stepgraph.components.codecs.base import SKIM_FRAMES
from stepgraph.components.codecs.codebook import read_codebook
from stepgraph.components.codecs.convolution import (
    CausalConv,
    ConvHistory,
    ConvPass,
    reach_of,
    read_conv,
    read_depthwise_conv,
    read_transposed_conv,
)
from stepgraph.components.codecs.qwen3_tts_layout import DILATIONS, TRANSFORMER, Qwen3TTSCodecLayout
from stepgraph.components.graph.step import Segment, Stage, Step
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.kernels.operands import Linear, Norm, Snake, tensors_of
from stepgraph.components.loading.weights import WeightReader
from stepgraph.components.models.decoder import Decoder
from stepgraph.components.runtime.rows import Span

LAYER_NORM_EPS = 1e-6


@dataclass(frozen=True)
class ConvNeXtBlock:
    upsample: CausalConv
    depthwise: CausalConv
    norm: Norm
    widen: Linear
    narrow: Linear

    def convs(self) -> list[CausalConv]:
        return [self.upsample, self.depthwise]

    def run(self, convolve: ConvPass, x: torch.Tensor) -> torch.Tensor:
        x = convolve(self.upsample, x)
        inner = convolve.kernels.project(convolve(self.depthwise, x), self.widen, norm=self.norm, activation="gelu")
        return convolve.kernels.project(inner, self.narrow, out=x, accumulate=True)


@dataclass(frozen=True)
class ResidualBlock:
    entry: CausalConv
    units: Sequence[tuple[CausalConv, CausalConv]] = ()

    def convs(self) -> list[CausalConv]:
        return [self.entry, *(conv for unit in self.units for conv in unit)]

    def run(self, convolve: ConvPass, x: torch.Tensor) -> torch.Tensor:
        x = convolve(self.entry, x)
        for first, second in self.units:
            convolve(second, convolve(first, x), out=x, accumulate=True)
        return x


@dataclass(frozen=True)
class Qwen3TTSCodecWeights:
    table: torch.Tensor  # every codebook's vectors, already through their quantizer's output projection
    offsets: torch.Tensor  # [codebooks]: where each begins in the table
    pre_conv: CausalConv
    to_transformer: Linear
    transformer: Decoder
    from_transformer: Linear
    blocks: Sequence[ConvNeXtBlock | ResidualBlock]
    to_audio: CausalConv


class Qwen3TTSCodecDecoder:
    """A `CodecDecoder` for chunks of up to `chunk_frames` frames."""

    def __init__(self, layout: Qwen3TTSCodecLayout, reader: WeightReader, slots: int, chunk_frames: int) -> None:
        self.codebooks, self.samples_per_frame = layout.codebooks, layout.samples_per_frame
        self.weights = weights = _read_weights(layout, reader)
        upsampling = [*(conv for block in weights.blocks for conv in block.convs()), weights.to_audio]
        self.upsampling_reach = reach_of(upsampling)
        self._history = ConvHistory([weights.pre_conv, *upsampling], slots)
        self._cache = weights.transformer.new_cache(slots, layout.window + max(chunk_frames, SKIM_FRAMES) - 1)

    def reset(self, slot: int) -> None:
        self._history.clear(slot)
        self._cache.clear(slot)

    def step(self, kernels: Kernels, codes: torch.Tensor, span: Span, audio: torch.Tensor | None) -> Step:
        weights = self.weights
        hidden = weights.transformer.new_hidden(*codes.shape[:2])
        convolve = ConvPass(kernels, self._history, span, frames=codes.shape[1])

        def embed() -> None:
            vectors = F.embedding(codes + weights.offsets, weights.table).sum(2)
            kernels.project(convolve(weights.pre_conv, vectors), weights.to_transformer, out=hidden)

        def upsample() -> None:
            x = kernels.project(hidden, weights.from_transformer, norm=weights.transformer.norm)
            for block in weights.blocks:
                x = block.run(convolve, x)
            convolve(weights.to_audio, x, out=audio)

        stages = [
            Stage("embed", [Segment(embed, tensors_of([weights.pre_conv, weights.to_transformer]))]),
            Stage("transformer", weights.transformer.segments(kernels, hidden, self._cache, span)),
        ]
        if audio is not None:
            upsampling_weights = tensors_of([weights.from_transformer, weights.blocks, weights.to_audio])
            stages.append(Stage("upsample", [Segment(upsample, upsampling_weights)]))
        return Step("codec", stages)


def _read_weights(layout: Qwen3TTSCodecLayout, reader: WeightReader) -> Qwen3TTSCodecWeights:
    last = len(layout.strides) + 1
    return Qwen3TTSCodecWeights(
        table=torch.cat([_read_table(reader, *names) for names in layout.codebook_names()]),
        offsets=torch.arange(layout.codebooks, device=reader.device) * layout.codebook_size,
        pre_conv=read_conv(reader, "decoder.pre_conv.conv"),
        to_transformer=reader.linear(f"{TRANSFORMER}.input_proj"),
        transformer=layout.transformer.load(reader),
        from_transformer=reader.linear(f"{TRANSFORMER}.output_proj"),
        blocks=list(_read_blocks(layout, reader)),
        to_audio=read_conv(reader, f"decoder.decoder.{last + 1}.conv", _read_snake(reader, f"decoder.decoder.{last}")),
    )


def _read_table(reader: WeightReader, quantizer: str, table: str) -> torch.Tensor:
    vectors = read_codebook(reader, table, "embedding_sum")
    return F.linear(vectors, reader.exact(f"{quantizer}.output_proj.weight")[:, :, 0]).to(reader.dtype)


def _read_blocks(layout: Qwen3TTSCodecLayout, reader: WeightReader) -> Iterator[ConvNeXtBlock | ResidualBlock]:
    for n, stride in enumerate(layout.first_strides):
        block = f"decoder.upsample.{n}"
        yield ConvNeXtBlock(
            upsample=read_transposed_conv(reader, f"{block}.0.conv", stride),
            depthwise=read_depthwise_conv(reader, f"{block}.1.dwconv.conv"),
            norm=reader.norm(f"{block}.1.norm", LAYER_NORM_EPS),
            widen=reader.linear(f"{block}.1.pwconv1"),
            narrow=reader.linear(f"{block}.1.pwconv2", scale=f"{block}.1.gamma"),
        )
    yield ResidualBlock(read_conv(reader, "decoder.decoder.0.conv"))
    for n, stride in enumerate(layout.strides, 1):
        block = f"decoder.decoder.{n}.block"
        entry = read_transposed_conv(reader, f"{block}.1.conv", stride, _read_snake(reader, f"{block}.0"))
        units = [_read_unit(reader, f"{block}.{unit}", dilation) for unit, dilation in enumerate(DILATIONS, 2)]
        yield ResidualBlock(entry, units)


def _read_unit(reader: WeightReader, unit: str, dilation: int) -> tuple[CausalConv, CausalConv]:
    return (
        read_conv(reader, f"{unit}.conv1.conv", _read_snake(reader, f"{unit}.act1"), dilation),
        read_conv(reader, f"{unit}.conv2.conv", _read_snake(reader, f"{unit}.act2")),
    )


def _read_snake(reader: WeightReader, name: str) -> Snake:
    return Snake(reader.exact(f"{name}.alpha").exp(), 1 / (reader.exact(f"{name}.beta").exp() + 1e-9))
