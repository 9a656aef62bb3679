"""Causal convolutions that stream. Time is the middle axis, so each one is a projection over a few taps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F

from ..kernels.base import ConvActivation, ConvUnit, Kernels, Linear, Snake
from ..loading.weights import Shapes, WeightReader
from ..runtime.rows import Batch

ALIGNMENT = 16  # values; Triton loads whole words only from what is aligned so
MOST_COPIED_VALUES = 2**24  # of a clip's taps
SNAKE_EPSILON = 1e-9  # the original models add it to what a snake divides by


@dataclass(frozen=True, eq=False)
class CausalConv:
    """An activation, then a convolution. A transposed one makes `stride` steps from each, as that many more outputs."""

    linear: Linear
    before: ConvActivation = None
    stride: int = 1
    depthwise: bool = False  # then the weight is [channels, taps]

    @property
    def history_shape(self) -> tuple[int, int]:
        return self.linear.left_context, self.linear.outputs if self.depthwise else self.linear.inputs

    def output_shape(self, inputs: torch.Tensor) -> tuple[int, int, int]:
        """For `inputs` that begin with its history."""
        steps = inputs.shape[1] - self.linear.left_context
        return len(inputs), steps * self.stride, self.linear.outputs // self.stride


def snake_shapes(name: str, channels: int) -> Shapes:
    return {f"{name}.alpha": (channels,), f"{name}.beta": (channels,)}


def read_snake(reader: WeightReader, name: str) -> Snake:
    """Both its parameters are stored as logarithms."""
    return Snake(reader.exact(f"{name}.alpha").exp(), 1 / (reader.exact(f"{name}.beta").exp() + SNAKE_EPSILON))


def tied_snake(alpha: torch.Tensor) -> Snake:
    """Return a snake whose amplitude is one over its frequency, which is `alpha`."""
    frequency = alpha.flatten().float()
    return Snake(frequency, 1 / (frequency + SNAKE_EPSILON))


def read_taps(reader: WeightReader, name: str, dilation: int = 1) -> Linear:
    """Read the weight and any bias of the named 1-D convolution, and return them as a `Linear` with taps."""
    return taps_of(reader.read(f"{name}.weight"), reader.bias(name), dilation)


def taps_of(weight: torch.Tensor, bias: torch.Tensor | None, dilation: int) -> Linear:
    """Return a `Linear` with taps, from a 1-D convolution's weight of `[outputs, inputs, taps]`."""
    return Linear(weight.transpose(1, 2).flatten(1).contiguous(), bias, weight.shape[2], dilation)


def read_conv(reader: WeightReader, name: str, before: ConvActivation = None, dilation: int = 1) -> CausalConv:
    return CausalConv(read_taps(reader, name, dilation), before)


def read_depthwise_conv(
    reader: WeightReader, name: str, before: ConvActivation = None, dilation: int = 1
) -> CausalConv:
    return CausalConv(read_taps(reader, name, dilation), before, depthwise=True)


def read_transposed_conv(
    reader: WeightReader, name: str, stride: int, before: ConvActivation = None, groups: int = 1
) -> CausalConv:
    """One that drops its last `kernel - stride` outputs: step `t` mixes inputs `t`, `t - 1`, ... only."""
    weight, bias = reader.read(f"{name}.weight"), reader.bias(name)
    if groups > 1:  # spelled out with its zeros, it is one more projection
        grouped, own = weight.unflatten(0, (groups, -1)), torch.eye(groups, dtype=weight.dtype, device=weight.device)
        weight = (grouped[:, :, None] * own[:, None, :, None, None]).flatten(2, 3).flatten(0, 1)
    return transposed_conv(weight, bias, stride, before)


def transposed_conv(
    weight: torch.Tensor, bias: torch.Tensor | None, stride: int, before: ConvActivation = None
) -> CausalConv:
    """As `read_transposed_conv`, from a weight of `[inputs, outputs, kernel]`."""
    weight = weight.unflatten(2, (-1, stride))  # [inputs, outputs, age, phase]
    taps = weight.flip(2).permute(3, 1, 2, 0)  # [phase, outputs, tap, inputs]
    flat = taps.flatten(2).flatten(0, 1).contiguous()
    return CausalConv(Linear(flat, None if bias is None else bias.repeat(stride), weight.shape[2]), before, stride)


def left_context_of(convs: Iterable[CausalConv]) -> int:
    """How many earlier steps of its input a chain of convolutions depends on."""
    context, stretch = 0.0, 1
    for conv in convs:
        context += conv.linear.left_context / stretch
        stretch *= conv.stride
    return math.ceil(context)


