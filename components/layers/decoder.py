"""The decoder core: one transformer block, configured per family and filled from its checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from ..cache.kv_cache import CacheShape, KVCache
from ..graph.placement import StreamedLayer
from ..graph.step import Segment
from ..kernels.base import Activation, Attention, Kernels, Linear, Norm, tensors_of
from ..runtime.rows import Batch

Attend = Callable[[torch.Tensor, Attention, int], torch.Tensor]  # from QKV, for a layer's first attention or its second
FOLDED_TOKENS = 8  # up to here a norm is quickest inside the projection that reads it


@dataclass(frozen=True)
class CrossAttention:
    """Its keys and values come from outside the stack, one pair a token, and have a cache of their own."""

    norm: Norm
    query: Linear
    attention: Attention
    out: Linear
    after: Norm | None


@dataclass(frozen=True)
class Layer:
    attention_norm: Norm
    qkv: Linear
    attention: Attention
    attention_out: Linear
    mlp_norm: Norm
    up: Linear  # with `swiglu`, the gate is stacked on it
    activation: Activation
    down: Linear
    streamed: StreamedLayer | None = None
    after_attention: Norm | None = None  # on a branch, before it is added
    after_mlp: Norm | None = None
    cross: CrossAttention | None = None

    def run(
        self,
        kernels: Kernels,
        hidden: torch.Tensor,
        attend: Attend,
        cross_qkv: torch.Tensor | None = None,
        settled: bool = False,
    ) -> None:
        """Update `hidden`, `[rows, steps, width]`, in place. `cross_qkv` has its keys and values filled in.

        A stack's first layer waits for all that came before it, so the others are `settled`.
        """

        def add(x: torch.Tensor, linear: Linear, after: Norm | None) -> None:
            if after is None:
                kernels.project(x, linear, out=hidden, accumulate=True)
            else:
                kernels.normalize(kernels.project(x, linear, settled=True), after, add_to=hidden)

        qkv = kernels.project(hidden, self.qkv, norm=self.attention_norm, settled=settled)
        add(attend(qkv, self.attention, 0), self.attention_out, self.after_attention)
        if (cross := self.cross) is not None:
            assert cross_qkv is not None
            queries = cross_qkv[:, :, : cross.query.outputs]
            kernels.project(hidden, cross.query, norm=cross.norm, out=queries, settled=True)
            add(attend(cross_qkv, cross.attention, 1), cross.out, cross.after)
        add(kernels.project(hidden, self.up, norm=self.mlp_norm, activation=self.activation), self.down, self.after_mlp)

    def run_wide(
        self,
        kernels: Kernels,
        hidden: torch.Tensor,
        attend: Attend,
        normed: torch.Tensor,
        is_first: bool,
        following: Norm | None,
    ) -> None:
        """The same for many tokens: each norm goes with the sum before it, and `normed` takes it to the next layer."""
        x = kernels.normalize(hidden, self.attention_norm) if is_first else normed
        mixed = attend(kernels.project(x, self.qkv), self.attention, 0)
        kernels.add_projection(mixed, self.attention_out, hidden, self.mlp_norm, normed)
        inner = kernels.project(normed, self.up, activation=self.activation)
        kernels.add_projection(inner, self.down, hidden, following, normed)


@dataclass(frozen=True)
class Decoder:
    """Weights only: caches and activations belong to whoever runs it."""

    layers: Sequence[Layer]
    norm: Norm | None  # the final one; it fuses into whichever projection reads the output

    def segments(
        self,
        kernels: Kernels,
        hidden: torch.Tensor,
        cache: KVCache,
        batch: Batch,
        cross_qkv: torch.Tensor | None = None,
    ) -> list[Segment]:
        """With cross-attention, `cross_qkv` has a layer's on its first axis, and `cache` has theirs after its own."""

        def attend(n: int, qkv: torch.Tensor, attention: Attention, which: int) -> torch.Tensor:
            return kernels.attend(qkv, attention, cache.layers[which * len(self.layers) + n], batch)

        runs = zip(self.layers, self._runs(kernels, hidden, attend, cross_qkv), strict=True)
        return [Segment(run, tensors_of(layer), layer.streamed) for layer, run in runs]

    def run_bidirectional(self, kernels: Kernels, hidden: torch.Tensor, known: torch.Tensor) -> None:
        """One row with no mask, after the `known` keys and values, `[layers, 2, kv_heads, positions, head_dim]`."""

        def attend(n: int, qkv: torch.Tensor, attention: Attention, which: int) -> torch.Tensor:
            return kernels.attend_bidirectional(qkv, attention, known[n])

        for run in self._runs(kernels, hidden, attend):
            run()

    def _runs(
        self, kernels: Kernels, hidden: torch.Tensor, attend: Callable, cross_qkv: torch.Tensor | None = None
    ) -> Iterator[Callable[[], None]]:
        first = self.layers[0]
        is_plain = first.cross is None and first.after_attention is None and first.after_mlp is None
        normed = hidden.new_empty(hidden.shape) if is_plain and len(hidden) * hidden.shape[1] > FOLDED_TOKENS else None
        for n, layer in enumerate(self.layers):
            if normed is None:
                crossing = None if cross_qkv is None else cross_qkv[n]
                yield partial(layer.run, kernels, hidden, partial(attend, n), crossing, settled=n > 0)
            else:
                following = self.layers[n + 1].attention_norm if n + 1 < len(self.layers) else None
                yield partial(layer.run_wide, kernels, hidden, partial(attend, n), normed, n == 0, following)

    def new_hidden(self, *leading: int) -> torch.Tensor:
        """Zeros of `[*leading, width]`."""
        gain = self.layers[0].attention_norm.gain
        return gain.new_zeros(*leading, len(gain))

    @property
    def cache_shape(self) -> CacheShape:
        attention, gain = self.layers[0].attention, self.layers[0].attention_norm.gain
        attentions = len(self.layers) * (1 if self.layers[0].cross is None else 2)
        return CacheShape(attentions, attention.kv_heads, attention.head_dim, gain.device, gain.dtype)

    def new_cache(self, slots: int, capacity: int) -> KVCache:
        """A plain ring, for a stack whose context the model itself bounds."""
        return KVCache(self.cache_shape.zeros(slots, capacity))
