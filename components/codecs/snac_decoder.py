"""SNAC's decoder on the kernels, which fuse each snake, bias and residual sum into a convolution.

Its twin is the `snac` package's own module. As that does, it pads every layer with zeros at both ends.
"""

from dataclasses import dataclass
from typing import Any

import torch

from ..kernels.base import Kernels, Linear, Snake
from .convolution import taps_of, tied_snake, transposed_conv


@dataclass(frozen=True)
class SNACUnit:
    """A residual unit: a snake, a convolution of each channel by itself, another snake, and a projection."""

    before: Snake
    depthwise: Linear
    between: Snake
    mix: Linear


@dataclass(frozen=True)
class SNACBlock:
    """A snake and a transposed convolution, then any noise, and then the residual units."""

    before: Snake
    upsample: Linear
    stride: int
    dropped: int  # steps at the start of the upsampled signal
    noise: Linear | None
    units: list[SNACUnit]


class FusedSNACDecoder(torch.nn.Module):
    """It stands in for the `decoder` of a depthwise `snac.SNAC` that is already on its device."""

    def __init__(self, decoder: Any, kernels: Kernels) -> None:
        super().__init__()
        spread, widen, *blocks, last_snake, to_audio, _ = decoder.model
        self.entry = torch.nn.Sequential(spread, widen)  # a few steps, which are not worth a kernel
        self._kernels = kernels
        self._blocks = [_block_of(*block.block) for block in blocks]
        self._last_snake = tied_snake(last_snake.alpha)
        self._to_audio = _linear_of(to_audio)
        self._ones = widen.weight.new_ones(widen.out_channels, 1)

    @property
    def fused_weights(self) -> list[object]:
        """These are the weights that are not parameters of the module."""
        return [self._blocks, self._last_snake, self._to_audio]

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        """Turn `[rows, channels, steps]` into `[rows, 1, samples]`."""
        readers = [(block.before, 1) for block in self._blocks] + [(self._last_snake, self._to_audio.left_context // 2)]
        padded = self._activated(self.entry(latents).mT.contiguous(), *readers[0])
        for block, reader in zip(self._blocks, readers[1:], strict=True):
            padded = self._run_units(block.units, self._upsampled(block, padded), reader)
        return self._kernels.project(padded, self._to_audio).tanh_().mT

    def _upsampled(self, block: SNACBlock, padded: torch.Tensor) -> torch.Tensor:
        """Return a block's contiguous signal before its units, from an input with one step of zeros at each end."""
        rows, steps, _ = padded.shape
        whole = self._kernels.project(padded, block.upsample).view(rows, (steps - 1) * block.stride, -1)
        x = whole[:, block.dropped :][:, : (steps - 2) * block.stride]
        if block.noise is None:
            return x.contiguous()
        noise = torch.randn((rows, 1, x.shape[1]), device=x.device, dtype=x.dtype)
        levels = self._kernels.project(x, block.noise, out=x.new_empty(x.shape))
        return torch.addcmul(x, noise.mT, levels, out=levels)

    def _run_units(self, units: list[SNACUnit], x: torch.Tensor, reader: tuple[Snake, int]) -> torch.Tensor:
        """Return the padded input of the layer after the units, whose snake and margin are the `reader`."""
        readers = [(unit.before, unit.depthwise.left_context // 2) for unit in units] + [reader]
        padded = self._activated(x, *readers[0])
        inner = torch.empty_like(x)
        for unit, (snake, margin) in zip(units, readers[1:], strict=True):
            self._kernels.convolve_depthwise(padded, unit.depthwise, unit.between, inner)
            padded = _with_margins(x, margin)
            middle = padded[:, margin:-margin]
            keep = unit is not units[-1]
            self._kernels.convolve(inner, unit.mix, snake, middle, residual=x, accumulate=True, keep=keep)
        return padded

    def _activated(self, x: torch.Tensor, snake: Snake, margin: int) -> torch.Tensor:
        padded = _with_margins(x, margin)
        self._kernels.convolve_depthwise(x, Linear(self._ones[: x.shape[2]]), snake, padded[:, margin:-margin])
        return padded


def _with_margins(like: torch.Tensor, margin: int) -> torch.Tensor:
    """Return room for a signal, with `margin` steps of zeros at each end."""
    rows, steps, channels = like.shape
    padded = like.new_empty(rows, steps + 2 * margin, channels)
    padded[:, :margin] = 0
    padded[:, -margin:] = 0
    return padded


def _linear_of(conv: torch.nn.Conv1d) -> Linear:
    return taps_of(conv.weight, conv.bias, conv.dilation[0])


def _unit_of(before: Any, depthwise: Any, between: Any, mix: Any) -> SNACUnit:
    return SNACUnit(tied_snake(before.alpha), _linear_of(depthwise), tied_snake(between.alpha), _linear_of(mix))


def _block_of(before: Any, upsample: Any, *rest: Any) -> SNACBlock:
    (stride,) = upsample.stride
    noise = _linear_of(rest[0].linear) if hasattr(rest[0], "linear") else None
    units = [_unit_of(*unit.block) for unit in rest if hasattr(unit, "block")]
    linear = transposed_conv(upsample.weight, upsample.bias, stride).linear
    return SNACBlock(tied_snake(before.alpha), linear, stride, upsample.padding[0], noise, units)
