"""Packed prefill: the prompts of several sequences share a pass, and a long one takes several."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ...components.graph.step import Segment, Stage, Step
from ...components.runtime.rows import HostBatch, Packing, bucket_for, buckets, doubling
from ...components.runtime.streams import upload
from ..contract.network import Network, SlotResources

SHORTEST_PASS, LONGEST_CHUNK = 16, 128  # tokens: of a pass, and of one row in it
LONGEST_PASS = 1024  # on a GPU, where a longer one is no faster for each token


@dataclass(frozen=True)
class Extent:
    """Tokens for one row of the cache."""

    row: int
    ids: np.ndarray  # [positions, streams], from position 0
    start: int = 0  # the cache holds those before it
    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)
    latents: np.ndarray | None = None  # [positions, width], from position 0


class Prefill:
    """A graph for each of a few lengths. `rows` is the cache's number, and a sequence has up to `branches` of them.

    A lone sequence that is known to have `tokens` gets only the graph that it would take, for a quicker start.
    """

    def __init__(
        self,
        network: Network,
        resources: SlotResources,
        rows: int,
        branches: int,
        tokens: int | None,
        latent_width: int = 0,
    ) -> None:
        self._chunk = min(LONGEST_CHUNK, resources.cache.capacity)
        sizes = doubling(SHORTEST_PASS, self._chunk * branches)
        if tokens is not None and tokens <= self._chunk and rows == 1:
            sizes = [bucket_for(tokens, sizes)]
        if resources.cache.storage.device.type not in ("cpu", "mps") and rows > branches:
            sizes += buckets(min(self._chunk * rows, LONGEST_PASS), smallest=3 * sizes[-1] // 2)
        self._passes = [
            _Pass(network, resources, size, min(rows, max(size // SHORTEST_PASS, 1)), self._chunk, latent_width)
            for size in sorted({*sizes})[::-1]
        ]

    def passes(self, extents: Iterable[Extent]) -> Iterator[int]:
        """Yields the tokens of each before it runs."""
        waiting, largest = deque(extent for extent in extents if extent.start < len(extent.ids)), self._passes[0]
        while waiting:
            chunks, rests, room = list[Extent](), list[Extent](), largest.tokens
            while waiting and room and len(chunks) < largest.rows:
                extent = waiting.popleft()
                chunks.append(replace(extent, ids=extent.ids[: extent.start + min(self._chunk, room)]))
                room -= len(chunks[-1].ids) - extent.start
                if len(chunks[-1].ids) < len(extent.ids):  # the rest must see this chunk in the cache
                    rests.append(replace(extent, start=len(chunks[-1].ids)))
            waiting.extendleft(reversed(rests))
            fitting = [one for one in self._passes if one.tokens >= largest.tokens - room and one.rows >= len(chunks)]
            yield largest.tokens - room
            fitting[-1].run(chunks)


class _Pass:
    def __init__(
        self, network: Network, resources: SlotResources, tokens: int, rows: int, chunk: int, latent_width: int
    ) -> None:
        ops = resources.ops
        self.tokens = tokens
        self.rows = rows
        hidden = network.backbone.new_hidden(1, tokens)
        self._batch = batch = HostBatch(rows, hidden.device)
        self._table = table = batch.slots.new_zeros(tokens, 1 + network.streams)  # position, ids
        self._vectors = vectors = torch.zeros_like(hidden, dtype=torch.float32)
        batch.packing = Packing(batch.offsets, table[:, 0], min(tokens, chunk))
        if latent_width:
            batch.latents = vectors.new_zeros(1, tokens, latent_width)

        ids = table[None, :, 1:]

        def embed() -> None:
            torch.add(network.embed(ops, ids, batch), vectors, out=hidden)
            vectors.zero_()

        layers = network.prompt_layers(ops, hidden, ids, resources.cache, batch)
        self._runner = resources.capture(Step("prefill", [Stage("backbone", [Segment(embed), *layers])]))

    def run(self, chunks: list[Extent]) -> None:
        table, used = np.zeros(self._table.shape, np.int64), 0
        for chunk in chunks:
            end = used + len(chunk.ids) - chunk.start
            table[used:end, 0], table[used:end, 1:] = range(chunk.start, len(chunk.ids)), chunk.ids[chunk.start :]
            for position, vector in chunk.vectors.items():
                if chunk.start <= position < len(chunk.ids):
                    upload(self._vectors[0, used + position - chunk.start], vector)
            used = end
        upload(self._table, table)
        if self._batch.latents is not None:
            _upload_latents(self._batch.latents[0], chunks)
        rows, starts, ends = np.array([(chunk.row, chunk.start, len(chunk.ids)) for chunk in chunks]).T
        self._batch.assign(rows, starts, ends - starts, offsets=np.cumsum(ends - starts) - (ends - starts))
        self._runner()


def _upload_latents(target: torch.Tensor, chunks: list[Extent]) -> None:
    """Fill `target`, `[tokens, width]`, with the latents of these chunks, one after another."""
    latents = np.zeros(target.shape, np.float32)
    used = 0
    for chunk in chunks:
        end = used + len(chunk.ids) - chunk.start
        if chunk.latents is not None:
            latents[used:end] = chunk.latents[chunk.start : len(chunk.ids)]
        used = end
    upload(target, latents)
