"""The plain PyTorch twin of every fused kernel. `Kernels` says what each operation does."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F

from ..cache.kv_cache import LayerCache
from ..graph.step import Segment
from ..layers.passes import BackbonePass, DepthLoop
from ..runtime.rows import Batch, RowState
from ..sampling.plain import draw_code, guided
from ..sampling.state import Sample
from . import plain_attention
from .base import (
    FLOW_EPSILON,
    Activation,
    Attention,
    BoundAttention,
    ConvActivation,
    ConvUnit,
    Kernels,
    Linear,
    Norm,
    PersistentUse,
    Snake,
)
from .plain_products import product, product_on_cpu


class PlainKernels:
    name = "torch"
    widens_weights = False

    def __init__(self, *, reference: bool = True) -> None:
        """Unless it is the `reference`, a CPU takes its quickest products."""
        self._reference = reference
        self.persistent_use = PersistentUse()

    def compiling(self, device: torch.device) -> AbstractContextManager[None]:
        return nullcontext()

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
        x = normalize(x, norm)
        is_bare = linear.taps == 1 and linear.bias is None and linear.scale is None and activation is None
        if accumulate and is_bare and out is not None and out.is_contiguous() and not x.is_cpu:  # one kernel, not two
            return out.flatten(0, 1).addmm_(x.flatten(0, 1), linear.weight.T).view_as(out)
        is_quick = x.is_cpu and not self._reference
        y = product_on_cpu(x, linear) if is_quick else product(x, linear)
        if activation == "swiglu":
            gate, up = y.chunk(2, -1)
            y = F.silu(gate).mul_(up)
        elif activation == "silu":
            y = F.silu(y)
        elif activation is not None:
            y = F.gelu(y, approximate="tanh" if activation == "gelu_tanh" else "none")
        if out is None:
            return y
        return out.add_(y) if accumulate else out.copy_(y)

    def add_projection(
        self, x: torch.Tensor, linear: Linear, hidden: torch.Tensor, norm: Norm | None, normed: torch.Tensor
    ) -> None:
        self.project(x, linear, out=hidden, accumulate=True)
        if norm is not None:
            normed.copy_(normalize(hidden, norm))

    def normalize(
        self, x: torch.Tensor, norm: Norm, out: torch.Tensor | None = None, accumulate: bool = False
    ) -> torch.Tensor:
        y = normalize(x, norm)
        return y if out is None else out.add_(y) if accumulate else out.copy_(y)

    def attend(self, qkv: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch) -> torch.Tensor:
        packing, tokens = batch.packing, qkv.shape[1]
        if packing is not None:
            steps = torch.arange(packing.longest, device=qkv.device)
            real = steps < batch.count[:, None]
            places = torch.where(real, packing.offsets[:, None] + steps, tokens)  # padding is one more token
            qkv = F.pad(qkv[0], (0, 0, 0, 1))[places]
        found = plain_attention.find_places(attention, cache, batch, qkv.shape[1], qkv.dtype)
        mixed = plain_attention.store_and_attend(
            qkv, attention, plain_attention.stacked_gains(attention), cache, batch, found
        )
        if packing is None:
            return mixed
        return mixed.new_zeros(tokens + 1, mixed.shape[2]).index_put_((places,), mixed)[None, :tokens]

    def bind(self, layers: Sequence[tuple[Attention, LayerCache]], batch: Batch, steps: int) -> list[BoundAttention]:
        if batch.packing is None:
            return plain_attention.bind_sharing_places(self, layers, batch, steps)
        return [BoundAttention(self, attention, cache, batch) for attention, cache in layers]  # its masks are large

    def bind_backbone(self, backbone: BackbonePass) -> list[Segment] | None:
        return None

    def bind_depth(self, loop: DepthLoop) -> list[list[Segment]] | None:
        return None

    def attend_bidirectional(self, qkv: torch.Tensor, attention: Attention, known: torch.Tensor) -> torch.Tensor:
        steps, first = qkv.shape[1], known.shape[2]
        rope = plain_attention.rope_factors(attention, first + torch.arange(steps, device=qkv.device)[None], qkv.dtype)
        query, new = plain_attention.heads_of(qkv, attention, plain_attention.stacked_gains(attention), rope)
        keys_values = plain_attention.with_room(known, steps)
        keys_values[:, :, first:] = new[:, 0].transpose(1, 2)
        return plain_attention.attend_unmasked(query[0], keys_values, attention.scale)

    def attend_within_rows(self, qkv: torch.Tensor, attention: Attention) -> torch.Tensor:
        rows, steps, _ = qkv.shape
        rope = plain_attention.rope_factors(attention, torch.arange(steps, device=qkv.device)[None], qkv.dtype)
        query, new = plain_attention.heads_of(qkv, attention, plain_attention.stacked_gains(attention), rope)
        keys, values = new.transpose(2, 3)
        grouped = query.reshape(rows, attention.kv_heads, -1, attention.head_dim)
        mixed = F.scaled_dot_product_attention(grouped, keys, values, scale=attention.scale)
        return mixed.reshape(rows, attention.heads, steps, -1).transpose(1, 2).flatten(2)

    def extend(
        self,
        x: torch.Tensor,
        history: torch.Tensor | None,
        batch: Batch,
        steps_per_token: int,
        before: ConvActivation,
        margin: int = 0,
    ) -> torch.Tensor:
        x = join_groups(x, margin)
        x = _activated(x, before)
        if history is None:
            return x
        extended = F.pad(x, (0, 0, history.shape[1], 0))
        self.swap_history(extended, history, batch, steps_per_token)
        return extended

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
        y = self.project(x, linear).view(activated.shape)
        if residual is not None:
            y = y.add_(residual) if accumulate else y
            if keep:
                residual.copy_(y)
        activated.copy_(_activated(y, then))

    def convolve_unit(
        self,
        x: torch.Tensor,
        unit: ConvUnit,
        then: ConvActivation,
        activated: torch.Tensor,
        residual: torch.Tensor,
        keep: bool,
    ) -> None:
        convolve_unit_apart(self, x, unit, then, activated, residual, keep)

    def convolve_depthwise(
        self, x: torch.Tensor, linear: Linear, then: ConvActivation, activated: torch.Tensor
    ) -> None:
        steps = activated.shape[1]
        taps = linear.weight.T.float().contiguous()  # [taps, channels]
        y = x[:, :steps] * taps[0]
        for tap in range(1, linear.taps):
            y.addcmul_(x[:, tap * linear.dilation :][:, :steps], taps[tap])
        if linear.bias is not None:
            y.add_(linear.bias)
        activated.copy_(_activated(y.to(x.dtype), then))

    def swap_history(self, extended: torch.Tensor, history: torch.Tensor, batch: Batch, steps_per_token: int) -> None:
        _, context, channels = history.shape
        extended[:, :context] = history[batch.slots]
        newest = batch.count[:, None] * steps_per_token + torch.arange(context, device=history.device)
        history[batch.slots] = extended.gather(1, newest[:, :, None].expand(-1, -1, channels))

    def embed(
        self, ids: torch.Tensor, table: torch.Tensor, offsets: torch.Tensor | None, dtype: torch.dtype
    ) -> torch.Tensor:
        vectors = F.embedding(ids if offsets is None else ids + offsets, table).to(dtype)
        return vectors.sum(2) if ids.shape[2] > 1 else vectors[:, :, 0]

    def step_flow(
        self, latents: torch.Tensor, velocities: torch.Tensor, step_size: float, scale: float, copies: torch.Tensor
    ) -> None:
        guided_velocity, unguided = velocities
        overlap, square = (velocities * unguided).sum(2, keepdim=True)
        fitted = unguided * (overlap / (square + FLOW_EPSILON))
        latents.sub_(fitted.lerp_(guided_velocity, scale), alpha=step_size)
        copies.copy_(latents)

    def locate(self, rows: RowState, batch: Batch, feed: torch.Tensor | None) -> torch.Tensor:
        return rows.locate(batch, feed)

    def advance(self, rows: RowState) -> None:
        rows.advance()

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        codes = draw_code(guided(logits, draw, batch.slots), draw, batch.slots)
        if draw.table is not None and out is not None:
            (out.add_ if draw.adds else out.copy_)(draw.table[codes][:, None])


def convolve_unit_apart(
    kernels: Kernels,
    x: torch.Tensor,
    unit: ConvUnit,
    then: ConvActivation,
    activated: torch.Tensor,
    residual: torch.Tensor,
    keep: bool,
) -> None:
    """Do what `Kernels.convolve_unit` does, by two of these kernels' convolutions."""
    inner = x.new_empty(*activated.shape[:2], unit.first.outputs)
    kernels.convolve(x, unit.first, unit.between, inner)
    kernels.convolve(inner, unit.second, then, activated, residual=residual, accumulate=True, keep=keep)


def join_groups(x: torch.Tensor, margin: int) -> torch.Tensor:
    """Return `[rows, steps, channels]`. Where `x` has groups of values, each gets `margin` zeros at both ends."""
    return F.pad(x, (margin, margin)).flatten(2) if x.ndim == 4 else x


def normalize(x: torch.Tensor, norm: Norm | None) -> torch.Tensor:
    if norm is None:
        return x
    if norm.shift is None:
        return F.rms_norm(x, x.shape[-1:], norm.gain, norm.eps)
    return F.layer_norm(x, x.shape[-1:], norm.gain, norm.shift, norm.eps)


def _activated(x: torch.Tensor, activation: ConvActivation) -> torch.Tensor:
    if isinstance(activation, Snake):
        wide = x.float()
        return torch.addcmul(wide, activation.amplitude, (wide * activation.frequency).sin_().square_()).to(x.dtype)
    return x if activation is None else F.elu(x)
