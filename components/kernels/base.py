"""The operations that every model and codec is built from. Activations are `[rows, steps, channels]`."""

from typing import Literal, Protocol

import torch

from ..cache.storage import LayerCache
from ..runtime.rows import Batch
from ..sampling.state import Sample
from .operands import Attention, ConvActivation, Linear, Norm

Activation = Literal["silu", "gelu", "gelu_tanh", "swiglu"]


class Kernels(Protocol):
    name: str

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
        """`activation(linear(norm(x)))`, written to `out` or, with `accumulate`, added to it.

        The result has `linear.left_context` steps fewer than `x`. With `swiglu` the weight is gate stacked on up.
        A projection with no activation and no `accumulate` is called plain. With `settled` the caller promises that the
        row state and the cache which the next operation reads were written before the last plain one without it.
        """

    def normalize(self, x: torch.Tensor, norm: Norm, add_to: torch.Tensor | None = None) -> torch.Tensor:
        """`norm(x)`, or `add_to` with that added to it in place."""

    def attend(self, qkv: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch) -> torch.Tensor:
        """Head norms, RoPE, the cache write and attention.

        `qkv` must come straight from a plain `project`, or from a torch operation. Padding's output is undefined.
        """

    def attend_bidirectional(self, qkv: torch.Tensor, attention: Attention, known: torch.Tensor) -> torch.Tensor:
        """As `attend` for one row, whose tokens all see one another and the `known` positions before them.

        `known` holds those keys and values, `[2, kv_heads, positions, head_dim]`. Nothing is stored.
        """

    def extend(
        self, x: torch.Tensor, history: torch.Tensor | None, batch: Batch, steps_per_token: int, before: ConvActivation
    ) -> torch.Tensor:
        """The input of a streaming convolution: each row's history, then `before(x)`.

        `history` is `[slots, context, channels]`, and moves on by the steps that the batch counts.
        """

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        """Sample a code for each running row, and write the code's row of `draw.table`, if any, to `out`.

        `logits` is float32 `[rows, branches, vocabulary]`, and must come straight from a plain `project` or from torch.
        `out` is `[rows, branches, width]`: every branch goes on with the same code.
        """


class KernelChoice(Protocol):
    """An option of the `kernels` group."""

    def select(self, device: torch.device, dtype: torch.dtype) -> tuple[Kernels, list[str]]:
        """The kernels to use, and a notice for each fallback."""
