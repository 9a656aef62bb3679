"""Per-row state on the device, and the table through which a batch finds it.

A request keeps its state in one *slot* for as long as it runs. A *batch* is a list of slots, so a change of batch
size moves no state.
"""

import enum
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..validation import between
from .streams import scatter, to_device, upload

MAX_ROWS = 1024

Rows = Annotated[int, between(1, MAX_ROWS)]


class Halt(enum.IntFlag):
    """Why a slot makes no frame. It runs while none of these is set."""

    LIMIT = 1  # it has max_frames frames, or no request at all
    END = 2
    FAULT = 4  # its logits were broken
    PAUSED = 8
    STALLED = 16  # beside FAULT: the persistent kernel gave up a wait


class RowState:
    """What the generation loop and the sampler know of each slot, as int64 tensors on the device.

    - `codes` is `[outputs, slots]`, and has each slot's newest draws and its extra outputs.
    - `frames` is `[slots]`, and counts each slot's steps so far.
    - `halt` is `[slots]`, and is 0 while a slot runs.
    - `position` is `[slots]`, and has each slot's place in the cache.

    With `ring_frames`, each step's first `codebooks` outputs also go into a ring of frames, for the codec. `history` is
    how many earlier draws of each output a sampler's own rule wants.
    """

    def __init__(
        self, slots: int, outputs: int, device: torch.device, codebooks: int = 0, ring_frames: int = 0, history: int = 0
    ) -> None:
        self.slots = slots
        """The engine has this many slots."""
        self._table = torch.zeros(6 + outputs + codebooks, slots, dtype=torch.int64, device=device)
        self.position, self.min_frames, self.max_frames, self.noise_key, self.halt, self.frames = self._table[:6]
        self.codes = self._table[6 : 6 + outputs]  # [outputs, slots]: the newest step's draws, and what else it reports
        self.report = self._table[4 : 6 + outputs]  # one tensor, so that the host reads a step's outcome with one copy
        self.first_frames = self._table[6 + outputs :]  # [codebooks, slots]: to which the first step's codes belong
        self.ring = self._table.new_zeros(slots, ring_frames, codebooks) if ring_frames else None
        # A ring with one place to spare, so that a halted slot's draw harms none that is still wanted.
        self.history = self._table.new_zeros(outputs, slots, history + 1) if history else None
        self._paused = self._table.new_zeros(slots)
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
        first_frames: ArrayLike = 0,
    ) -> None:
        """Each value is one for all of `slots`, or one for each."""
        values = np.zeros((len(slots), len(self._table)), np.int64)
        values[:, 0], values[:, 1], values[:, 2], values[:, 3] = position, min_frames, max_frames, noise_key
        values[:, 6 : 6 + len(self.codes)], values[:, 6 + len(self.codes) :] = codes, first_frames
        scatter(self._table, slots, values)

    def limit(self, slot: int, max_frames: int) -> None:
        """It must be above the frames that the slot has."""
        self.max_frames[slot].fill_(max_frames)  # queued like a kernel, where assigning a number would wait

    def stop(self, slots: Sequence[int]) -> None:
        self.halt.index_fill_(0, to_device(slots, self.halt.device), int(Halt.LIMIT))

    def pause(self, paused: np.ndarray) -> None:
        """Bool `[slots]`. The others go on."""
        upload(self._paused, paused * np.int64(Halt.PAUSED))
        self.halt.bitwise_and_(~int(Halt.PAUSED)).bitwise_or_(self._paused)

    def locate(self, batch: "Batch", feed: torch.Tensor | None) -> torch.Tensor:
        """Inside a step: give each running row of the batch one token, at its position.

        Returns what each reads: its last outputs, then its place of `feed`, `[slots, positions, streams]`.
        """
        torch.index_select(self.position, 0, batch.slots, out=batch.start)
        torch.eq(self.halt[batch.slots], 0, out=batch.count)
        outputs = self.codes.T[batch.slots]
        if feed is None:
            return outputs
        return torch.cat([outputs, feed[batch.slots, batch.start.clamp(max=feed.shape[1] - 1)]], 1)

    def advance(self) -> None:
        """Inside a step: count the frame just drawn, in the slots that still run."""
        running = self.halt == 0
        if self.ring is not None:
            frames = (self.frames + self.first_frames).T[:, None]
            places, wanted = frames % self.ring.shape[1], running[:, None, None] & (frames >= 0)
            self.ring.scatter_(
                1, places, torch.where(wanted, self.codes[: self.ring.shape[2]].T[:, None], self.ring.gather(1, places))
            )
        self.frames += running
        self.position += running
        self.halt |= self.frames >= self.max_frames  # true is Halt.LIMIT


