"""SpectroStream's decoder: codes to a stereo spectrogram by convolutions, then to sound by an inverse STFT."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from ..graph.step import Segment, Stage, Step
from ..kernels.base import Kernels, Linear, tensors_of
from ..loading.checkpoint import RawConfig
from ..loading.weights import FoundShapes, Shapes, WeightReader
from ..runtime.rows import Batch
from .base import Codec, CodecOption, CodecSpec
from .convolution import CausalConv, ConvHistory, ConvPass
from .spectrogram_conv import SpectrogramConv, read_spectrogram_conv

DECODER, QUANTIZER = "params/soundstream/decoder", "params/soundstream/quantizer/embedding"
INPUT, OUTPUT = f"{DECODER}/input_layer", f"{DECODER}/output_layer/base_conv_last"
SAMPLE_RATE, FRAMES_PER_SECOND, SIDES = 48000, 25, 2
FIRST_BINS, BINS = 5, 480  # a hop is as many samples as there are bins, and a window twice as many
GAIN = 0.5  # the original's


class Unit(NamedTuple):
    """A residual unit. Pairs are time, then frequency."""

    name: str
    first: str  # the name of its first convolution, which is transposed if it has a stride
    kernel: tuple[int, int]
    strides: tuple[int, int]


UNITS = (
    Unit(f"{DECODER}/input_layers_residual_unit", "conv2d_3x3_a", (3, 3), (1, 1)),
    *(
        Unit(f"{DECODER}/decoder_{n}", f"conv2dtranspose_{kernel[0]}x{kernel[1]}", kernel, strides)
        for n, (kernel, strides) in enumerate(
            [((4, 3), (2, 1)), ((4, 4), (2, 2)), *[((3, 4), (1, 2))] * 2, ((3, 6), (1, 3)), *[((3, 4), (1, 2))] * 2]
        )
    ),
)
SPLIT_BEFORE = 2  # the unit from which the two halves of the channels are left and right, and share their weights


class SpectroStreamConfig:
    def __init__(self, raw: RawConfig) -> None:
        self.codebooks, self.codes = raw.size("codebooks"), raw.size("codes")
        self._levels, self._code_width = raw.size("quantizer_levels", self.codebooks), raw.size("code_width")
        self._channels = raw.sizes("codec_channels")  # after each unit

    def shapes(self) -> Shapes:
        inputs = self._channels[0]
        wide = FIRST_BINS * inputs
        kernels = {
            f"{INPUT}/conv1x1_first": (1, 1, self._code_width, wide),
            f"{INPUT}/shortcut_layer/conv1x1_b1": (1, 1, self._code_width, wide),
            f"{INPUT}/shortcut_layer/conv1x1_b2": (1, 1, wide, wide),
            OUTPUT: (7, 7, self._channels[-1], 2),
        }
        for n, (unit, outputs) in enumerate(zip(UNITS, self._channels, strict=True)):
            inputs //= SIDES if n == SPLIT_BEFORE else 1
            kernels[f"{unit.name}/{unit.first}"] = (*unit.kernel, inputs, outputs)
            kernels[f"{unit.name}/conv2d_3x3"] = (3, 3, outputs, outputs)
            if inputs != outputs:
                kernels[f"{unit.name}/shortcut_layer/conv1x1"] = (1, 1, inputs, outputs)
            inputs = outputs
        shapes: Shapes = {QUANTIZER: (self._levels, self.codes, self._code_width)}
        for name, shape in kernels.items():
            shapes |= {f"{name}/conv/kernel": shape, f"{name}/conv/bias": shape[3:]}
        return shapes


def codec_sizes_of(found: FoundShapes) -> dict[str, Any]:
    levels, _, code_width = found(QUANTIZER, 3)
    channels = [found(f"{unit.name}/conv2d_3x3/conv/kernel", 4)[3] for unit in UNITS]
    return {"quantizer_levels": levels, "code_width": code_width, "codec_channels": channels}


class SpectroStream(CodecOption):
    """The codec of `MagentaRT2`, whose weights are in the model's own file.

    It decodes each frame as it comes, unless `chunk_frames` is more than 1.
    """

    def __init__(self, *, dtype: str | torch.dtype = "float32", chunk_frames: int = 1) -> None:
        super().__init__(dtype=dtype, chunk_frames=chunk_frames)

    def open(self, spec: CodecSpec) -> Codec:
        raw, open_weights = self.locate(spec)
        config = SpectroStreamConfig(raw)
        return Codec(
            self,
            open_weights(config.shapes(), ""),
            SAMPLE_RATE,
            SpectroStreamDecoder.samples_per_frame,
            lambda reader, slots: SpectroStreamDecoder(read_decoder(config, reader), slots),
            channels=SIDES,
            lookahead=1,
            scratch_values=5_000_000,
            config=raw,
        )


@dataclass(frozen=True)
class ResidualUnit:
    first: SpectrogramConv
    second: SpectrogramConv
    shortcut: Linear | None

    def run(self, convolve: ConvPass, x: torch.Tensor) -> torch.Tensor:
        y = self.second.run(convolve, self.first.run(convolve, x))
        if self.shortcut is not None:
            x = convolve.kernels.project(x.flatten(1, 3).contiguous(), self.shortcut).unflatten(1, x.shape[1:4])
        repeats = y.unflatten(3, (x.shape[3], -1)).unflatten(1, (x.shape[1], -1))
        return (repeats + x[:, :, None, :, :, None]).reshape(y.shape)


@dataclass(frozen=True)
class SpectroStreamWeights:
    table: torch.Tensor  # [codebooks, codes, width]
    entry: Linear
    side_path: tuple[CausalConv, CausalConv]
    units: Sequence[ResidualUnit]
    to_spectrum: SpectrogramConv
    to_audio: CausalConv


class SpectroStreamDecoder:
    """A `CodecDecoder`. It looks a frame ahead, so a stream's first frame is silence."""

    channels, samples_per_frame = SIDES, SAMPLE_RATE // FRAMES_PER_SECOND
    upsampling_context = 2**31  # it has no transformer to warm up with

    def __init__(self, weights: SpectroStreamWeights, slots: int) -> None:
        self.weights, (self.codebooks, codes, _) = weights, weights.table.shape
        self._offsets = torch.arange(self.codebooks, device=weights.table.device) * codes
        convs = [conv for unit in weights.units for conv in (unit.first, unit.second)]
        self._history = ConvHistory([*convs, weights.to_spectrum, weights.to_audio], slots)
        self.state = [self._history.storage]

    def step(self, kernels: Kernels, codes: torch.Tensor, batch: Batch, audio: torch.Tensor | None) -> Step:
        weights, (rows, frames, _) = self.weights, codes.shape
        convolve, offsets = ConvPass(kernels, self._history, batch, frames), torch.arange(frames, device=codes.device)
        assert audio is not None

        def decode() -> None:
            vectors = F.embedding(codes + self._offsets, weights.table.flatten(0, 1)).sum(2)
            x, (widen, mix) = kernels.project(vectors, weights.entry), weights.side_path
            x = convolve(mix, convolve(widen, vectors), out=x, accumulate=True).view(rows, frames, 1, FIRST_BINS, -1)
            for n, unit in enumerate(weights.units):
                x = unit.run(convolve, x[:, :, 0].unflatten(3, (SIDES, -1)).transpose(2, 3) if n == SPLIT_BEFORE else x)
            spectra = weights.to_spectrum.run(convolve, x).reshape(rows, frames, -1)
            spectra = spectra.masked_fill((batch.start[:, None] + offsets == 0)[:, :, None], 0)
            hops = convolve(weights.to_audio, spectra.view(rows, -1, 2 * BINS))
            audio.view(rows, -1, BINS, SIDES).copy_(hops.view(rows, -1, SIDES, BINS).mT)

        read = tensors_of([weights.entry, weights.side_path, weights.units, weights.to_spectrum, weights.to_audio])
        return Step("codec", [Stage("decode", [Segment(decode, read)])])


