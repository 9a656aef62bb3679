"""The model runner: prefill and decode for any `Network`, captured in every shape that a batch can have."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ...components.cache.eviction import EvictingCache, Eviction
from ...components.cache.kv_cache import PagedKVCache
from ...components.cache.options import Cache
from ...components.codecs.output import Output
from ...components.graph.placement import Placement
from ...components.graph.runner import Runner, StageTimer, TimedRunner
from ...components.graph.step import Step
from ...components.kernels.steps import StepKernels
from ...components.loading.weights import WeightReader
from ...components.runtime.memory import free_unused_memory
from ...components.runtime.rows import HostBatch, RowState, bucket_for, buckets
from ...components.runtime.streams import CudaStream
from ...components.sampling.adjusting import history_frames
from ...components.sampling.samplers import SamplingValues
from ..contract.model import Model
from ..contract.network import Network, SlotResources
from ..contract.patterns import Delayed
from ..contract.prompt import Prompt
from ..contract.sequence import Sequence, Update
from ..contract.setup import Setup
from .blocks import BlockManager
from .caches import allocate_cache
from .decode import DecodeStep, depth_positions
from .delays import DelayedEdges
from .latents import LatentState
from .prefill import Extent, Prefill
from .scheduler import Slot
from .slots import SlotState

FIRST_STAGE = 0  # in place of a number of branches
RING_CHUNKS, RING_FRAMES = 8, 32  # the codec may be so many of both behind the steps


class PromptPart(NamedTuple):
    """One branch's `ids`, of which a row of the cache needs those from `start` on."""

    prompt: Prompt
    row: int
    ids: np.ndarray
    start: int


