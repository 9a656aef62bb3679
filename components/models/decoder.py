"""The decoder core: one transformer block, configured per family and filled from its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from stepgraph.components.cache.storage import CacheShape, KVCache, LayerCache
from stepgraph.components.graph.placement import StreamedLayer
from stepgraph.components.graph.step import Segment
from stepgraph.components.kernels.base import Activation, Kernels
from stepgraph.components.kernels.operands import Attention, Linear, Norm, tensors_of
from stepgraph.components.runtime.rows import Span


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
        caches: Sequence[LayerCache],
        span: Span,
        cross_qkv: torch.Tensor | None,
    ) -> None:
        """Update `hidden`, `[rows, steps, width]`, in place. `cross_qkv` has its keys and values filled in."""

        def add(x: torch.Tensor, linear: Linear, after: Norm | None) -> None:
            if after is None:
                kernels.project(x, linear, out=hidden, accumulate=True)
            else:
                kernels.normalize(kernels.project(x, linear), after, add_to=hidden)

        qkv = kernels.project(hidden, self.qkv, norm=self.attention_norm)
        add(kernels.attend(qkv, self.attention, caches[0], span), self.attention_out, self.after_attention)
        if (cross := self.cross) is not None:
            assert cross_qkv is not None
            kernels.project(hidden, cross.query, norm=cross.norm, out=cross_qkv[:, :, : cross.query.outputs])
            add(kernels.attend(cross_qkv, cross.attention, caches[1], span), cross.out, cross.after)
        add(kernels.project(hidden, self.up, norm=self.mlp_norm, activation=self.activation), self.down, self.after_mlp)


@dataclass(frozen=True)
class Decoder:
    """Weights only: caches and activations belong to whoever runs it."""

    layers: Sequence[Layer]
    norm: Norm | None  # the final one; it fuses into whichever projection reads the output

    def segments(
        self, kernels: Kernels, hidden: torch.Tensor, cache: KVCache, span: Span, cross_qkv: torch.Tensor | None = None
    ) -> list[Segment]:
        """With cross-attention, `cross_qkv` has a layer's on its first axis, and `cache` has theirs after its own."""
        count = len(self.layers)
        return [
            Segment(
                partial(
                    layer.run,
                    kernels,
                    hidden,
                    cache.layers[n::count],
                    span,
                    None if cross_qkv is None else cross_qkv[n],
                ),
                tensors_of(layer),
                layer.streamed,
            )
            for n, layer in enumerate(self.layers)
        ]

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
