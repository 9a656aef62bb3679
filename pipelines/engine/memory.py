"""The memory planner: how many rows a long text gets, and how many fit in a server's budget. It loads nothing."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import torch

from ...components.cache.kv_cache import CacheShape, blocks_for
from ...components.errors import GenerationError, InputError
from ...components.runtime.device import GIGABYTE
from ...components.runtime.memory import free_unused_memory
from ..model import AudioModel, Setup

log = logging.getLogger(__name__)

MOST_FITTED_ROWS = {"cuda": 16, "cpu": 4}
MOST_SERVED_ROWS = {"cuda": 64, "cpu": 4}
ENDLESS_ROWS = 4  # such a stream never gives up its row
CACHE_SHARE = 0.25  # of a card's memory, for the rows that a long text is given
STREAMED_SHARE = 0.8  # of the layers' bytes; depth stacks and the buffers stay
DEFAULT_GPU_GB = 8
CONTEXT_BYTES = 850e6  # what a process holds on a GPU outside torch's allocator: CUDA's context, kernels and graphs
WORKING_BYTES = 400e6  # on a GPU: tables made at load, workspaces, and the allocator's rounding
USUAL_POSITIONS = 768  # that a pool has for each row: the budget of a long sentence or two
RETRY_SHARE = 0.08  # of the budget, left free after each load that does not fit


def rows_for(pieces: int, setup: Setup) -> int:
    """One for each piece of a text, as far as the device suits."""
    rows = min(pieces, MOST_FITTED_ROWS[setup.device.type])
    if rows > 1 and setup.device.type == "cuda":
        room = CACHE_SHARE * torch.cuda.get_device_properties(setup.device).total_memory
        rows = max(min(rows, int(room // cache_bytes_per_row(setup))), 1)
    return rows


def cache_bytes_per_row(setup: Setup) -> int:
    assert isinstance(setup.model, AudioModel)
    shape = CacheShape(*setup.model.cache_sizes, torch.device("meta"), setup.dtype)
    return replace(setup, pool_blocks=None).allocate_cache(shape, setup.model.max_branches, setup.cache).storage.nbytes


def weight_bytes(setup: Setup) -> int:
    """About, on the device."""
    model, codec, size = setup.model, setup.codec, setup.dtype.itemsize
    shapes = {name: shape for name, shape in model.source.shapes.items() if name not in codec.source.shapes}
    layers = sum(math.prod(shape) for name, shape in shapes.items() if len(shape) > 1 and "layers" in name)
    layer_bytes = layers * (1 if model.int8 else size)
    others = size * (sum(map(math.prod, shapes.values())) - layers)
    weights = layer_bytes + others + _codec_itemsize(setup) * sum(map(math.prod, codec.source.shapes.values()))
    if setup.resident_gb is None:
        return weights
    return min(weights, max(int(setup.resident_gb * GIGABYTE), weights - int(STREAMED_SHARE * layer_bytes)))


def scratch_bytes_per_row(setup: Setup) -> int:
    values = setup.codec.option.chunk_frames * setup.codec.scratch_values
    return values * _codec_itemsize(setup) if setup.device.type == "cuda" else 0


def _codec_itemsize(setup: Setup) -> int:
    return setup.codec.reader(setup.device, setup.dtype).dtype.itemsize


class Budget:
    """Making it sets `setup.rows`, unless `rows` does, or refuses."""

    def __init__(self, setup: Setup, rows: int | None, memory_gb: float | None) -> None:
        self._setup = setup
        self._rows = rows
        self._on_gpu = setup.device.type == "cuda"
        self.gigabytes = memory_gb or (DEFAULT_GPU_GB if self._on_gpu else None)
        if self._on_gpu and self.gigabytes:
            self._card_bytes = torch.cuda.get_device_properties(setup.device).total_memory
            card = self._card_bytes / GIGABYTE
            if memory_gb and memory_gb > card:
                raise InputError(f"serve.memory_gb is {memory_gb:g}, and the card has {card:.1f} GB. Lower it.")
            self.gigabytes = min(self.gigabytes, card)
        setup.rows = rows or (ENDLESS_ROWS if setup.model.is_endless else MOST_SERVED_ROWS[setup.device.type])
        if self.gigabytes is not None:
            self._fit(self.gigabytes, margin=0.0)

    def load(self, load: Callable[[], object]) -> None:
        """Call `load` within the budget. If the estimate was too low, as for torch's kernels, it takes fewer rows."""
        if self._on_gpu and self.gigabytes is not None:  # from here on, torch refuses an allocation that would pass it
            share = (self.gigabytes * GIGABYTE - CONTEXT_BYTES) / self._card_bytes
            torch.cuda.set_per_process_memory_fraction(share, self._setup.device)
        margin = 0.0  # bytes
        while True:
            try:
                load()
                return
            except GenerationError:  # at load, that is a lack of memory
                if self.gigabytes is None:
                    raise
            free_unused_memory()
            margin += RETRY_SHARE * self.gigabytes * GIGABYTE
            self._fit(self.gigabytes, margin)
            log.warning("That did not fit in %.3g GB. Trying again with %d rows.", self.gigabytes, self._setup.rows)

    def lift(self) -> None:
        if self._on_gpu:
            torch.cuda.set_per_process_memory_fraction(1.0, self._setup.device)

    def _fit(self, gigabytes: float, margin: float) -> None:
        """Where there is no room for each row's whole cache, the rows share a paged one, if the model has budgets."""
        setup, rows = self._setup, self._rows or 1
        scratch, cache, capacity = scratch_bytes_per_row(setup), cache_bytes_per_row(setup), setup.cache.limit
        share = cache * min(USUAL_POSITIONS / capacity, 1) if setup.model.has_budgets and capacity else cache
        fixed = margin + weight_bytes(setup) + (CONTEXT_BYTES + WORKING_BYTES) * self._on_gpu

        def needed(count: int) -> float:
            return fixed + count * scratch + max(count * share, cache)

        fitting = max((count for count in range(1, setup.rows + 1) if needed(count) <= gigabytes * GIGABYTE), default=0)
        if fitting < rows:
            fewer = f", set batch.rows={fitting}" if fitting else ""
            raise InputError(
                f"Serving with batch.rows={rows} needs about {needed(rows) / GIGABYTE:.3g} GB, and "
                f"serve.memory_gb is {gigabytes:.3g}. Raise that{fewer}, lower cache.capacity, "
                "or use model.quantize=int8 or a smaller model."
            )
        room = gigabytes * GIGABYTE - fixed - fitting * scratch
        setup.rows = fitting
        setup.pool_blocks = blocks_for(int(room / cache * capacity)) if capacity and room < fitting * cache else None