class ModelRunner:
    """Make it and use it inside `stream.active()`. Capturing runs the steps, so every slot must be idle then.

    A model that needs the device for something else can `unload`. What is needed comes back with its next use.
    """

    def __init__(
        self, model: Model, setup: Setup, ops: StepKernels, stream: CudaStream, placement: Placement, output: Output
    ) -> None:
        self.ops = ops
        self.output = output
        self.stream = stream
        self.slots = setup.rows
        self.steps: dict[tuple[int, int], Runner] = {}  # by batch size and branches
        self.timer: StageTimer | None = None
        self._model = model
        self._setup = setup
        self._most_branches = model.max_branches
        self._network: Network | None = self._read_network(placement)
        self._prefill: Prefill | None = None
        self._graphs: list[Runner | TimedRunner] = []
        self._timed: dict[tuple[int, int], TimedRunner] = {}
        self._batches = {size: HostBatch(size, stream.device) for size in buckets(self.slots)}
        self._batch_slots, self._batch_size = b"", 1  # of the last step
        self._slot_branches = np.ones(self.slots, np.int64)
        self._cache_size: tuple[Cache, int] | None = None
        self.ring_frames = self.network.known_frames + RING_CHUNKS * output.chunk_frames + RING_FRAMES + output.window
        ring = (model.codebooks, self.ring_frames) if output.reads_device and not model.makes_latents else (0, 0)
        self.rows = RowState(self.slots, self.network.outputs, stream.device, *ring, history_frames(setup.sampler))
        self.latents = LatentState(self.rows, model.codebooks, self.ring_frames) if model.makes_latents else None
        self.ring = self.rows.ring if self.latents is None else self.latents.ring  # that the codec reads
        self.has_end_ids = any(head.eos for head in self.network.heads)
        edges = None
        if isinstance(model.pattern, Delayed):
            edges = DelayedEdges(self.rows, self.network.heads, model.pattern.blank)
        self.state = SlotState(self.network, self.rows, self._most_branches, setup.cache.capacity, self.latents, edges)
        self.resize(*model.first_cache(setup))
        self.capture_steps()
        self._warm_up()
        step = self.steps[1, 1].step
        self.bytes_read = step.bytes_read
        self.are_graphs = stream.handle is not None and setup.graph.cut(step) is not None

    @property
    def network(self) -> Network:
        if self._network is None:
            self._network = self._read_network(Placement(self.stream.device, self._setup.resident_gb))
        return self._network

    def start(self, slots: Mapping[int, Slot], blocks: BlockManager | None) -> Iterator[int]:
        """Give each slot its sequence, and prefill them all. Yields the tokens of each pass before it."""
        parts: list[PromptPart] = []
        most = self._most_branches
        self._clear({number: slot.prompt for number, slot in slots.items()})
        if blocks is not None:
            blocks.upload()
        for number, slot in slots.items():
            prompt, table, shared = slot.prompt, slot.table, slot.table.shared if slot.table else 0
            branches = list(enumerate(prompt.ids, number * most))
            if blocks is not None and table is not None and table.prefix in blocks.unwritten:
                # In passes of its own, so that its bits are the same whoever comes first.
                prefixes = [PromptPart(prompt, row, ids[:shared], 0) for row, ids in branches]
                yield from self._passes(self._write_cached(prefixes))
                blocks.unwritten.remove(table.prefix)
            parts += [PromptPart(prompt, row, ids[:-1], shared) for row, ids in branches]
            self._slot_branches[number] = FIRST_STAGE if slot.sequence.is_first_stage else len(branches)
            self.network.start(number, prompt)
        extents = self._write_cached(parts)
        if self._model.ring_positions is None:
            yield from self._passes(extents)
        self.state.start({number: slot.sequence for number, slot in slots.items()})

    def _write_cached(self, parts: Iterable[PromptPart]) -> list[Extent]:
        """Write the positions that the prompts have keys and values for, and return the rest to prefill.

        The rows that have the same keys and values share one upload.
        """
        extents = []
        writes: dict[tuple[bytes, int, int], tuple[np.ndarray, list[int]]] = {}  # by digest, start and end
        for prompt, row, ids, start in parts:
            end = start
            if prompt.cached is not None and start < prompt.cached.positions:
                known = prompt.cached.keys_values[:, :, :, start : len(ids)]
                end += known.shape[3]
                _, rows = writes.setdefault((prompt.cached.digest, start, end), (known, []))
                rows.append(row)
            extents.append(Extent(row, ids, end, prompt.vectors, prompt.latents))
        for (_, start, _), (known, rows) in writes.items():
            self.cache.write(rows, start, known)
        return extents

    def _clear(self, prompts: Mapping[int, Prompt]) -> None:
        """Ready the caches of these slots."""
        rows = [slot * self._most_branches + branch for slot in prompts for branch in range(self._branches)]
        lengths = [prompt.positions for prompt in prompts.values() for _ in range(self._branches)]
        for cache in (self.cache, self._eviction):
            if cache is not None:
                cache.clear(rows, lengths)

    def prefill(self, ids: np.ndarray, start: int) -> None:
        """Read `ids` into the cache's first row, which has those before `start` already."""
        list(self._passes([Extent(0, ids, start)]))

    def _passes(self, extents: Iterable[Extent]) -> Iterator[int]:
        if self._prefill is None:
            latent_width = 0 if self.latents is None else self.latents.width
            self._prefill = Prefill(
                self.network, self._resources(), self._rows, self._branches, self._setup.prefill_tokens, latent_width
            )
        return self._prefill.passes(extents)

    def _resources(self) -> SlotResources:
        capture = partial(_capture, self._graphs, self._setup, self.stream)
        return SlotResources(self.ops, self.rows, self.cache, capture, has_branches=self._most_branches > 1)

    def update(self, slot: int, update: Update) -> None:
        for name, values in (update.sampling or {}).items():
            self.state.heads[name].set({slot: values})
        if update.guidance is not None and self.state.guidance is not None:
            self.state.guidance.set({slot: update.guidance})
        if update.extra is not None:
            self.network.update(slot, update.extra)

    def decode(self, slots: np.ndarray) -> None:
        """Queue one step of these slots."""
        if slots.tobytes() != self._batch_slots:
            self._batch_slots = b""  # until the upload is queued
            self._batch_size = bucket_for(len(slots), list(self._batches))
            self._batches[self._batch_size].assign(slots)  # the step finds each start and count itself
            self._batch_slots = slots.tobytes()
        shape = self._batch_size, int(self._slot_branches[slots].max())
        self._timed.get(shape, self.steps[shape])()

    def time_with(self, timer: StageTimer | None) -> None:
        """Time each stage of the steps from now on or, with no `timer`, stop doing so.

        The timed graphs are kept until `release`. When torch frees any graph it also frees the cuBLAS workspace of that
        graph's stream, which the other graphs still address.
        """
        self.timer = timer
        self._timed = {}
        if timer is not None:
            for shape, step in self.steps.items():
                self._timed[shape] = TimedRunner(step.step, self._setup.graph, self.stream, timer)
                self._graphs.append(self._timed[shape])

    def resize(self, cache: Cache, branches: int) -> None:
        """Take another cache. Only a runner of one slot can have fewer branches than its model."""
        if (cache, branches) == self._cache_size:
            return
        network = self.network
        if self._cache_size is not None:
            self.unload(keep_cache=False)
        self._network, self._branches = network, branches
        self._rows = (self.slots - 1) * self._most_branches + branches
        self.cache = allocate_cache(self._model, self.slots, network.backbone.cache_shape, self._rows, cache)
        stack = next((head.depth for head in network.heads if head.depth), None)
        self._depth_cache = stack.new_cache(self._rows, depth_positions(network)) if stack else None  # for one step
        self._eviction = None
        if isinstance(cache, EvictingCache) and self._model.ring_positions is None:
            self._eviction = Eviction(cache, self.cache, self._rows, network.has_window)
        self._cache_size = cache, branches

    def unload(self, keep_cache: bool) -> None:
        """Drop the graphs, then the weights that they address."""
        self.stream.synchronize()
        self.release()
        self.stream.renew_pool()
        if not keep_cache and self._cache_size is not None:
            self._cache_size = None
            del self.cache, self._eviction
        free_unused_memory()

    def release(self) -> None:
        """The device must have finished with the graphs."""
        self._timed = {}
        while self._graphs:
            self._graphs.pop().release()
        self.steps = {}
        self._prefill = None
        self._network = None

    def _read_network(self, placement: Placement) -> Network:
        setup = self._setup
        model = self._model
        may_compact = self.ops.widens_weights and setup.resident_gb is None
        reader = WeightReader(model.source, setup.device, setup.dtype, model.int8, placement, may_compact=may_compact)
        network = model.load(reader)
        model.check_network(network)
        return network

    def capture_steps(self) -> None:
        """Does nothing unless they were released."""
        if self.steps:
            return
        network, steps = self.network, {}
        network.allocate(self._resources())
        if self._model.ring_positions is None:
            self._passes([])  # it captures the prefill's graphs
        for size, batch in reversed(self._batches.items()):  # largest first, so the others fit in its scratch memory
            for branches in range(self._branches, -1, -1):
                if heads := network.first_stage if branches == FIRST_STAGE else network.heads:
                    step = DecodeStep(network, self.ops, self.state, batch, max(branches, 1))
                    built = step.build(heads, self.cache, self._depth_cache, self._eviction)
                    steps[size, branches] = _capture(self._graphs, self._setup, self.stream, built)
        self.steps = steps
        self.time_with(self.timer)

    def _warm_up(self) -> None:
        """CUDA loads a kernel at its first launch, which no request should wait for."""
        prompt = Prompt([np.zeros((1, self.network.streams), np.int64)])
        self.state.start({0: Sequence(prompt, dict.fromkeys(self.state.heads, SamplingValues()))})
        self.rows.limit(0, 0)
        self.rows.pause(np.zeros(self.slots, bool))
        self.rows.stop([0])
        self._clear({0: prompt})
        if isinstance(self.cache, PagedKVCache):
            self.cache.assign([(0, 0, 0)])


def _capture(graphs: list[Runner | TimedRunner], setup: Setup, stream: CudaStream, step: Step) -> Runner:
    """Capture a step under the pipeline's policy, and add it to the `graphs` that are released together."""
    runner = Runner(step, setup.graph, stream)
    graphs.append(runner)
    return runner
