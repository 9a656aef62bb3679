"""The operations that every model and codec is built from, and the weights that they take.

Activations are `[rows, steps, channels]`.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Literal, Protocol

import torch

from ..cache.kv_cache import LayerCache
from ..runtime.rows import Batch, RowState
from ..sampling.state import Sample

FLOW_EPSILON = 1e-8  # is added to the squared length of a velocity, before that divides

Activation = Literal["silu", "gelu", "gelu_tanh", "swiglu"]


@dataclass(frozen=True)
class Linear:
    """The weights of a projection of the last axis.

    With several taps it is a convolution over time that pads nothing.
    """

    weight: torch.Tensor
    """The matrix is `[outputs, taps * inputs]`, with the oldest tap first."""

    bias: torch.Tensor | None = None
    """The bias is `[outputs]`, if there is one."""

    taps: int = 1
    """A convolution reads this many steps for each output."""

    dilation: int = 1
    """A convolution's taps are this many steps apart."""

    scale: torch.Tensor | None = None
    """An int8 matrix has float32 `[outputs]` here, which says what one step of each output's weights is worth."""

    @property
    def outputs(self) -> int:
        """The projection has this many output channels."""
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        """The projection has this many input channels."""
        return self.weight.shape[1] // self.taps

    @property
    def left_context(self) -> int:
        """An output depends on this many earlier steps."""
        return (self.taps - 1) * self.dilation


@dataclass(frozen=True)
class Norm:
    """The weights of an RMS norm or, with a `shift`, of a layer norm."""

    gain: torch.Tensor
    """The normed values are multiplied by this vector."""

    eps: float
    """This small number is added to the variance."""

    shift: torch.Tensor | None = None
    """A layer norm adds this vector to its result."""


@dataclass(frozen=True)
class Attention:
    """A description of grouped causal attention, with RoPE that pairs element `i` with `i + head_dim / 2`."""

    heads: int
    """The query has this many heads."""

    kv_heads: int
    """The keys and the values have this many heads."""

    head_dim: int
    """Each head has this size."""

    scale: float
    """The scores are multiplied by this number."""

    frequencies: torch.Tensor
    """RoPE turns by these radians for each position, as float32 `[head_dim]` with two equal halves."""

    query_norm: Norm | None = None
    """This norm is applied to each head of the query, before RoPE."""

    key_norm: Norm | None = None
    """This norm is applied to each head of the keys, before RoPE."""

    window: int | None = None
    """This is the model's own sliding window. Under any cache, a token sees no further back."""

    sink: torch.Tensor | None = None
    """One more key and value, `[2, kv_heads, head_dim]`, are always in view."""


@dataclass(frozen=True)
class Snake:
    """`x + amplitude * sin(frequency * x) ** 2`, per channel, in float32."""

    frequency: torch.Tensor
    amplitude: torch.Tensor


ConvActivation = Snake | Literal["elu"] | None


@dataclass(frozen=True)
class ConvUnit:
    """The weights of a codec's residual unit: a convolution, an activation, and a projection back."""

    first: Linear
    between: ConvActivation
    second: Linear


def tensors_of(holder: object) -> list[torch.Tensor]:
    """Return every tensor in a nest of dataclasses, lists and tuples."""
    if isinstance(holder, torch.Tensor):
        return [holder]
    if is_dataclass(holder):
        holder = [getattr(holder, member.name) for member in fields(holder)]
    return [tensor for item in holder for tensor in tensors_of(item)] if isinstance(holder, list | tuple) else []


def bytes_of(holder: object) -> int:
    """Return the bytes of memory behind `tensors_of(holder)`, with shared storage counted once."""
    storages = (tensor.untyped_storage() for tensor in tensors_of(holder))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@dataclass
class PersistentUse:
    """What the persistent kernel runs, of the steps that have been built so far."""

    tokens: dict[str, list[int]] = field(default_factory=dict)  # for "backbone" and "depth": the steps' sizes
    notices: list[str] = field(default_factory=list)  # for each stack that was asked of it and that it can't run


