"""Mimi's encoder: a whole clip to codes. It runs once for a voice, so it is plain PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from ..graph.runner import Runner
from ..graph.step import Stage, Step, WholeStep
from ..kernels.base import Linear
from ..kernels.plain import PlainKernels
from ..layers.config import DecoderConfig
from ..layers.decoder import Decoder
from ..loading.weights import WeightReader
from ..runtime.rows import HostBatch
from ..runtime.streams import CudaStream
from .convolution import convolve_clip, read_taps
from .decoder import read_codebook
from .mimi_config import ConvConfig, MimiEncoderConfig

LONGEST_PASS = 2048  # steps of the transformer; attention's memory grows with their square
CAPTURED_STEPS = 384  # which are 15 s of sound


class CapturedPass:
    """A causal transformer over a short clip as one graph, since a GPU runs it quicker than the host can launch it.

    Every clip is padded to `CAPTURED_STEPS`, which changes none of its own steps.
    """

    def __init__(self, transformer: Decoder, device: torch.device) -> None:
        stream = CudaStream(device)
        with stream.aside():
            self._hidden = transformer.new_hidden(1, CAPTURED_STEPS)
            batch = HostBatch(1, device)
            batch.assign([0], 0, CAPTURED_STEPS)
            cache = transformer.new_cache(1, CAPTURED_STEPS)
            segments = transformer.segments(PlainKernels(), self._hidden, cache, batch)
            self._run = Runner(Step("encoder", [Stage("transformer", segments)]), WholeStep(), stream)

    def __call__(self, x: torch.Tensor) -> None:
        """Update `[steps, width]` in place."""
        own = self._hidden.zero_()[0, : len(x)]
        own.copy_(x)
        self._run()
        x.copy_(own)


class LatentEncoder:
    """The part before any quantizer: convolutions, a transformer, and a convolution that leaves a step a frame."""

    def __init__(
        self, blocks: Sequence[Sequence[ConvConfig]], transformer: DecoderConfig, downsample: str, reader: WeightReader
    ) -> None:
        self._blocks = [
            [(read_taps(reader, conv.name, conv.dilation), conv.stride) for conv in block] for block in blocks
        ]
        self._transformer = transformer.load(reader)
        self._window = transformer.windows[0]
        self._downsample = read_taps(reader, downsample)
        self._captured = CapturedPass(self._transformer, reader.device) if reader.device.type == "cuda" else None

    def __call__(self, audio: np.ndarray) -> torch.Tensor:
        """From `[samples]` to `[frames, width]`. A part of a frame at the end counts as one."""
        (entry,), *blocks = self._blocks
        x = _causal(torch.from_numpy(audio).to(self._downsample.weight.device)[:, None], *entry)
        for block in blocks:
            y = x
            for linear, stride in block:
                y = _causal(F.elu(y), linear, stride)
            x = y.add_(x) if len(block) > 1 else y
        self._transform(x)
        return _causal(x, self._downsample, self._downsample.taps // 2, "replicate")

    def _transform(self, x: torch.Tensor) -> None:
        """Run the transformer over `[steps, width]`, in place."""
        if self._captured is not None and len(x) <= CAPTURED_STEPS:
            self._captured(x)
            return
        batch = HostBatch(1, x.device)
        cache = self._transformer.new_cache(1, min(len(x), (self._window or len(x)) + LONGEST_PASS - 1))
        for start in range(0, len(x), LONGEST_PASS):
            steps = x[start : start + LONGEST_PASS]
            batch.assign([0], start, len(steps))
            for segment in self._transformer.segments(PlainKernels(), steps[None], cache, batch):
                segment.run()


class MimiEncoder:
    def __init__(self, config: MimiEncoderConfig, reader: WeightReader) -> None:
        self._latent = LatentEncoder(config.blocks, config.transformer, config.downsample, reader)
        self._quantizers = []  # each one's projection, and its tables with minus half of their vectors' squares
        for quantizer in config.quantizers:
            names = [table for name, table in config.codebook_names() if name == quantizer]
            tables = [read_codebook(reader, name, "embed_sum") for name in names]
            codebooks = [(table, table.square().sum(1) / -2) for table in tables]
            self._quantizers.append((read_taps(reader, f"{quantizer}.input_proj"), codebooks))

    def encode(self, audio: np.ndarray) -> np.ndarray:
        """From `[samples]` to `[frames, codebooks]`. A part of a frame at the end counts as one."""
        latent, codes = self._latent(audio), []
        for projection, codebooks in self._quantizers:
            residual = convolve_clip(latent, projection)
            for table, offsets in codebooks:
                codes.append(F.linear(residual, table, offsets).argmax(1))  # the nearest vector scores highest
                residual = residual - F.embedding(codes[-1], table)
        return torch.stack(codes, 1).cpu().numpy()


def _causal(x: torch.Tensor, linear: Linear, stride: int, padding: str = "constant") -> torch.Tensor:
    """Each convolution completes its own last stride. Padding the clip to whole frames would give other codes."""
    margins = (0, 0, linear.left_context + 1 - stride, -len(x) % stride)
    return convolve_clip(F.pad(x[None], margins, padding)[0], linear, stride)
