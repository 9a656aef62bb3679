"""How many rows fit in the server's memory, and holding it to that."""

import logging

import torch

from ...components.errors import GenerationError, InputError
from ...components.runtime.device import GIGABYTE
from ...components.runtime.memory import free_unused_memory
from ..sound import SoundPipeline

log = logging.getLogger(__name__)

DEFAULT_GPU_GB = 8
CONTEXT_BYTES = 850e6  # what a process holds on a GPU outside torch's allocator: CUDA's context, kernels and graphs
WORKING_BYTES = 400e6  # on a GPU: tables made at load, workspaces, and the allocator's rounding
USUAL_POSITIONS = 768  # that a pool has for each row: the budget of a long sentence or two
RETRY_SHARE = 0.08  # of the budget, left free after each load that does not fit
MOST_ROWS = {"cuda": 64, "cpu": 4}
ENDLESS_ROWS = 4  # each has three branches and a codec in float32


class Budget:
    """Making it sets the pipeline's rows, unless `rows` does, or refuses. It is an estimate, and loads nothing."""

    def __init__(self, pipeline: SoundPipeline, rows: int | None, memory_gb: float | None) -> None:
        self._device, on_gpu = pipeline.device, pipeline.device.type == "cuda"
        self.gigabytes = memory_gb or (DEFAULT_GPU_GB if on_gpu else None)
        if on_gpu and self.gigabytes:
            self._card_bytes = torch.cuda.get_device_properties(self._device).total_memory
            if memory_gb and memory_gb * GIGABYTE > self._card_bytes:
                card = self._card_bytes / GIGABYTE
                raise InputError(f"serve.memory_gb is {memory_gb:g}, and the card has {card:.1f} GB. Lower it.")
            self.gigabytes = min(self.gigabytes, self._card_bytes / GIGABYTE)
        self._pipeline, self._rows = pipeline, rows
        pipeline._rows = rows or (ENDLESS_ROWS if pipeline.command_frames else MOST_ROWS[self._device.type])
        if self.gigabytes is not None:
            _fit(pipeline, rows, self.gigabytes, margin=0.0)

    def load(self) -> None:
        """Load the pipeline within the budget. If the estimate was too low, as for torch's kernels, it takes less."""
        self._enforce()
        margin = 0.0  # bytes
        while True:
            try:
                self._pipeline.load()
                return
            except GenerationError:  # at load, that is a lack of memory
                if self.gigabytes is None:
                    raise
            free_unused_memory()
            margin += RETRY_SHARE * self.gigabytes * GIGABYTE
            _fit(self._pipeline, self._rows, self.gigabytes, margin)
            log.warning("That did not fit in %.3g GB. Trying again with %d rows.", self.gigabytes, self._pipeline._rows)

    def _enforce(self) -> None:
        """From here on, torch refuses an allocation on the GPU that would pass the budget."""
        if self._device.type == "cuda" and self.gigabytes is not None:
            share = (self.gigabytes * GIGABYTE - CONTEXT_BYTES) / self._card_bytes
            torch.cuda.set_per_process_memory_fraction(share, self._device)

    def lift(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0, self._device)


def _fit(pipeline: SoundPipeline, rows: int | None, gigabytes: float, margin: float) -> None:
    """Where there is no room for each row's whole cache, the rows share a pool of positions, if the pipeline can."""
    weights, scratch = pipeline._memory_needed()
    cache, capacity = pipeline._cache_bytes_per_row(), pipeline._cache.limit
    share = cache * min(USUAL_POSITIONS / capacity, 1) if pipeline._can_pool and capacity else cache
    fixed = margin + weights + (CONTEXT_BYTES + WORKING_BYTES) * (pipeline.device.type == "cuda")

    def needed(count: int) -> float:
        return fixed + count * scratch + max(count * share, cache)

    fitting = max((count for count in range(1, pipeline._rows + 1) if needed(count) <= gigabytes * GIGABYTE), default=0)
    if fitting < (rows or 1):
        fewer = f", set batch.rows={fitting}" if fitting else ""
        raise InputError(
            f"Serving with batch.rows={rows or 1} needs about {needed(rows or 1) / GIGABYTE:.3g} GB, and "
            f"serve.memory_gb is {gigabytes:.3g}. Raise that{fewer}, lower cache.capacity, "
            "or use model.quantize=int8 or a smaller model."
        )
    pipeline._rows, room = fitting, gigabytes * GIGABYTE - fixed - fitting * scratch
    pipeline._pool_positions = int(room / cache * capacity) if capacity and room < fitting * cache else None
