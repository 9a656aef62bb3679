"""The decoder core: one transformer block, configured per family and filled from its checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import torch

from ..cache.kv_cache import CacheShape, KVCache
from ..graph.placement import StreamedLayer
from ..graph.step import Segment
from ..kernels.base import Activation, Attention, BoundAttention, Kernels, Linear, Norm, tensors_of
from ..runtime.rows import Batch

FOLDED_TOKENS = 8  # up to here a norm is quickest inside the projection that reads it
FOLDED_INT8_TOKENS = 2  # the same for int8 weights


@dataclass(frozen=True)
class CrossAttention:
    """The weights of a layer's cross-attention.

    Its keys and values come from outside the stack, one pair for each token, and have a cache of their own.
    """

    norm: Norm
    """This norm comes before the query's projection."""

    query: Linear
    """This projection makes the query."""

    attention: Attention
    """This `Attention` gives the heads and their size."""

    out: Linear
    """This is the output projection."""

    after: Norm | None
    """This norm is applied to the branch before it is added, if there is one."""


@dataclass(frozen=True)
class Layer:
    """The weights of one layer of a `Decoder`."""

    attention_norm: Norm
    """This norm comes before the attention."""

    qkv: Linear
    """This projection makes the query, the keys and the values, stacked in that order."""

    attention: Attention
    """This `Attention` gives the heads, their norms and RoPE."""

    attention_out: Linear
    """This is the attention's output projection."""

    mlp_norm: Norm
    """This norm comes before the MLP."""

    up: Linear
    """This is the MLP's first projection. With `swiglu`, the gate is stacked on top of it."""

    activation: Activation
    """The MLP has this activation."""

    down: Linear
    """This is the MLP's last projection."""

    streamed: StreamedLayer | None = None
    """This `StreamedLayer` uploads the layer's matrices, if they stay in host memory."""

    after_attention: Norm | None = None
    """This norm is applied to the attention's branch before it is added, if there is one."""

    after_mlp: Norm | None = None
    """This norm is applied to the MLP's branch before it is added, if there is one."""

    cross: CrossAttention | None = None
    """This `CrossAttention` runs between the attention and the MLP, if there is one."""

    def run(
        self,
        kernels: Kernels,
        hidden: torch.Tensor,
        attentions: Sequence[BoundAttention],
        cross_qkv: torch.Tensor | None = None,
        settled: bool = False,
    ) -> None:
        """Update `hidden`, `[rows, steps, width]`, in place. `cross_qkv` has its keys and values filled in.

        A stack's first layer waits for all that came before it, so the others are `settled`.
        """

        def attend(bound: BoundAttention, qkv: torch.Tensor, linear: Linear, after: Norm | None) -> None:
            result = bound.project(qkv, linear, add_to=hidden if after is None else None)
            if after is not None:
                kernels.normalize(result, after, hidden, accumulate=True)

        qkv = kernels.project(hidden, self.qkv, norm=self.attention_norm, settled=settled)
        attend(attentions[0], qkv, self.attention_out, self.after_attention)
        if (cross := self.cross) is not None:
            assert cross_qkv is not None
            queries = cross_qkv[:, :, : cross.query.outputs]
            kernels.project(hidden, cross.query, norm=cross.norm, out=queries, settled=True)
            attend(attentions[1], cross_qkv, cross.out, cross.after)
        inner = kernels.project(hidden, self.up, norm=self.mlp_norm, activation=self.activation)
        if self.after_mlp is None:
            kernels.project(inner, self.down, out=hidden, accumulate=True)
        else:
            kernels.normalize(kernels.project(inner, self.down, settled=True), self.after_mlp, hidden, accumulate=True)

    def run_wide(
        self,
        kernels: Kernels,
        hidden: torch.Tensor,
        mix: Callable[[torch.Tensor], torch.Tensor],
        normed: torch.Tensor,
        is_first: bool,
        following: Norm | None,
    ) -> None:
        """The same for many tokens: each norm goes with the sum before it, and `normed` takes it to the next layer."""
        x = kernels.normalize(hidden, self.attention_norm) if is_first else normed
        self.finish_wide(kernels, hidden, mix(kernels.project(x, self.qkv)), normed, following)

    def finish_wide(
        self, kernels: Kernels, hidden: torch.Tensor, mixed: torch.Tensor, normed: torch.Tensor, following: Norm | None
    ) -> None:
        """Do the part of `run_wide` that follows the attention, whose output is `mixed`."""
        kernels.add_projection(mixed, self.attention_out, hidden, self.mlp_norm, normed)
        inner = kernels.project(normed, self.up, activation=self.activation)
        kernels.add_projection(inner, self.down, hidden, following, normed)