@dataclass
class Batch:
    """The places of the tokens of one pass: row `i` adds `count[i]` tokens to the cache of `slots[i]`, from `start[i]`
    on.

    The slots are distinct. Tokens past a row's count are padding, and change no state.
    """

    slots: torch.Tensor
    """This is each row's slot, as int64 `[rows]`."""

    start: torch.Tensor
    """This is the position of each row's first token, as int64 `[rows]`."""

    count: torch.Tensor
    """This is the number of each row's real tokens, as int64 `[rows]`."""

    rope_start: torch.Tensor | None = None
    """RoPE counts from these positions, `[rows]`, if not from the places in the cache."""

    packing: "Packing | None" = None
    position: int | None = None  # every row's start, if that is known when the step is built; see `at`

    latents: torch.Tensor | None = None
    """A model of latents finds each token's latent here, as float32 `[rows, steps, values]`."""

    def at(self, position: int, tokens: int = 1) -> "Batch":
        """Return a batch of as many rows at a fixed position of a depth stack's cache, where row `i` has slot `i`."""
        slots = torch.arange(len(self.slots), device=self.slots.device)
        return Batch(slots, torch.full_like(slots, position), torch.full_like(slots, tokens), position=position)

    def positions(self, steps: int) -> torch.Tensor:
        """Return each token's position, for activations of so many `steps`. Padding takes 0, which any table has."""
        if self.packing is not None:
            return self.packing.positions[None]
        offsets = torch.arange(steps, device=self.start.device)
        start = self.start if self.rope_start is None else self.rope_start
        return (start[:, None] + offsets) * (offsets < self.count[:, None])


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
        slots, start, count, self.offsets = self._table  # the last is where each row's inputs begin
        super().__init__(slots, start, count)
        self.assign([])

    def assign(self, slots: ArrayLike, starts: ArrayLike = 0, counts: ArrayLike = 0, offsets: ArrayLike = 0) -> None:
        """Give the first rows these values, and pad the batch with other slots."""
        values, used = np.zeros(self._table.shape, np.int64), np.size(slots)
        values[0, :used], values[1, :used], values[2, :used], values[3, :used] = slots, starts, counts, offsets
        if used < values.shape[1]:
            rows = values.shape[1]
            values[0, used:] = np.flatnonzero(np.bincount(values[0, :used], minlength=rows) == 0)[: rows - used]
        upload(self._table, values)


def buckets(largest: int, smallest: int = 1) -> list[int]:
    """The sizes to capture for. Above `smallest`, no size pads what it takes by more than a quarter of itself."""
    sizes = [1, 2, 3, 4, 6, 8, 12]
    sizes += [quarters << shift for shift in range(2, largest.bit_length()) for quarters in (4, 5, 6)]
    return [*(size for size in sizes if smallest <= size < largest), largest]


def doubling(smallest: int, largest: int) -> list[int]:
    """Fewer sizes, for where padding costs little."""
    return [*(smallest << shift for shift in range(largest.bit_length()) if smallest << shift < largest), largest]


def bucket_for(needed: int, sizes: Sequence[int]) -> int:
    """Of ascending sizes, the smallest that holds `needed`, or else the largest."""
    return sizes[min(bisect_left(sizes, needed), len(sizes) - 1)]
