"""The weights that kernels take, grouped as each kernel reads them."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Literal

import torch


@dataclass(frozen=True)
class Linear:
    """A projection of the last axis. With several taps it is a convolution over time that pads nothing."""

    weight: torch.Tensor  # [outputs, taps * inputs], the oldest tap first
    bias: torch.Tensor | None = None
    taps: int = 1
    dilation: int = 1
    scale: torch.Tensor | None = None  # float32 [outputs]: what one step of an int8 weight is worth

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1] // self.taps

    @property
    def left_context(self) -> int:
        """How many earlier steps an output depends on."""
        return (self.taps - 1) * self.dilation


@dataclass(frozen=True)
class Norm:
    """RMS norm or, with a `shift`, layer norm."""

    gain: torch.Tensor
    eps: float
    shift: torch.Tensor | None = None


@dataclass(frozen=True)
class Attention:
    """Grouped causal attention with RoPE that pairs element `i` with `i + head_dim / 2`."""

    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    frequencies: torch.Tensor  # float32 [head_dim], radians a position; the two halves are equal
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    window: int | None = None  # the model's own: under any cache, a token sees no further back
    sink: torch.Tensor | None = None  # [2, kv_heads, head_dim]: one more key and value, always in view


@dataclass(frozen=True)
class Snake:
    """`x + amplitude * sin(frequency * x) ** 2`, per channel, in float32."""

    frequency: torch.Tensor
    amplitude: torch.Tensor


ConvActivation = Snake | Literal["elu"] | None


def tensors_of(holder: object) -> list[torch.Tensor]:
    """Every tensor in a nest of dataclasses and sequences."""
    if isinstance(holder, torch.Tensor):
        return [holder]
    if is_dataclass(holder):
        holder = [getattr(holder, field.name) for field in fields(holder)]
    return [tensor for item in holder for tensor in tensors_of(item)] if isinstance(holder, list | tuple) else []


def bytes_of(holder: object) -> int:
    """The memory behind `tensors_of(holder)`, with shared storage counted once."""
    storages = (tensor.untyped_storage() for tensor in tensors_of(holder))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
