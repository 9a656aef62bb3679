"""The plain PyTorch twin of every fused kernel. `Kernels` says what each operation does."""

import torch
import torch.nn.functional as F

from ..cache.kv_cache import LayerCache
from ..runtime.rows import Batch, RowState
from ..sampling.plain import draw_code, guided
from ..sampling.state import Sample
from .base import Activation, Attention, ConvActivation, Linear, Norm, Snake
from .plain_attention import attend_unmasked, store_and_attend, with_room


class PlainKernels:
    name = "torch"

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
        if linear.taps > 1:
            x = x.unfold(1, linear.left_context + 1, 1)[..., :: linear.dilation].transpose(2, 3).flatten(2)
        weight = linear.weight if linear.scale is None else (linear.weight * linear.scale[:, None]).to(x.dtype)
        y = F.linear(x, weight, linear.bias)
        if activation == "swiglu":
            gate, up = y.chunk(2, -1)
            y = F.silu(gate) * up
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

    def normalize(self, x: torch.Tensor, norm: Norm, add_to: torch.Tensor | None = None) -> torch.Tensor:
        return normalize(x, norm) if add_to is None else add_to.add_(normalize(x, norm))

    def attend(self, qkv: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch) -> torch.Tensor:
        packing, tokens = batch.packing, qkv.shape[1]
        if packing is not None:
            steps = torch.arange(packing.longest, device=qkv.device)
            real = steps < batch.count[:, None]
            places = torch.where(real, packing.offsets[:, None] + steps, tokens)  # padding is one more token
            qkv = F.pad(qkv[0], (0, 0, 0, 1))[places]
        start = batch.start if batch.rope_start is None else batch.rope_start
        mixed = store_and_attend(*_heads_of(qkv, attention, start[:, None]), attention, cache, batch)
        if packing is None:
            return mixed
        return mixed.new_zeros(tokens + 1, mixed.shape[2]).index_put_((places,), mixed)[None, :tokens]

    def attend_bidirectional(self, qkv: torch.Tensor, attention: Attention, known: torch.Tensor) -> torch.Tensor:
        query, *new = (heads[0].transpose(0, 1) for heads in _heads_of(qkv, attention, known.shape[2]))
        keys_values = with_room(known, qkv.shape[1])
        for target, heads in zip(keys_values, new, strict=True):
            target[:, known.shape[2] :] = heads
        return attend_unmasked(query, keys_values, attention.scale)

    def extend(
        self, x: torch.Tensor, history: torch.Tensor | None, batch: Batch, steps_per_token: int, before: ConvActivation
    ) -> torch.Tensor:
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

    def swap_history(self, extended: torch.Tensor, history: torch.Tensor, batch: Batch, steps_per_token: int) -> None:
        _, context, channels = history.shape
        extended[:, :context] = history[batch.slots]
        newest = batch.count[:, None] * steps_per_token + torch.arange(context, device=history.device)
        history[batch.slots] = extended.gather(1, newest[:, :, None].expand(-1, -1, channels))

    def advance(self, rows: RowState) -> None:
        rows.advance()

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        codes = draw_code(guided(logits, draw, batch.slots), draw, batch.slots)
        if draw.table is not None and out is not None:
            (out.add_ if draw.adds else out.copy_)(draw.table[codes][:, None])


def normalize(x: torch.Tensor, norm: Norm | None) -> torch.Tensor:
    if norm is None:
        return x
    if norm.shift is None:
        return F.rms_norm(x, x.shape[-1:], norm.gain, norm.eps)
    return F.layer_norm(x, x.shape[-1:], norm.gain, norm.shift, norm.eps)


def _activated(x: torch.Tensor, activation: ConvActivation) -> torch.Tensor:
    if isinstance(activation, Snake):
        wide = x.float()
        return (wide + activation.amplitude * torch.sin(wide * activation.frequency).square()).to(x.dtype)
    return x if activation is None else F.elu(x)


def _heads_of(
    qkv: torch.Tensor, attention: Attention, start: torch.Tensor | int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Queries, keys and values after the head norms and RoPE, `[rows, steps, heads, head_dim]` each."""
    rows, steps, _ = qkv.shape
    heads, kv_heads = attention.heads, attention.kv_heads
    query, key, value = qkv.view(rows, steps, -1, attention.head_dim).split([heads, kv_heads, kv_heads], 2)
    angles = (start + torch.arange(steps, device=qkv.device))[..., None, None] * attention.frequencies
    cos, sin = angles.cos().to(qkv.dtype), angles.sin().to(qkv.dtype)
    query, key = normalize(query, attention.query_norm), normalize(key, attention.key_norm)
    return _rotate(query, cos, sin), _rotate(key, cos, sin), value


def _rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin
