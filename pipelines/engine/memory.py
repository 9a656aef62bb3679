"""The memory planner: how many rows an engine gets, and how large a pool of cache. It loads and changes nothing."""

import math
from dataclasses import replace

import torch

from ...components.cache.kv_cache import BLOCK_POSITIONS, CacheShape, blocks_for
from ...components.errors import InputError
from ...components.runtime.device import GIGABYTE
from ..contract.model import AudioModel, Model
from ..contract.setup import Setup
from .caches import unpaged_cache
from .demand import MOST_ROWS, Demand, FixedRows, MemoryPlan, ServerBudget, Workload

ENDLESS_ROWS = 4  # such a stream never gives up its row
CARD_SHARE = 0.25  # of the card's memory, for the rows that a long text or a job is given
STREAMED_SHARE = 0.8  # of the layers' bytes; depth stacks and the buffers stay
DEFAULT_GPU_GB = 8
CONTEXT_BYTES = 900e6  # what a process holds on a GPU outside torch's allocator: CUDA's context, kernels and graphs
WORKING_BYTES = 750e6  # on a GPU: tables made at load, workspaces, and the allocator's rounding
SERVED_SECONDS = 12.8  # that a server's pool has for each row: its rows are seldom all in use, and half done on average
PROMPT_ALLOWANCE = 1.6  # a piece's positions over its frames' own, with its prompt and a slow voice
SPARE_FRAMES = 48  # of a job's pool for each row: blocks that are part full, and those that the scheduler keeps free


def plan_memory(model: Model, setup: Setup, demand: Demand, margin: float = 0.0) -> MemoryPlan:
    """Return the sizes for this work. A server's plan leaves `margin` more bytes free, or refuses what can't fit."""
    if isinstance(demand, ServerBudget):
        return _plan_for_server(Footprint(model, setup), demand, margin)
    if isinstance(demand, Workload):
        return _plan_for_job(model, setup, demand)
    if isinstance(demand, FixedRows):
        return MemoryPlan(demand.rows, setup.cache)
    outline = demand.outline
    plan = MemoryPlan(setup.rows, outline.cache or setup.cache)
    if not demand.chooses_rows:
        return plan
    if outline.pieces == 1:
        return replace(plan, rows=1, prefill_tokens=outline.prefill_tokens)
    frames = demand.max_frames or outline.expected_frames
    return _rows_for_pieces(Footprint(model, setup), outline.pieces, frames / outline.pieces)


def least_server_bytes(model: Model, setup: Setup, rows: int) -> float:
    """Return the memory in which a server's plan has so many rows."""
    return _served_bytes(Footprint(model, setup), rows)


def hold_process_to(gigabytes: float | None, device: torch.device) -> None:
    """Have torch refuse any allocation on a GPU that would take the process past a budget. None lifts that."""
    if device.type == "cuda":
        share = 1.0 if gigabytes is None else (gigabytes * GIGABYTE - CONTEXT_BYTES) / _card_bytes(device)
        torch.cuda.set_per_process_memory_fraction(share, device)


class Footprint:
    """Estimates of the bytes that a model's parts take on its device."""

    def __init__(self, model: Model, setup: Setup) -> None:
        assert isinstance(model, AudioModel)
        self.model = model
        self.setup = setup
        self.is_on_gpu = setup.device.type == "cuda"
        self._codec_itemsize = setup.codec.reader(setup.device, setup.dtype).dtype.itemsize
        shape = CacheShape(*model.cache_sizes, torch.device("meta"), setup.dtype)
        layout = unpaged_cache(model, shape, 1, setup.cache)
        self._positions = blocks_for(layout.capacity) * BLOCK_POSITIONS
        self.longest_sequence = model.max_branches * self._positions * layout.bytes_per_position
        self.row_state = setup.codec.state_values * self._codec_itemsize if self.is_on_gpu else 0  # beside its cache

    def sequence_of(self, steps: float) -> float:
        """Return the bytes of cache that a sequence of so many steps takes."""
        return self.longest_sequence * min(steps * self.model.pattern.passes / self._positions, 1)

    def codec_scratch(self, codec_rows: int) -> int:
        codec = self.setup.codec
        values = codec_rows * codec.option.chunk_frames * codec.scratch_values
        return values * self._codec_itemsize if self.is_on_gpu else 0

    def weights(self) -> int:
        """Return the bytes of the weights that stay on the device, the codec's included."""
        codec_shapes = self.setup.codec.source.shapes
        shapes = {name: shape for name, shape in self.model.source.shapes.items() if name not in codec_shapes}
        itemsize = self.setup.dtype.itemsize
        layer_values = sum(math.prod(shape) for name, shape in shapes.items() if len(shape) > 1 and "layers" in name)
        layer_bytes = layer_values * (1 if self.model.int8 else itemsize)
        other_bytes = itemsize * (sum(map(math.prod, shapes.values())) - layer_values)
        total = layer_bytes + other_bytes + self._codec_itemsize * sum(map(math.prod, codec_shapes.values()))
        if self.setup.resident_gb is None:
            return total
        return min(total, max(int(self.setup.resident_gb * GIGABYTE), total - int(STREAMED_SHARE * layer_bytes)))


