"""The shape that Qwen3-TTS's codec and Mimi share: code tables, a convolution, a windowed transformer, upsampling."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ..graph.step import Segment, Stage, Step
from ..kernels.base import Kernels, Linear, Norm, tensors_of
from ..layers.decoder import Decoder
from ..loading.weights import WeightReader
from ..runtime.rows import Batch
from .base import WARM_UP_FRAMES
from .convolution import CausalConv, ConvHistory, ConvPass, left_context_of
from .output import LONG_CHUNK


def read_codebook(reader: WeightReader, table: str, sums: str) -> torch.Tensor:
    """Float32 `[codes, width]`."""
    return reader.exact(f"{table}.{sums}") / reader.exact(f"{table}.cluster_usage").clamp(min=1e-5)[:, None]


def read_output_table(reader: WeightReader, names: Iterable[tuple[str, str]], sums: str) -> torch.Tensor:
    """`[codebooks, codes, width]`, from the names of each codebook's quantizer and table."""
    tables = (
        F.linear(read_codebook(reader, table, sums), reader.exact(f"{quantizer}.output_proj.weight")[:, :, 0])
        for quantizer, table in names
    )
    return torch.stack([table.to(reader.dtype) for table in tables])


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

    def run(self, convolve: ConvPass, x: torch.Tensor, following: CausalConv) -> torch.Tensor:
        """From the input of its entry to that of the `following` convolution."""
        readers = [*(first for first, _ in self.units), following]
        residual = x.new_empty(self.entry.output_shape(x)) if self.units else None
        x = convolve.into(readers[0], self.entry, x, residual=residual, keep=bool(self.units))
        for (first, second), reader in zip(self.units, readers[1:], strict=True):
            assert residual is not None
            x = convolve.through_unit(reader, first, second, x, residual, keep=reader is not following)
        return x


@dataclass(frozen=True)
class LatentScale:
    """In place of code tables: a model's latents times `deviation`, plus `mean`, are the codec's. Both are float32."""

    mean: torch.Tensor
    deviation: torch.Tensor


@dataclass(frozen=True)
class CodecWeights:
    table: torch.Tensor | LatentScale  # [codebooks, codes, width]: vectors, already through their output projection
    pre_conv: CausalConv  # its stride is the transformer's steps for each frame
    transformer: Decoder
    projections: tuple[Linear, Linear] | None  # to the transformer's width, and back
    blocks: Sequence[ResidualBlock]
    to_audio: CausalConv
    first_blocks: Sequence[ConvNeXtBlock] = ()
    fade_in: torch.Tensor | None = None  # float32 [samples, 1]: gains for the opening of a stream's first frame


class TransformerCodecDecoder:
    """A `CodecDecoder` for the chunks of `chunk_frames`, long ones too. One that `warms_up` also takes a context's."""

    channels = 1

    def __init__(self, weights: CodecWeights, slots: int, chunk_frames: int, warms_up: bool = True) -> None:
        self.weights = weights
        if isinstance(weights.table, LatentScale):
            self.codebooks = len(weights.table.mean)
        else:
            self.codebooks, codes, _ = weights.table.shape
            self._offsets = torch.arange(self.codebooks, device=weights.table.device) * codes
        upsampling = [conv for block in weights.first_blocks for conv in block.convs()]
        upsampling += [*(conv for block in weights.blocks for conv in block.convs()), weights.to_audio]
        steps, window = weights.pre_conv.stride, weights.transformer.layers[0].attention.window
        assert window is not None
        self.samples_per_frame = steps * math.prod(conv.stride for conv in upsampling)
        self.upsampling_context = math.ceil(left_context_of(upsampling) / steps)
        self._history = ConvHistory([weights.pre_conv, *upsampling], slots)
        longest_pass = max(LONG_CHUNK * chunk_frames, WARM_UP_FRAMES if warms_up else 0)
        self._cache = weights.transformer.new_cache(slots, window + steps * longest_pass - 1)
        self.state = [self._history.storage, self._cache.storage.movedim(2, 0)]

    def step(self, kernels: Kernels, codes: torch.Tensor, batch: Batch, audio: torch.Tensor | None) -> Step:
        weights, (rows, frames, _), steps = self.weights, codes.shape, self.weights.pre_conv.stride
        hidden = weights.transformer.new_hidden(rows, frames * steps)
        convolve = ConvPass(kernels, self._history, batch, frames)
        inner_batch = batch if steps == 1 else Batch(batch.slots, *batch.start.new_zeros(2, rows))
        into, back = weights.projections or (None, None)

        def embed() -> None:
            vectors = self._vectors(codes)
            if into is None:
                convolve(weights.pre_conv, vectors, out=hidden.view(rows, frames, -1))
            else:
                kernels.project(convolve(weights.pre_conv, vectors), into, out=hidden)
            if inner_batch is not batch:
                torch.mul(batch.start, steps, out=inner_batch.start)
                torch.mul(batch.count, steps, out=inner_batch.count)

        def upsample() -> None:
            x = hidden if back is None else kernels.project(hidden, back, norm=weights.transformer.norm)
            for first_block in weights.first_blocks:
                x = first_block.run(convolve, x)
            entry, *readers = *(block.entry for block in weights.blocks), weights.to_audio
            x = convolve.input_of(entry, x)
            for block, following in zip(weights.blocks, readers, strict=True):
                x = block.run(convolve, x, following)
            kernels.project(x, weights.to_audio.linear, out=audio)
            if weights.fade_in is not None and audio is not None:
                audio[:, : len(weights.fade_in)].mul_(weights.fade_in.where(batch.start[:, None, None] == 0, 1.0))

        stages = [
            Stage("embed", [Segment(embed, tensors_of([weights.pre_conv, into]))]),
            Stage("transformer", weights.transformer.segments(kernels, hidden, self._cache, inner_batch)),
        ]
        if audio is not None:
            upsampling_weights = tensors_of([back, weights.first_blocks, weights.blocks, weights.to_audio])
            stages.append(Stage("upsample", [Segment(upsample, upsampling_weights)]))
        return Step("codec", stages)

    def _vectors(self, codes: torch.Tensor) -> torch.Tensor:
        """Return the first convolution's input, `[rows, frames, width]`."""
        table = self.weights.table
        if isinstance(table, LatentScale):
            return torch.addcmul(table.mean, codes, table.deviation).to(self.weights.transformer.dtype)
        return table.flatten(0, 1)[codes + self._offsets].sum(2)
