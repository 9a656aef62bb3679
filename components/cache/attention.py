"""The caches for someone else's attention module, which brings its own projections, norms and positions."""

from functools import partial
from typing import Annotated

import torch

from ..errors import InputError
from ..graph.trace import note_state, on_each_run
from ..kernels.base import Attention, Kernels
from ..kernels.choice import KernelsOption, standalone_kernels
from ..runtime.device import dtype_name
from ..runtime.rows import Batch, Rows
from ..validation import Count, Positive, between, validate, validated
from .kv_cache import CacheShape, LayerCache
from .options import CacheOption

LONGEST_PASS = 64  # tokens; a longer one goes in pieces, so that a ring needs little room to spare


class AttentionCache:
    """The keys and values of every layer of your own model, with causal attention over them.

    `cache` is an option such as `StaticCache()`, and `dtype` is the model's. All the `rows` move on together.
    """

    @torch.inference_mode(False)  # so that it can be used in that mode and outside it
    @validated()
    def __init__(
        self,
        cache: CacheOption,
        *,
        layers: Positive,
        kv_heads: Positive,
        head_dim: Positive,
        rows: Rows = 1,
        device: str | torch.device = "auto",
        dtype: torch.dtype = torch.float32,
        kernels: KernelsOption | None = None,
    ) -> None:
        if dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise InputError(f"dtype is {dtype!r}. Give torch.float32, torch.bfloat16 or torch.float16.")
        self._kernels, device = standalone_kernels(kernels, device, dtype)
        self.kernels, self._option, self._length = self._kernels.name, cache, 0
        shape = CacheShape(layers, kv_heads, head_dim, device, dtype)
        self._cache = cache.allocate(shape, rows, prompt_pass=LONGEST_PASS, later_pass=LONGEST_PASS)
        self._slots = torch.arange(rows, device=device)
        self._start = torch.zeros_like(self._slots)
        self._no_rotation = torch.zeros(head_dim, dtype=torch.float32, device=device)
        self._knows_prompt = self._cache.pinned is None

    @torch.inference_mode()
    @validated()
    def reset(self, prompt_length: Count) -> None:
        """Empty the cache for a prompt of this many tokens, which a `WindowedCache` pins."""
        self._option.check_fits(prompt_length)
        self._cache.clear(range(len(self._slots)), [prompt_length] * len(self._slots))
        self._start.zero_()
        self._length, self._knows_prompt = 0, True

    def positions(self, tokens: int) -> torch.Tensor:
        """Return the positions of the next tokens, as `[rows, tokens]`."""
        return self._start[:, None] + torch.arange(tokens, device=self._start.device)

    @torch.no_grad()
    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *, scale: float | None = None
    ) -> torch.Tensor:
        """Store a layer's new keys and values, and return the attention of the queries to all that they see.

        The shapes are those of `scaled_dot_product_attention`. Several query heads may share a key head.
        """
        validate("layer", layer, Annotated[int, between(0, len(self._cache.layers) - 1)])
        cache, tokens = self._cache.layers[layer], query.shape[-2]
        _check_heads(cache, len(self._slots), query, key, value)
        if not self._knows_prompt:
            raise InputError("This cache pins the prompt. Call reset(prompt_length) before the first pass.")
        self._check_room(tokens)
        note_state(cache.tensors)
        pieces = []
        for first in range(0, tokens, LONGEST_PASS):
            heads = [x[:, :, first : first + LONGEST_PASS] for x in (query, key, value)]
            batch = Batch(self._slots, self._start + first, torch.full_like(self._slots, heads[0].shape[2]))
            pieces.append(attend_heads(self._kernels, cache, batch, self._no_rotation, *heads, scale=scale))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 2)

    @torch.inference_mode()
    def advance(self, tokens: int) -> None:
        """Move every row on by so many tokens. Call it once in each pass, after the last layer."""
        validate("tokens", tokens, Positive)
        on_each_run(partial(self._count, tokens))
        self._start += tokens

    def _count(self, tokens: int) -> None:
        self._check_room(tokens)
        self._length += tokens

    def _check_room(self, tokens: int) -> None:
        limit = self._option.limit
        if limit is not None and self._length + tokens > limit:
            raise InputError(
                f"The cache holds {self._length} of its {limit} positions, and {tokens} more don't fit. "
                "Raise its capacity, use a WindowedCache, or call reset() for a new sequence."
            )


def attend_heads(
    kernels: Kernels,
    cache: LayerCache,
    batch: Batch,
    no_rotation: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    scale: float | None = None,
) -> torch.Tensor:
    """`Kernels.attend` for finished heads, `[rows, heads, tokens, head_dim]`. RoPE at zero frequency does nothing."""
    _check_heads(cache, 1 if batch.packing else len(batch.slots), query, key, value)
    _, heads, _, head_dim = query.shape
    attention = Attention(heads, key.shape[1], head_dim, head_dim**-0.5 if scale is None else scale, no_rotation)
    qkv = torch.cat([x.transpose(1, 2) for x in (query, key, value)], 2).flatten(2).contiguous()
    return kernels.attend(qkv, attention, cache, batch).unflatten(2, (heads, head_dim)).transpose(1, 2)


def _check_heads(cache: LayerCache, rows: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
    stored = cache.keys
    _, kv_heads, _, head_dim = stored.shape
    heads, tokens = query.shape[1:3] if query.dim() == 4 else (0, 0)
    for name, tensor, count in (("query", query, heads), ("key", key, kv_heads), ("value", value, kv_heads)):
        fits = tensor.shape == (rows, count, tokens, head_dim) and count % kv_heads == 0 and tensor.numel()
        if not fits or (tensor.dtype, tensor.device) != (cache.dtype, stored.device):
            wanted = f"a multiple of {kv_heads}" if name == "query" else kv_heads
            raise InputError(
                f"The {name} is {dtype_name(tensor.dtype)}{list(tensor.shape)} on {tensor.device}. Give "
                f"{dtype_name(cache.dtype)}[{rows}, {wanted}, tokens, {head_dim}] on {stored.device}."
            )
