"""Convolutions over time and frequency that stream, on the same two kernels as those over time alone.

A map is `[rows, time, sides, bins, channels]`. Padded and laid flat, a bin's neighbours are one run of values and the
same bin a step earlier is a fixed way back: so the convolution is a projection with a tap for each step of time. It
also yields values for the padding, which are cut away.
"""

from dataclasses import dataclass

import torch

from ..kernels.base import Linear
from ..loading.weights import WeightReader
from .convolution import ConvPass


@dataclass(frozen=True, eq=False)
class SpectrogramConv:
    """ELU, then a convolution that is causal in time. A transposed one has more outputs for its `strides`."""

    linear: Linear
    channels: int  # of its input
    padding: int  # bins, on each side
    strides: tuple[int, int]
    first_bin: int  # of the output

    @property
    def history_shape(self) -> tuple[int, int]:
        return self.linear.taps - 1, self.linear.dilation * self.channels

    def run(self, convolve: ConvPass, x: torch.Tensor) -> torch.Tensor:
        rows, steps, sides, bins, channels = x.shape
        history, steps_per_frame = convolve.history.get(self), steps // convolve.frames
        margin = self.padding * channels
        flat = convolve.kernels.extend(x.flatten(3), history, convolve.batch, steps_per_frame, "elu", margin).flatten(1)
        neighbours = flat.unfold(1, self.linear.inputs, channels)
        y = x.new_empty(rows, steps * self.linear.dilation, self.linear.outputs)
        convolve.kernels.project(neighbours, self.linear, out=y[:, : neighbours.shape[1] - self.linear.left_context])
        y = y.view(rows, steps, sides, bins + 2 * self.padding, *self.strides, -1)
        y = y.movedim(4, 2).flatten(4, 5).flatten(1, 2)
        return y[:, :, :, self.first_bin : self.first_bin + bins * self.strides[1]]


def read_spectrogram_conv(
    reader: WeightReader, name: str, sides: int, bins: int, strides: tuple[int, int] = (1, 1)
) -> SpectrogramConv:
    """For an input of `sides` and `bins`. The kernel is stored `[time, frequency, inputs, outputs]`, unflipped."""
    kernel = reader.read(f"{name}/conv/kernel").unflatten(1, (-1, strides[1])).unflatten(0, (-1, strides[0]))
    taps, _, neighbours, _, channels, _ = kernel.shape
    weight = kernel.flip(1, 3).permute(1, 3, 5, 0, 2, 4).flatten(3).flatten(0, 2).contiguous()  # phases, then taps
    transposed = strides != (1, 1)
    padding = neighbours - 1 if transposed else neighbours // 2
    bias = reader.read(f"{name}/conv/bias").repeat(strides[0] * strides[1])
    linear = Linear(weight, bias, taps, dilation=sides * (bins + 2 * padding))
    return SpectrogramConv(linear, channels, padding, strides, first_bin=int(transposed))
