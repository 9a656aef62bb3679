"""The memory planner: how many rows a long text gets, and how many fit in a server's budget. It loads nothing."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import torch

from ...components.cache.kv_cache import BLOCK_POSITIONS, CacheShape, blocks_for
from ...components.errors import GenerationError, InputError
from ...components.runtime.device import GIGABYTE
from ...components.runtime.memory import free_unused_memory
from ..model import AudioModel, Setup

log = logging.getLogger(__name__)

MOST_ROWS = {"cuda": 256, "cpu": 4, "mps": 4}  # past these, a row more adds as much time as sound
ENDLESS_ROWS = 4  # such a stream never gives up its row
CARD_SHARE = 0.25  # of its memory, for the rows that a long text is given
STREAMED_SHARE = 0.8  # of the layers' bytes; depth stacks and the buffers stay
DEFAULT_GPU_GB = 8
CONTEXT_BYTES = 900e6  # what a process holds on a GPU outside torch's allocator: CUDA's context, kernels and graphs
WORKING_BYTES = 750e6  # on a GPU: tables made at load, workspaces, and the allocator's rounding
SERVED_STEPS = 160  # that a server's pool has for each row: its rows are seldom all in use, and half done on average
PROMPT_ALLOWANCE = 1.6  # a piece's positions over its frames' own, with its prompt and a slow voice
RETRY_SHARE = 0.08  # of the budget, left free after each load that does not fit


def fit_pieces(setup: Setup, pieces: int, frames: int) -> None:
    """Take a row for each piece of a text of that many `frames`, as far as the device suits, and a pool for them."""
    setup.rows = min(pieces, MOST_ROWS[setup.device.type])
    if setup.rows == 1 or setup.device.type != "cuda":
        return
    room = CARD_SHARE * torch.cuda.get_device_properties(setup.device).total_memory
    whole, positions = _cache_bytes(setup)
    piece = whole * min(PROMPT_ALLOWANCE * frames * setup.model.pattern.passes / pieces / positions, 1)
    rows = max(min(setup.rows, int(room // (piece + _state_bytes(setup)))), 1)
    setup.rows = math.ceil(pieces / math.ceil(pieces / rows))  # so that the last round is as full as the first
    if setup.cache.pool_gb is None:
        setup.cache = replace(setup.cache, pool_gb=max(setup.rows * piece, 2 * whole) / GIGABYTE)


def _cache_bytes(setup: Setup) -> tuple[int, int]:
    """Of a sequence at its longest, and that one's positions."""
    assert isinstance(setup.model, AudioModel)
    shape = CacheShape(*setup.model.cache_sizes, torch.device("meta"), setup.dtype)
    cache = setup.unpaged_cache(shape, 1, setup.cache)
    positions = blocks_for(cache.capacity) * BLOCK_POSITIONS
    return setup.model.max_branches * positions * cache.bytes_per_position, positions


def _state_bytes(setup: Setup) -> int:
    """About, for a row, beside its cache."""
    return setup.codec.state_values * _codec_itemsize(setup) if setup.device.type == "cuda" else 0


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


def _codec_rows(setup: Setup, rows: int) -> int:
    """A server's rows come at all times, so only some have a whole chunk in any turn."""
    return min(math.ceil(rows / setup.codec.option.chunk_frames), setup.codec.pass_rows)


def _scratch_bytes(setup: Setup, rows: int) -> int:
    values = _codec_rows(setup, rows) * setup.codec.option.chunk_frames * setup.codec.scratch_values
    return values * _codec_itemsize(setup) if setup.device.type == "cuda" else 0


def _codec_itemsize(setup: Setup) -> int:
    return setup.codec.reader(setup.device, setup.dtype).dtype.itemsize


class Budget:
    """Making it sets `setup.rows`, unless `rows` does, or refuses."""

    def __init__(self, setup: Setup, rows: int | None, memory_gb: float | None) -> None:
        self._setup = setup
        self._rows = rows
        self._pool_gb = setup.cache.pool_gb
        self._on_gpu = setup.device.type == "cuda"
        self.gigabytes = memory_gb or (DEFAULT_GPU_GB if self._on_gpu else None)
        if self._on_gpu and self.gigabytes:
            self._card_bytes = torch.cuda.get_device_properties(setup.device).total_memory
            card = self._card_bytes / GIGABYTE
            if memory_gb and memory_gb > card:
                raise InputError(f"serve.memory_gb is {memory_gb:g}, and the card has {card:.1f} GB. Lower it.")
            self.gigabytes = min(self.gigabytes, card)
        setup.rows = rows or (ENDLESS_ROWS if setup.model.is_endless else MOST_ROWS[setup.device.type])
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
        """The pool gets what the rows leave."""
        setup, rows = self._setup, self._rows or 1
        whole, positions = _cache_bytes(setup)
        share = whole * min(SERVED_STEPS * setup.model.pattern.passes / positions, 1) if setup.can_page else whole
        fixed = margin + weight_bytes(setup) + (CONTEXT_BYTES + WORKING_BYTES) * self._on_gpu

        def beside_pool(count: int) -> float:
            return fixed + _scratch_bytes(setup, count) + count * _state_bytes(setup)

        def needed(count: int) -> float:
            own = self._pool_gb * GIGABYTE if self._pool_gb and setup.can_page else count * share
            return beside_pool(count) + max(own, whole)

        fitting = max((count for count in range(1, setup.rows + 1) if needed(count) <= gigabytes * GIGABYTE), default=0)
        if fitting < rows:
            fewer = f", set batch.rows={fitting}" if fitting else ""
            raise InputError(
                f"Serving with batch.rows={rows} needs about {needed(rows) / GIGABYTE:.3g} GB, and "
                f"serve.memory_gb is {gigabytes:.3g}. Raise that{fewer}, lower cache.capacity, "
                "or use model.quantize=int8 or a smaller model."
            )
        setup.rows, setup.codec_rows = fitting, _codec_rows(setup, fitting)
        setup.cache = replace(setup.cache, pool_gb=self._pool_gb or gigabytes - beside_pool(fitting) / GIGABYTE)
