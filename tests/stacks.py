"""Random decoders, with the backbone passes and depth loops that a step would make of them."""

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial

import torch

from stepgraph.components.cache.kv_cache import KVCache, PagedKVCache, blocks_for
from stepgraph.components.graph.step import joined_runs
from stepgraph.components.kernels.base import Attention, Linear, Norm, tensors_of
from stepgraph.components.layers.decoder import Decoder, Layer
from stepgraph.components.layers.passes import BackbonePass, DepthLoop, DepthPass, Readout
from stepgraph.components.runtime.rows import Batch, RowState
from stepgraph.components.sampling.noise import noise_key
from stepgraph.components.sampling.samplers import SamplingValues
from stepgraph.components.sampling.state import Guidance, GuidanceState, HeadState, Sample

EPS = 1e-6
TOP_50 = SamplingValues(temperature=0.9, top_k=50)


@dataclass(frozen=True)
class Sizes:
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int
    head_norms: bool = True
    int8: bool = False
    window: int | None = None


class RandomWeights:
    """In bfloat16, and scaled so that activations keep their size."""

    def __init__(self, sizes, device):
        self.sizes = sizes
        self.device = device
        self._generator = torch.Generator(device).manual_seed(0)

    def normal(self, *shape):
        return torch.randn(shape, device=self.device, generator=self._generator)

    def norm(self, size):
        return Norm((1 + 0.2 * self.normal(size)).bfloat16(), EPS)

    def linear(self, outputs, inputs):
        weight = self.normal(outputs, inputs) * inputs**-0.5
        if not self.sizes.int8:
            return Linear(weight.bfloat16())
        scale = weight.abs().amax(1) / 127
        return Linear((weight / scale[:, None]).round().to(torch.int8), scale=scale)

    def decoder(self, layers):
        head_dim = self.sizes.head_dim
        frequencies = 10_000 ** -(torch.arange(0, head_dim, 2, device=self.device) / head_dim).repeat(2)
        return Decoder([self._layer(frequencies) for _ in range(layers)], self.norm(self.sizes.width))

    def _layer(self, frequencies):
        sizes = self.sizes
        head_norms = [self.norm(sizes.head_dim) if sizes.head_norms else None for _ in "qk"]
        head_sizes = sizes.heads, sizes.kv_heads, sizes.head_dim
        return Layer(
            attention_norm=self.norm(sizes.width),
            qkv=self.linear((sizes.heads + 2 * sizes.kv_heads) * sizes.head_dim, sizes.width),
            attention=Attention(*head_sizes, 2 * sizes.head_dim**-0.5, frequencies, *head_norms, sizes.window),
            attention_out=self.linear(sizes.width, sizes.heads * sizes.head_dim),
            mlp_norm=self.norm(sizes.width),
            up=self.linear(2 * sizes.mlp, sizes.width),
            activation="swiglu",
            down=self.linear(sizes.width, sizes.mlp),
        )


def in_dtype(holder, dtype):
    """A nest of dataclasses and lists with its bfloat16 tensors in `dtype`."""
    if isinstance(holder, torch.Tensor):
        return holder.to(dtype) if holder.dtype == torch.bfloat16 else holder
    if is_dataclass(holder):
        return replace(holder, **{f.name: in_dtype(getattr(holder, f.name), dtype) for f in fields(holder)})
    return [in_dtype(item, dtype) for item in holder] if isinstance(holder, list) else holder


def running_rows(slots, outputs, device):
    state = RowState(slots, outputs, device)
    keys = [noise_key(slot) for slot in range(slots)]
    state.start(range(slots), position=0, min_frames=0, max_frames=2**30, noise_key=keys)
    return state


def backbone_pass(
    sizes, positions, device, dtype=torch.bfloat16, *, layers=2, capacity=2048, paged=False, pinned=None, rope_shift=0
):
    """A row at each of `positions`, after random keys and values. A position of None is a row of padding.

    The rows have their slots in reverse. With `pinned`, the cache is a ring that keeps so many positions.
    """
    weights = RandomWeights(sizes, device)
    decoder = in_dtype(weights.decoder(layers), dtype)
    rows = len(positions)
    cache = KVCache(decoder.cache_shape.zeros(1 if paged else rows, capacity), pins=pinned is not None)
    if paged:
        cache = PagedKVCache(cache, rows, rows * blocks_for(capacity), device)
        cache.block_table.copy_(weights.normal(cache.blocks).argsort().view(rows, -1))
    if pinned is not None:
        cache.pinned.fill_(pinned)
    for layer in cache.storage:
        written = layer[:, :-1] if paged else layer
        written.copy_(weights.normal(*written.shape).bfloat16())
    start = torch.tensor([position or 0 for position in positions], device=device)
    count = torch.tensor([position is not None for position in positions], device=device).long()
    batch = Batch(torch.arange(rows, device=device).flip(0), start, count, start + rope_shift if rope_shift else None)
    hidden = weights.normal(rows, 1, sizes.width).bfloat16().to(dtype)
    return BackbonePass(decoder, hidden, cache, batch, batch, running_rows(rows, 1, device))


def depth_loop(
    sizes, sequences, kernels, device, dtype=torch.bfloat16, *,
    layers=2, passes=3, vocabulary=2048, branches=1, adds=False, filter_k=None, values=TOP_50, sampler=None,
):  # fmt: skip
    """Unless the draws `add` to their inputs, the first pass takes two. The sequences have their slots in reverse."""
    weights = RandomWeights(sizes, device)
    decoder = in_dtype(weights.decoder(layers), dtype)
    rows = sequences * branches
    first_steps = 1 if adds else 2
    inputs = weights.normal(passes + first_steps - 1, rows, 1, sizes.width).bfloat16().to(dtype)
    state = running_rows(sequences, passes, device)
    head = HeadState(sequences, device)
    head.start(dict.fromkeys(range(sequences), values))
    guidance = None
    if branches > 1:
        guidance = GuidanceState(sequences, branches - 1, device, picks_candidates=filter_k is not None)
        guidance.set({slot: Guidance([1.0 + slot] * (branches - 1), filter_k or 0) for slot in range(sequences)})
    slots = torch.arange(sequences, device=device).flip(0)
    batch = Batch(slots, torch.zeros_like(slots), torch.ones_like(slots))

    def logits(linear, hidden):
        out = hidden.new_empty(rows, 1, vocabulary, dtype=torch.float32)
        return kernels.project(hidden, linear, norm=decoder.norm, out=out)

    depth_passes = []
    for index in range(passes):
        is_last = index == passes - 1
        end = index + first_steps
        linear = in_dtype(weights.linear(vocabulary, sizes.width), dtype)
        table = None if is_last else weights.normal(vocabulary, sizes.width).bfloat16().to(dtype)
        readout = Readout(
            logits=partial(logits, linear),
            linear=linear,
            weights=tensors_of(linear),
            sampler=sampler or kernels.sample,
            sample=Sample(state, head, index, vocabulary - 3, table=table, adds=adds, guidance=guidance, name="depth"),
            batch=batch,
            next_input=None if is_last else inputs[end].view(sequences, branches, -1),
            after_draw=None,
        )
        steps = first_steps if index == 0 else 1
        depth_passes.append(DepthPass(decoder, end - steps, steps, readout))
    wide = Batch(*torch.zeros(3, rows, dtype=torch.int64, device=device))
    return DepthLoop(depth_passes, inputs, decoder.new_cache(rows, len(inputs)), wide)


def run_joined(segments):
    """As one graph would."""
    for run in joined_runs(segments):
        run()
