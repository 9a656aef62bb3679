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

    def run(self, kernels: Kernels, hidden: torch.Tensor, cache: LayerCache, span: Span) -> None:
        """Update `hidden`, `[rows, steps, width]`, in place."""
        qkv = kernels.project(hidden, self.qkv, norm=self.attention_norm)
        mixed = kernels.attend(qkv, self.attention, cache, span)
        kernels.project(mixed, self.attention_out, out=hidden, accumulate=True)
        inner = kernels.project(hidden, self.up, norm=self.mlp_norm, activation=self.activation)
        kernels.project(inner, self.down, out=hidden, accumulate=True)


@dataclass(frozen=True)
class Decoder:
    """Weights only: caches and activations belong to whoever runs it."""

    layers: Sequence[Layer]
    norm: Norm | None  # the final one; it fuses into whichever projection reads the output

    def segments(self, kernels: Kernels, hidden: torch.Tensor, cache: KVCache, span: Span) -> list[Segment]:
        return [
            Segment(partial(layer.run, kernels, hidden, layer_cache, span), tensors_of(layer), layer.streamed)
            for layer, layer_cache in zip(self.layers, cache.layers, strict=True)
        ]

    def new_hidden(self, *leading: int) -> torch.Tensor:
        """Zeros of `[*leading, width]`."""
        gain = self.layers[0].attention_norm.gain
        return gain.new_zeros(*leading, len(gain))

    @property
    def cache_shape(self) -> CacheShape:
        attention, gain = self.layers[0].attention, self.layers[0].attention_norm.gain
        return CacheShape(len(self.layers), attention.kv_heads, attention.head_dim, gain.device, gain.dtype)

    def new_cache(self, slots: int, capacity: int) -> KVCache:
        """A plain ring, for a stack whose context the model itself bounds."""
        return KVCache(self.cache_shape.zeros(slots, capacity))