@dataclass(frozen=True)
class Decoder:
    """A stack of transformer layers that runs on the fused kernels, as `DecoderConfig.load` returns it.

    It holds only weights. The caches and the activations belong to whoever runs it.
    """

    layers: Sequence[Layer]
    """The stack runs each `Layer` here in order."""

    norm: Norm | None
    """This is the final norm.

    The stack does not apply it, since it fuses into whichever projection reads the output.
    """

    def segments(
        self,
        kernels: Kernels,
        hidden: torch.Tensor,
        cache: KVCache,
        batch: Batch,
        cross_qkv: torch.Tensor | None = None,
    ) -> list[Segment]:
        """Return a `Segment` for each layer.

        Together they update `hidden`, `[rows, steps, width]`, in place over the cache.

        With cross-attention, `cross_qkv` has each layer's on its first axis, and `cache` has their entries after the
        stack's own.
        """
        layers, first = self.layers, self.layers[0]
        attentions = [layer.attention for layer in layers] + [layer.cross.attention for layer in layers if layer.cross]
        bound = kernels.bind(list(zip(attentions, cache.layers, strict=True)), batch, hidden.shape[1])
        is_plain = first.cross is None and first.after_attention is None and first.after_mlp is None
        runs: list[Callable[[], None]] = []
        folded_tokens = FOLDED_TOKENS if first.qkv.scale is None else FOLDED_INT8_TOKENS
        if is_plain and len(hidden) * hidden.shape[1] > folded_tokens:
            runs += self._wide_runs(kernels, hidden, [attention.mix for attention in bound])
        else:
            for n, layer in enumerate(layers):
                crossing = None if cross_qkv is None else cross_qkv[n]
                runs.append(partial(layer.run, kernels, hidden, bound[n :: len(layers)], crossing, settled=n > 0))
        return [Segment(run, self._weights[n], layers[n].streamed) for n, run in enumerate(runs)]

    @cached_property
    def _weights(self) -> list[list[torch.Tensor]]:
        return [tensors_of(layer) for layer in self.layers]

    def run_bidirectional(self, kernels: Kernels, hidden: torch.Tensor, known: torch.Tensor) -> None:
        """Update one row of `hidden` in place, with no mask. Its tokens also see the `known` keys and values.

        Those are `[layers, 2, kv_heads, positions, head_dim]`.
        """
        each = zip(self.layers, known, strict=True)
        mixes = [partial(kernels.attend_bidirectional, attention=layer.attention, known=own) for layer, own in each]
        for run in self._wide_runs(kernels, hidden, mixes):
            run()

    def run_within_rows(self, kernels: Kernels, hidden: torch.Tensor, wanted: slice = slice(None)) -> torch.Tensor:
        """Run `hidden`, `[rows, steps, width]`, with no mask and no cache, and return its `wanted` steps' output.

        A row's few tokens see only one another. The output has been through the final norm, and `hidden` is used up.
        """
        assert self.norm is not None
        normed = kernels.normalize(hidden, self.layers[0].attention_norm)
        for layer, following in pairwise(self.layers):
            mixed = kernels.attend_within_rows(kernels.project(normed, layer.qkv), layer.attention)
            layer.finish_wide(kernels, hidden, mixed, normed, following.attention_norm)

        last = self.layers[-1]  # after its attention, no token depends on another
        mixed = kernels.attend_within_rows(kernels.project(normed, last.qkv), last.attention)
        output = hidden.new_empty(hidden[:, wanted].shape)
        last.finish_wide(kernels, hidden[:, wanted], mixed[:, wanted], output, self.norm)
        return output

    def _wide_runs(self, kernels: Kernels, hidden: torch.Tensor, mixes: Sequence[Callable]) -> Iterator[Callable]:
        normed, followers = hidden.new_empty(hidden.shape), [*(layer.attention_norm for layer in self.layers[1:]), None]
        for n, layer in enumerate(self.layers):
            yield partial(layer.run_wide, kernels, hidden, mixes[n], normed, n == 0, followers[n])

    def new_hidden(self, *leading: int) -> torch.Tensor:
        """Return zeros of `[*leading, width]`, on the stack's device and in its dtype."""
        gain = self.layers[0].attention_norm.gain
        return gain.new_zeros(*leading, len(gain))

    @property
    def dtype(self) -> torch.dtype:
        """The activations have this dtype. The matrices may have a narrower one."""
        return self.layers[0].attention_norm.gain.dtype

    @property
    def cache_shape(self) -> CacheShape:
        attention, gain = self.layers[0].attention, self.layers[0].attention_norm.gain
        attentions = len(self.layers) * (1 if self.layers[0].cross is None else 2)
        return CacheShape(attentions, attention.kv_heads, attention.head_dim, gain.device, gain.dtype)

    def new_cache(self, slots: int, capacity: int) -> KVCache:
        """Return a plain `KVCache`, for a stack whose context the model itself bounds."""
        return KVCache(self.cache_shape.zeros(slots, capacity))