class Kernels(Protocol):
    """The operations that a network's tensor code is given as `ops`. Activations are `[rows, steps, channels]`.

    They are fused on a GPU, compiled on a CPU, or plain PyTorch, as the `kernels` group chooses.
    """

    name: str
    widens_weights: bool  # they read bfloat16 matrices beside float32 activations, with no copy and no loss
    persistent_use: PersistentUse

    def compiling(self, device: torch.device) -> AbstractContextManager[None]:
        """On leaving it, the kernels of the steps that were rehearsed inside are ready to launch."""

    def project(
        self,
        x: torch.Tensor,
        linear: Linear,
        *,
        norm: Norm | None = None,
        activation: Activation | None = None,
        out: torch.Tensor | None = None,
        accumulate: bool = False,
        settled: bool = False,
    ) -> torch.Tensor:
        """Return `activation(linear(norm(x)))`, written to `out` or, with `accumulate`, added to it.

        The result has `linear.left_context` steps fewer than `x`. With `swiglu` the weight is the gate stacked on the
        up projection.

        A projection with no activation and no `accumulate` is called plain. With `settled` the caller promises that the
        row state and the cache which the next operation reads were written before the last plain one without it.
        """

    def add_projection(
        self, x: torch.Tensor, linear: Linear, hidden: torch.Tensor, norm: Norm | None, normed: torch.Tensor
    ) -> None:
        """Add `linear(x)` to `hidden` and, with a `norm`, write that of the sum to `normed`, which is contiguous."""

    def normalize(
        self, x: torch.Tensor, norm: Norm, out: torch.Tensor | None = None, accumulate: bool = False
    ) -> torch.Tensor:
        """Return `norm(x)`, written to `out` or, with `accumulate`, added to it."""

    def attend(self, qkv: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch) -> torch.Tensor:
        """Apply the head norms and RoPE, write the cache, and return the attention's output.

        `qkv` must come straight from a plain `project`, or from a torch operation. `cache` is an entry of
        `KVCache.layers`. The output for padding is undefined.
        """

    def bind(self, layers: Sequence[tuple[Attention, LayerCache]], batch: Batch, steps: int) -> list["BoundAttention"]:
        """When a step is built: the attentions of one pass of `steps` tokens a row, which must run in this order."""

    def attend_bidirectional(self, qkv: torch.Tensor, attention: Attention, known: torch.Tensor) -> torch.Tensor:
        """As `attend` for one row, whose tokens all see one another and the `known` positions before them.

        `known` holds those keys and values, `[2, kv_heads, positions, head_dim]`. Nothing is stored.
        """

    def attend_within_rows(self, qkv: torch.Tensor, attention: Attention) -> torch.Tensor:
        """As `attend` for rows of a few tokens from position 0, which see their whole row. Nothing is stored."""

    def extend(
        self,
        x: torch.Tensor,
        history: torch.Tensor | None,
        batch: Batch,
        steps_per_token: int,
        before: ConvActivation,
        margin: int = 0,
    ) -> torch.Tensor:
        """The input of a streaming convolution: each row's history, then `before(x)`.

        `history` is `[slots, context, channels]`, and moves on by the steps that the batch counts. An `x` of
        `[rows, steps, groups, values]` has its groups laid side by side, each with `margin` zeros at both ends.
        """

    def convolve(
        self,
        x: torch.Tensor,
        linear: Linear,
        then: ConvActivation,
        activated: torch.Tensor,
        *,
        residual: torch.Tensor | None = None,
        accumulate: bool = False,
        keep: bool = False,
    ) -> None:
        """Write `then(linear(x))` straight into the next convolution's input, `[rows, steps * stride, channels]`.

        With `accumulate` the `residual`, of that shape, is added before `then`. With `keep` it gets that sum.
        """

    def convolve_unit(
        self,
        x: torch.Tensor,
        unit: ConvUnit,
        then: ConvActivation,
        activated: torch.Tensor,
        residual: torch.Tensor,
        keep: bool,
    ) -> None:
        """As two calls of `convolve`, of which the second accumulates. `residual` is contiguous."""

    def convolve_depthwise(
        self, x: torch.Tensor, linear: Linear, then: ConvActivation, activated: torch.Tensor
    ) -> None:
        """As `convolve`, for a weight of `[channels, taps]` by which each channel reads only itself."""

    def swap_history(self, extended: torch.Tensor, history: torch.Tensor, batch: Batch, steps_per_token: int) -> None:
        """As `extend`, in place: `extended` has room for the history, and after that its new steps."""

    def embed(
        self, ids: torch.Tensor, table: torch.Tensor, offsets: torch.Tensor | None, dtype: torch.dtype
    ) -> torch.Tensor:
        """Return the sum of a table's rows for ids `[rows, steps, streams]`.

        `offsets` has each stream's row for id 0.
        """

    def step_flow(
        self, latents: torch.Tensor, velocities: torch.Tensor, step_size: float, scale: float, copies: torch.Tensor
    ) -> None:
        """Take one guided Euler step: subtract `step_size` times a velocity from float32 `latents`, `[rows, values]`.

        `velocities` is float32 `[2, rows, values]`, the guided one first. As in CFG-Zero*, the other is scaled to fit
        it before the guidance's `scale` is applied. Both halves of `copies`, of that shape, get the new latents. All
        are contiguous.
        """

    def locate(self, rows: RowState, batch: Batch, feed: torch.Tensor | None) -> torch.Tensor:
        """`rows.locate(batch, feed)`."""

    def advance(self, rows: RowState) -> None:
        """`rows.advance()`."""

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        """Sample a code for each running row, and write the code's row of `draw.table`, if any, to `out`.

        `logits` is float32 `[rows, branches, vocabulary]`, and must come straight from a plain `project` or from torch.
        `out` is `[rows, branches, width]`: every branch goes on with the same code.
        """


@dataclass
class BoundAttention:
    """One layer's attention in one step. Kernels that have a quicker way for some steps bind a subclass."""

    kernels: Kernels
    attention: Attention
    cache: LayerCache
    batch: Batch

    def mix(self, qkv: torch.Tensor) -> torch.Tensor:
        return self.kernels.attend(qkv, self.attention, self.cache, self.batch)

    def project(self, qkv: torch.Tensor, linear: Linear, add_to: torch.Tensor | None) -> torch.Tensor:
        """`linear(mix(qkv))`, or `add_to` with that added to it in place."""
        return self.kernels.project(self.mix(qkv), linear, out=add_to, accumulate=add_to is not None, settled=True)