def convolve_clip(x: torch.Tensor, linear: Linear, stride: int = 1) -> torch.Tensor:
    """Run a convolution over a whole padded clip, `[steps, channels]`, and return `[steps, outputs]`.

    It needs no cuDNN, which makes a plan for each new length and rounds float32 to TF32. On a GPU a short clip's time
    goes to launching kernels, so its taps are copied side by side for one product. Otherwise each tap has a product of
    its own, which copies no input.
    """
    if linear.taps == 1:
        return F.linear(x[::stride], linear.weight, linear.bias)
    steps = (len(x) - linear.left_context - 1) // stride + 1
    if x.is_cuda and steps * linear.taps * linear.inputs <= MOST_COPIED_VALUES:
        windows = x.unfold(0, linear.left_context + 1, stride)[:, :, :: linear.dilation]  # [steps, inputs, taps]
        return F.linear(windows.mT.flatten(1), linear.weight, linear.bias)
    y = x.new_zeros(steps, linear.outputs) if linear.bias is None else linear.bias.repeat(steps, 1)
    for tap, weight in enumerate(linear.weight.split(linear.inputs, 1)):
        y.addmm_(x[tap * linear.dilation :: stride][:steps], weight.T)
    return y


class HasHistory(Protocol):
    @property
    def linear(self) -> Linear: ...

    @property
    def history_shape(self) -> tuple[int, int]:
        """The earlier steps that it needs, and the values in one."""


class ConvHistory:
    """The last inputs of each convolution, for every slot."""

    def __init__(self, convs: Sequence[HasHistory], slots: int) -> None:
        shapes = {conv: conv.history_shape for conv in convs if conv.linear.left_context}
        sizes = [-(-math.prod(shape) // ALIGNMENT) * ALIGNMENT for shape in shapes.values()]
        self.storage = convs[0].linear.weight.new_zeros(slots, sum(sizes))  # so that one kernel resets or copies a slot
        self._inputs = {
            conv: part[:, : math.prod(shape)].unflatten(1, shape)
            for (conv, shape), part in zip(shapes.items(), self.storage.split(sizes, 1), strict=True)
        }

    def get(self, conv: HasHistory) -> torch.Tensor | None:
        return self._inputs.get(conv)


@dataclass(frozen=True)
class ConvPass:
    """Runs convolutions over a chunk of `frames` frames a row."""

    kernels: Kernels
    history: ConvHistory
    batch: Batch
    frames: int

    def __call__(
        self, conv: CausalConv, x: torch.Tensor, out: torch.Tensor | None = None, accumulate: bool = False
    ) -> torch.Tensor:
        linear, x = conv.linear, self.input_of(conv, x)
        if conv.depthwise:
            mixed = x.new_empty(conv.output_shape(x))
            self.kernels.convolve_depthwise(x, linear, None, mixed)
            return mixed
        y = self.kernels.project(x, linear, out=out, accumulate=accumulate)
        return y.view(len(y), -1, linear.outputs // conv.stride)

    def input_of(self, conv: CausalConv, x: torch.Tensor) -> torch.Tensor:
        """Its history, then its activation of `x`."""
        history = self.history.get(conv)
        if history is None and conv.before is None:
            return x
        return self.kernels.extend(x, history, self.batch, x.shape[1] // self.frames, conv.before)

    def into(self, following: CausalConv, conv: CausalConv, inputs: torch.Tensor, **residual: Any) -> torch.Tensor:
        """From the input of `conv` to that of the `following` one, with no copy. The keywords are `convolve`'s."""
        (rows, steps, channels), context = conv.output_shape(inputs), following.linear.left_context
        extended = inputs.new_empty(rows, context + steps, channels)
        convolve = self.kernels.convolve_depthwise if conv.depthwise else self.kernels.convolve
        convolve(inputs, conv.linear, following.before, extended[:, context:], **residual)
        return self._with_history(following, extended)

    def through_unit(
        self,
        following: CausalConv,
        first: CausalConv,
        second: CausalConv,
        inputs: torch.Tensor,
        residual: torch.Tensor,
        keep: bool,
    ) -> torch.Tensor:
        """As `into`, through both convolutions of a residual unit."""
        if first.depthwise or second.linear.taps > 1:
            inner = self.into(second, first, inputs)
            return self.into(following, second, inner, residual=residual, accumulate=True, keep=keep)
        rows, steps, channels = residual.shape
        context = following.linear.left_context
        extended = inputs.new_empty(rows, context + steps, channels)
        unit = ConvUnit(first.linear, second.before, second.linear)
        self.kernels.convolve_unit(inputs, unit, following.before, extended[:, context:], residual, keep)
        return self._with_history(following, extended)

    def _with_history(self, conv: CausalConv, extended: torch.Tensor) -> torch.Tensor:
        """Fill in the history before the new steps of a convolution's input, and return that input."""
        if (history := self.history.get(conv)) is not None:
            steps = extended.shape[1] - conv.linear.left_context
            self.kernels.swap_history(extended, history, self.batch, steps // self.frames)
        return extended
