"""Mimi's encoder: a whole clip to codes. It runs once for a voice, so it is plain PyTorch and never captured."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from ..kernels.base import Linear
from ..kernels.plain import PlainKernels
from ..layers.config import DecoderConfig
from ..loading.weights import WeightReader
from ..runtime.rows import HostBatch
from .convolution import convolve_clip, read_taps
from .decoder import read_codebook
from .mimi_config import ConvConfig, MimiEncoderConfig

LONGEST_PASS = 2048  # steps of the transformer; attention's memory grows with their square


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