def _plan_for_job(model: Model, setup: Setup, workload: Workload) -> MemoryPlan:
    plan = MemoryPlan(setup.rows, setup.cache)
    if workload.chooses_rows:
        plan = replace(plan, rows=min(workload.requests, MOST_ROWS[setup.device.type]))
    if workload.chooses_rows and setup.opened_codec is not None:
        running = workload.squared_frames / workload.frames  # a row holds a long request for longer than a short one
        plan = _rows_for_pieces(Footprint(model, setup), plan.rows, running + workload.context_frames + SPARE_FRAMES)
    if setup.dtype == torch.float32:  # a codec's last bits depend on its batch, and a resumed job has other batches
        plan = replace(plan, codec_rows=1)
    return plan


def _rows_for_pieces(footprint: Footprint, pieces: int, frames_each: float) -> MemoryPlan:
    """Give each piece a row, as far as the device suits, and make a pool for those rows."""
    setup = footprint.setup
    rows = min(pieces, MOST_ROWS[setup.device.type])
    if rows == 1 or not footprint.is_on_gpu:
        return MemoryPlan(rows, setup.cache)
    piece_bytes = footprint.sequence_of(PROMPT_ALLOWANCE * frames_each)
    fitting = int(CARD_SHARE * _card_bytes(setup.device) // (piece_bytes + footprint.row_state))
    rounds = math.ceil(pieces / max(min(rows, fitting), 1))
    rows = math.ceil(pieces / rounds)  # so that the last round is as full as the first
    pool_gb = setup.cache.pool_gb or max(rows * piece_bytes, 2 * footprint.longest_sequence) / GIGABYTE
    return MemoryPlan(rows, replace(setup.cache, pool_gb=pool_gb))


def _plan_for_server(footprint: Footprint, budget: ServerBudget, margin: float) -> MemoryPlan:
    """Take as many rows as fit in the budget. The pool gets what they leave."""
    setup = footprint.setup
    most_rows = budget.rows or (ENDLESS_ROWS if footprint.model.is_endless else MOST_ROWS[setup.device.type])
    gigabytes = _gigabytes_of(budget, setup.device)
    if gigabytes is None:
        return MemoryPlan(most_rows, setup.cache)

    def needed(rows: int) -> float:
        return margin + _served_bytes(footprint, rows)

    fitting = max((rows for rows in range(1, most_rows + 1) if needed(rows) <= gigabytes * GIGABYTE), default=0)
    fewest = budget.rows or 1
    if fitting < fewest:
        fewer = f", set batch.rows={fitting}" if fitting else ""
        raise InputError(
            f"Serving with batch.rows={fewest} needs about {needed(fewest) / GIGABYTE:.3g} GB, and "
            f"serve.memory_gb is {gigabytes:.3g}. Raise that{fewer}, lower cache.capacity, "
            "or use model.quantize=int8 or a smaller model."
        )
    left_gb = gigabytes - (margin + _beside_pool(footprint, fitting)) / GIGABYTE
    cache = replace(setup.cache, pool_gb=setup.cache.pool_gb or left_gb)
    return MemoryPlan(fitting, cache, _served_codec_rows(setup, fitting), gigabytes=gigabytes)


def _served_bytes(footprint: Footprint, rows: int) -> float:
    is_paged = footprint.model.ring_positions is None
    own_pool_gb = footprint.setup.cache.pool_gb
    served_steps = SERVED_SECONDS * footprint.setup.codec.frames_per_second
    row_cache = footprint.sequence_of(served_steps) if is_paged else footprint.longest_sequence
    pool = own_pool_gb * GIGABYTE if own_pool_gb and is_paged else rows * row_cache
    return _beside_pool(footprint, rows) + max(pool, footprint.longest_sequence)


def _beside_pool(footprint: Footprint, rows: int) -> float:
    fixed = footprint.weights() + (CONTEXT_BYTES + WORKING_BYTES if footprint.is_on_gpu else 0)
    return fixed + footprint.codec_scratch(_served_codec_rows(footprint.setup, rows)) + rows * footprint.row_state


def _gigabytes_of(budget: ServerBudget, device: torch.device) -> float | None:
    if device.type != "cuda":
        return budget.memory_gb
    card = _card_bytes(device) / GIGABYTE
    if budget.memory_gb is not None and budget.memory_gb > card:
        raise InputError(f"serve.memory_gb is {budget.memory_gb:g}, and the card has {card:.1f} GB. Lower it.")
    return budget.memory_gb or min(DEFAULT_GPU_GB, card)


def _served_codec_rows(setup: Setup, rows: int) -> int:
    """A server's rows come at all times, so only some have a whole chunk in any turn."""
    return min(math.ceil(rows / setup.codec.option.chunk_frames), setup.codec.pass_rows)


def _card_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory
