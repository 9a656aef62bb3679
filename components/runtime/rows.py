"""Per-row state on the device, and the table through which a batch finds it.

A request keeps its state in one *slot* for as long as it runs. A *batch* is a list of slots, so a change of batch
size moves no state.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..validation import between
from .streams import scatter, upload

MAX_ROWS = 256

Rows = Annotated[int, between(1, MAX_ROWS)]


class Halt(enum.IntFlag):
    """Why a slot makes no frame. It runs while none of these is set."""

    LIMIT = 1  # it has max_frames frames, or no request at all
    END = 2
    FAULT = 4  # its logits were broken
    PAUSED = 8


class RowState:
    """What the generation loop and the sampler know of each slot. Fields are int64 `[slots]`."""

    def __init__(self, slots: int, outputs: int, device: torch.device) -> None:
        self.slots = slots
        self._table = torch.zeros(6 + outputs, slots, dtype=torch.int64, device=device)
        self.position, self.min_frames, self.max_frames, self.noise_key, self.halt, self.frames = self._table[:6]
        self.codes = self._table[6:]  # [outputs, slots]: the newest step's draws, and what else it reports
        self.report = self._table[4:]  # one tensor, so that the host reads a step's outcome with one copy
        self.halt.fill_(Halt.LIMIT)

    def start(
        self,
        slots: Sequence[int],
        *,
        position: ArrayLike,
        min_frames: ArrayLike,
        max_frames: ArrayLike,
        noise_key: ArrayLike,
        codes: ArrayLike = 0,
    ) -> None:
        """Each value is one for all of `slots`, or one for each."""
        values = np.zeros((len(slots), len(self._table)), np.int64)
        values[:, 0], values[:, 1], values[:, 2], values[:, 3] = position, min_frames, max_frames, noise_key
        values[:, 6:] = codes
        scatter(self._table, slots, values)

    def limit(self, slot: int, max_frames: int) -> None:
        """It must be above the frames that the slot has."""
        self.max_frames[slot].fill_(max_frames)  # queued like a kernel, where assigning a number would wait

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


@dataclass
class Batch:
    """The tokens of one pass: row `i` adds `count[i]` tokens to the cache of `slots[i]`, from position `start[i]`.

    Slots are distinct. Tokens past a row's count are padding and change no state.
    """

    slots: torch.Tensor
    start: torch.Tensor
    count: torch.Tensor
    rope_start: torch.Tensor | None = None  # where RoPE counts from, if not from the place in the cache
    packing: "Packing | None" = None

    def at(self, position: int, tokens: int = 1) -> "Batch":
        """The same slots at a fixed place, for a depth stack's cache. That is scratch, so no row is padding there."""
        return Batch(self.slots, torch.full_like(self.slots, position), torch.full_like(self.slots, tokens))

    def positions(self, steps: int) -> torch.Tensor:
        """Of each token of activations with this many `steps`. Padding takes 0, which any table of positions has."""
        if self.packing is not None:
            return self.packing.positions[None]
        offsets = torch.arange(steps, device=self.start.device)
        return (self.start[:, None] + offsets) * (offsets < self.count[:, None])


@dataclass(frozen=True)
class Packing:
    """The rows' tokens lie one after another, so that activations are `[1, tokens, width]`."""

    offsets: torch.Tensor  # [rows]: where each row's begin
    positions: torch.Tensor  # [tokens]
    longest: int  # no row has more


class HostBatch(Batch):
    """A batch that the host fills in between replays. It begins as all padding."""

    def __init__(self, rows: int, device: torch.device) -> None:
        self._table = torch.zeros(4, rows, dtype=torch.int64, device=device)
        slots, start, count, self.offsets = self._table  # the last is for a `Packing`
        super().__init__(slots, start, count)
        self.assign({})

    def assign(self, ranges: Mapping[int, tuple[int, int]]) -> None:
        """Give the first rows these `slot: (start, count)`, and pad the batch with other slots."""
        rows = len(self.slots)
        table = [(slot, start, count, 0) for slot, (start, count) in ranges.items()]
        table += [(slot, 0, 0, 0) for slot in range(rows) if slot not in ranges]
        values = np.array(table[:rows], dtype=np.int64).T.copy()
        values[3] = values[2].cumsum() - values[2]
        upload(self._table, values)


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