def read_decoder(config: SpectroStreamConfig, reader: WeightReader) -> SpectroStreamWeights:
    def pointwise(name: str) -> Linear:
        return Linear(reader.read(f"{name}/conv/kernel")[0, 0].T.contiguous(), reader.read(f"{name}/conv/bias"))

    units, bins = [], FIRST_BINS
    for n, unit in enumerate(UNITS):
        sides, shortcut = 1 if n < SPLIT_BEFORE else SIDES, f"{unit.name}/shortcut_layer/conv1x1"
        first = read_spectrogram_conv(reader, f"{unit.name}/{unit.first}", sides, bins, unit.strides)
        bins *= unit.strides[1]
        second = read_spectrogram_conv(reader, f"{unit.name}/conv2d_3x3", sides, bins)
        has_shortcut = f"{shortcut}/conv/kernel" in reader.source.shapes
        units.append(ResidualUnit(first, second, pointwise(shortcut) if has_shortcut else None))
    widen, mix = (pointwise(f"{INPUT}/shortcut_layer/conv1x1_b{n}") for n in (1, 2))
    return SpectroStreamWeights(
        table=reader.read(QUANTIZER)[: config.codebooks].clone(),
        entry=pointwise(f"{INPUT}/conv1x1_first"),
        side_path=(CausalConv(widen), CausalConv(mix, "elu")),
        units=units,
        to_spectrum=read_spectrogram_conv(reader, OUTPUT, SIDES, BINS),
        to_audio=CausalConv(Linear(_inverse_stft().to(reader.device, reader.dtype), taps=2, dilation=SIDES)),
    )


def _inverse_stft() -> torch.Tensor:
    """With the window and the overlap-add, as one matrix: from the last spectrum and this one to a hop of samples."""
    parts = torch.eye(2 * BINS, dtype=torch.float64, device="cpu").view(-1, BINS, 2)  # each bin's real and imaginary
    window = torch.hann_window(2 * BINS, dtype=torch.float64, device="cpu")
    window = window / (window.square() + window.roll(BINS).square())
    waves = GAIN * window * torch.fft.irfft(F.pad(torch.view_as_complex(parts), (0, 1)))
    return torch.cat([waves[:, BINS:], waves[:, :BINS]]).T.contiguous()
