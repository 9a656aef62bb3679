"""Per-row state on the device, and the table through which a batch finds it.

A request keeps its state in one *slot* for as long as it runs. A *batch* is a list of slots, so a change of batch
size moves no state.
"""

import enum
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from .streams import upload

MAX_ROWS = 256


class Halt(enum.IntFlag):
    """Why a slot makes no frame. It runs while none of these is set."""

    LIMIT = 1  # it has max_frames frames, or no request at all
    END = 2
    FAULT = 4  # its logits were broken
    PAUSED = 8


class RowState:
    """What the generation loop and the sampler know of each slot. Fields are int64 `[slots]`."""

    def __init__(self, slots: int, codebooks: int, device: torch.device) -> None:
        self.slots = slots
        # One tensor, so that the host reads a frame's outcome with one copy.
        self.report = torch.zeros(2 + codebooks, slots, dtype=torch.int64, device=device)
        self.halt, self.frames = self.report[:2]
        self.codes = self.report[2:]  # [codebooks, slots]: the newest step's draws, and what else it reports
        self.position, self.min_frames, self.max_frames, self.noise_key = torch.zeros(
            4, slots, dtype=torch.int64, device=device
        )
        self.halt.fill_(Halt.LIMIT)

    def start(self, slot: int, *, position: int, min_frames: int, max_frames: int, noise_key: int) -> None:
        # `fill_` is queued like a kernel, where assigning a number would wait for the device.
        self.report[:2, slot].fill_(0)
        self.position[slot].fill_(position)
        self.min_frames[slot].fill_(min_frames)
        self.limit(slot, max_frames)
        self.noise_key[slot].fill_(noise_key)

    def limit(self, slot: int, max_frames: int) -> None:
        """It must be above the frames that the slot has."""
        self.max_frames[slot].fill_(max_frames)

    def stop(self, slot: int) -> None:
        self.halt[slot].fill_(int(Halt.LIMIT))

    def pause(self, slot: int, paused: bool) -> None:
        if paused:
            self.halt[slot].bitwise_or_(int(Halt.PAUSED))
        else:
            self.halt[slot].bitwise_and_(~int(Halt.PAUSED))

    def locate(self, batch: "Batch") -> None:
        """Inside a step: give each running row of the batch one token, at its position."""
        torch.index_select(self.position, 0, batch.slots, out=batch.start)
        torch.eq(self.halt[batch.slots], 0, out=batch.count)

    def advance(self) -> None:
        """Inside a step: count the frame just drawn, in the slots that still run."""
        running = self.halt == 0
        self.frames += running
        self.position += running
        self.halt |= self.frames >= self.max_frames  # true is Halt.LIMIT


class Batch:
    """The tokens of one pass: row `i` of the batch adds `count[i]` tokens to slot `slots[i]`, from position `start[i]`.

    Slots are distinct. Tokens past a row's count are padding and change no state. RoPE counts from `rope_start`, if a
    model's differs from the place in the cache.
    """

    def __init__(
        self, slots: torch.Tensor, start: torch.Tensor, count: torch.Tensor, rope_start: torch.Tensor | None = None
    ) -> None:
        self.slots, self.start, self.count, self.rope_start = slots, start, count, rope_start

    def at(self, position: int, tokens: int = 1) -> "Batch":
        """The same slots at a fixed place, for a depth stack's cache. That is scratch, so no row is padding there."""
        return Batch(self.slots, torch.full_like(self.slots, position), torch.full_like(self.slots, tokens))


class HostBatch(Batch):
    """A batch that the host fills in between replays. It begins as all padding."""

    def __init__(self, rows: int, device: torch.device) -> None:
        self._table = torch.zeros(3, rows, dtype=torch.int64, device=device)
        super().__init__(*self._table)
        self.assign({})

    def assign(self, ranges: Mapping[int, tuple[int, int]]) -> None:
        """Give the first rows these `slot: (start, count)`, and pad the batch with other slots."""
        rows = len(self.slots)
        table = [(slot, start, count) for slot, (start, count) in ranges.items()]
        table += [(slot, 0, 0) for slot in range(rows) if slot not in ranges]
        upload(self._table, np.array(table[:rows], dtype=np.int64).T.copy())


def buckets(smallest: int, largest: int) -> list[int]:
    """The sizes to capture for: doubling from `smallest`, and ending with `largest`."""
    sizes = []
    while smallest < largest:
        sizes.append(smallest)
        smallest *= 2
    return [*sizes, largest]


def bucket_for(needed: int, sizes: Sequence[int]) -> int:
    """The smallest size that holds `needed`, or else the largest."""
    return min((size for size in sizes if size >= needed), default=max(sizes))
