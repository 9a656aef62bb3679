"""The model runner: prefill and decode for any `Network`, captured in every shape that a batch can have."""

from collections import abc
from collections.abc import Iterable, Mapping

import numpy as np

from ...components.cache.kv_cache import Cache, PagedKVCache
from ...components.graph.placement import Placement
from ...components.graph.runner import Runner, StageTimer, TimedRunner
from ...components.graph.step import Step
from ...components.kernels.base import Kernels
from ...components.loading.weights import WeightReader
from ...components.runtime.memory import free_unused_memory
from ...components.runtime.rows import HostBatch, bucket_for, buckets
from ...components.runtime.streams import CudaStream
from ...components.sampling.samplers import SamplingValues
from ..model import Setup
from ..network import Network
from .decode import DecodeStep, depth_positions
from .prefill import Extent, Prefill
from .sequence import Prompt, Sequence, Update
from .slots import SlotState

FIRST_STAGE = 0  # in place of a number of branches


class ModelRunner:
    """Make it and use it inside `stream.active()`. Capturing runs the steps, so every slot must be idle then.

    A model that needs the device for something else can `unload`. What is needed comes back with its next use.
    """

    def __init__(self, setup: Setup, ops: Kernels, stream: CudaStream, placement: Placement) -> None:
        self.ops = ops
        self.stream = stream
        self.slots = setup.rows
        self.steps: dict[tuple[int, int], Runner] = {}  # by batch size and branches
        self.timer: StageTimer | None = None
        self._setup = setup
        self._most_branches = setup.model.max_branches
        self._network: Network | None = self._read_network(placement)
        self._prefill: Prefill | None = None
        self._graphs: list[Runner] = []
        self._timed: dict[tuple[int, int], TimedRunner] = {}
        self._batches = {size: HostBatch(size, stream.device) for size in buckets(1, self.slots)}
        self._batch_slots: list[int] = []
        self._cache_size: tuple[Cache, int] | None = None
        self.state = SlotState(self.network, self.slots, self._most_branches, setup.cache.capacity, stream.device)
        self.rows = self.state.rows
        self.resize(*setup.model.first_cache(setup))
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

    def cache_rows(self, slot: int) -> slice:
        return slice(self._most_branches * slot, self._most_branches * (slot + 1))

    def capture(self, step: Step) -> Runner:
        """Under the pipeline's policy. It is released with the runner's own graphs."""
        self._graphs.append(Runner(step, self._setup.graph, self.stream))
        return self._graphs[-1]

    def start(self, sequences: Mapping[int, Sequence], blocks: Mapping[int, abc.Sequence[list[int]]]) -> None:
        """Give each slot its sequence, and prefill them all. A paged cache takes the `blocks` of each branch."""
        extents = []
        for slot, sequence in sequences.items():
            prompt, rows = sequence.prompt, self.cache_rows(slot)
            self.cache.clear(rows, prompt.positions)
            if self._depth_cache is not None:
                self._depth_cache.clear(rows)
            if isinstance(self.cache, PagedKVCache):
                for row, own in enumerate(blocks[slot], rows.start):
                    self.cache.assign(row, own)
            extents += [Extent(row, ids[:-1], 0, prompt.vectors) for row, ids in enumerate(prompt.ids, rows.start)]
            self.network.start(slot, prompt)
        if self._setup.model.ring_positions is None:
            self.prefill(extents)
        self.state.start(sequences)

    def prefill(self, extents: Iterable[Extent]) -> None:
        if self._prefill is None:
            self._prefill = Prefill(self, self._rows, self._branches)
        self._prefill(extents)

    def update(self, slot: int, update: Update) -> None:
        for name, values in (update.sampling or {}).items():
            self.state.heads[name].set({slot: values})
        if update.guidance is not None and self.state.guidance is not None:
            self.state.guidance.set({slot: update.guidance})
        if update.extra is not None:
            self.network.update(slot, update.extra)

    def decode(self, sequences: Mapping[int, Sequence]) -> None:
        """Queue one step of these slots."""
        size = bucket_for(len(sequences), list(self._batches))
        if list(sequences) != self._batch_slots:
            self._batch_slots = []  # until the upload is queued
            self._batches[size].assign(dict.fromkeys(sequences, (0, 0)))  # the step finds each start and count itself
            self._batch_slots = list(sequences)
        shape = size, max(FIRST_STAGE if s.is_first_stage else len(s.prompt.ids) for s in sequences.values())
        self._timed.get(shape, self.steps[shape])()

    def time_with(self, timer: StageTimer | None) -> None:
        for runner in self._timed.values():
            runner.release()
        self.timer, self._timed = timer, {}
        if timer is not None:
            for shape, step in self.steps.items():
                self._timed[shape] = TimedRunner(step.step, self._setup.graph, self.stream, timer)

    def resize(self, cache: Cache, branches: int) -> None:
        """Take another cache. Only a runner of one slot can have fewer branches than its model."""
        if (cache, branches) == self._cache_size:
            return
        network = self.network
        if self._cache_size is not None:
            self.unload(keep_cache=False)
        self._network, self._branches = network, branches
        self._rows = (self.slots - 1) * self._most_branches + branches
        self.cache = self._setup.allocate_cache(network.backbone.cache_shape, self._rows, cache)
        stack = next((head.depth for head in network.heads if head.depth), None)
        self._depth_cache = stack.new_cache(self._rows, depth_positions(network)) if stack else None  # for one step
        self._cache_size = cache, branches

    def unload(self, keep_cache: bool) -> None:
        """Drop the graphs, then the weights that they address."""
        self.stream.synchronize()
        self.release()
        self.stream.renew_pool()
        if not keep_cache and self._cache_size is not None:
            self._cache_size = None
            del self.cache
        free_unused_memory()

    def release(self) -> None:
        """The device must have finished with the graphs."""
        timer = self.timer
        self.time_with(None)
        while self._graphs:
            self._graphs.pop().release()
        self.timer, self.steps, self._prefill, self._network = timer, {}, None, None

    def _read_network(self, placement: Placement) -> Network:
        setup, model = self._setup, self._setup.model
        return model.load(WeightReader(model.source, setup.device, setup.dtype, model.int8, placement))

    def capture_steps(self) -> None:
        """Does nothing unless they were released."""
        if self.steps:
            return
        network, steps = self.network, {}
        network.allocate(self)
        if self._setup.model.ring_positions is None:
            self.prefill([])
        for size, batch in reversed(self._batches.items()):  # largest first, so the others fit in its scratch memory
            for branches in range(self._branches, -1, -1):
                if heads := network.first_stage if branches == FIRST_STAGE else network.heads:
                    step = DecodeStep(network, self.ops, self.state, batch, max(branches, 1))
                    steps[size, branches] = self.capture(step.build(heads, self.cache, self._depth_cache))
        self.steps = steps
        self.time_with(self.timer)

    def _warm_up(self) -> None:
        """CUDA loads a kernel at its first launch, which no request should wait for."""
        prompt = Prompt([np.zeros((1, self.network.outputs + self.network.feed_streams), np.int64)])
        self.state.start({0: Sequence(prompt, dict.fromkeys(self.state.heads, SamplingValues()))})
        self.rows.stop(0)
