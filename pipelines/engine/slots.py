"""All that the steps read of each slot, in arrays on the device."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from ...components.kernels.base import Kernels
from ...components.runtime.rows import Batch, RowState
from ...components.runtime.streams import scatter, to_device, upload
from ...components.sampling.noise import noise_key
from ...components.sampling.samplers import OTHER_HEADS
from ...components.sampling.state import GuidanceState, HeadState
from ..contract.network import Head, Network
from ..contract.prompt import Prompt
from ..contract.sequence import Sequence
from .delays import DelayedEdges
from .latents import LatentState


class IdRange(NamedTuple):
    """The ids that a head draws. Heads share a repetition penalty only if these are the same ids of one stream."""

    sampling: str
    first: int
    length: int
    stream: int


class SlotState:
    """A slot has `branches` rows of the cache side by side, and uses as many as its prompt has."""

    def __init__(
        self,
        network: Network,
        rows: RowState,
        branches: int,
        capacity: int,
        latents: LatentState | None = None,
        edges: DelayedEdges | None = None,
    ) -> None:
        self.rows = rows
        self.latents = latents
        self.edges = edges
        slots, device = rows.slots, rows.codes.device
        self.heads: dict[str, HeadState] = {}  # by the name of their sampling values
        self._is_flattened = network.is_flattened
        self._ranges: dict[IdRange, HeadState] = {}  # and by the ids that they draw
        for index, head in (*enumerate(network.heads), *enumerate(network.first_stage)):
            ids = self._range_of(index, head)
            if head.sampling not in self.heads:
                penalized = None if head.sampling in OTHER_HEADS else head.linear.outputs
                self.heads[head.sampling] = HeadState(slots, device, penalized, head.penalty_history)
                self._ranges[ids] = self.heads[head.sampling]
            elif ids not in self._ranges:
                self._ranges[ids] = self.heads[head.sampling].for_other_ids(head.linear.outputs)
        self._first_ids = [heads[-1].first_id for heads in (network.heads, network.first_stage) if heads]
        self.guidance = None
        if branches > 1:
            picks = network.guidance_picks_candidates
            self.guidance = GuidanceState(slots, branches - 1, device, picks_candidates=picks)
        self.has_branch_rows = branches > 1 or network.shifts_rope
        self._numbers = torch.arange(branches, device=device)
        # For each branch: whether it is there, and how far its cache and its RoPE are behind the slot's position.
        self._branches = torch.zeros(3 * branches, slots, dtype=torch.int64, device=device)
        self._feed_padding = network.feed_padding
        self._feed = None  # by position; the last serves all later ones
        if network.feed_streams:
            self._feed = torch.zeros(slots, capacity + 1, network.feed_streams, dtype=torch.int64, device=device)

    def head_state(self, index: int, head: Head) -> HeadState:
        """Return the sampling values and the repetition penalty of the head at this place in a step."""
        return self._ranges[self._range_of(index, head)]

    def _range_of(self, index: int, head: Head) -> IdRange:
        has_own_stream = not self._is_flattened and head.sampling not in OTHER_HEADS  # those have no penalty
        return IdRange(head.sampling, head.first_id, head.linear.outputs, index if has_own_stream else 0)

    def start(self, sequences: Mapping[int, Sequence]) -> None:
        """By slot. Each table takes one upload for all of them."""
        each, outputs = sequences.values(), len(self.rows.codes)
        first_frames = np.zeros((len(each), len(self.rows.first_frames)), np.int64)
        for own, sequence in zip(first_frames, each, strict=True):
            own[:] = sequence.pattern.first_frames
        self.rows.start(
            list(sequences),
            position=[sequence.prompt.positions - 1 for sequence in each],
            min_frames=[sequence.min_frames + sequence.pattern.delay for sequence in each],
            max_frames=[sequence.max_steps for sequence in each],
            noise_key=[noise_key(sequence.seed) for sequence in each],
            codes=np.stack([s.prompt.ids[0][-1, :outputs] - self._first_ids[s.is_first_stage] for s in each]),
            first_frames=first_frames,
        )
        for name, head in self.heads.items():
            if values := {slot: s.sampling[name] for slot, s in sequences.items() if name in s.sampling}:
                head.start(values)
        if self.latents is not None:
            self.latents.start(sequences)
        if self.edges is not None:
            self.edges.start(sequences)
        if self.guidance is not None:
            self.guidance.set({slot: sequence.guidance for slot, sequence in sequences.items()})
        if self.has_branch_rows:
            scatter(self._branches, sequences, np.stack([self._branch_values(s.prompt) for s in each]))
        self.feed({slot: sequence.prompt for slot, sequence in sequences.items()})
        for slot, sequence in sequences.items():
            if self.rows.ring is not None and (known := sequence.pattern.known) is not None:
                upload(self.rows.ring[slot, : len(known)], np.ascontiguousarray(known))
            if sequence.prompt.penalized is not None:
                for ids, head in self._ranges.items():
                    if ids.sampling == "main":
                        head.count_as_drawn(slot, sequence.prompt.penalized - ids.first)

    def feed(self, prompts: Mapping[int, Prompt]) -> None:
        if self._feed is None:
            return
        (_, length, streams), parts = self._feed.shape, []
        for slot, prompt in prompts.items():
            ids = prompt.ids[0][-1:, len(self.rows.codes) :]
            ids = ids if prompt.feed is None else np.concatenate([ids, prompt.feed])
            parts.append(np.column_stack([slot * length + prompt.positions - 1 + np.arange(len(ids)), ids]))
        table = to_device(np.concatenate(parts), self._feed.device)
        self._feed.index_fill_(0, to_device(list(prompts), self._feed.device), self._feed_padding)
        self._feed.view(-1, streams).index_copy_(0, table[:, 0], table[:, 1:])

    def locate(self, ops: Kernels, batch: Batch, wide: Batch) -> torch.Tensor:
        """Inside a step: fill in `batch`, and from it `wide`, which has a row for each branch of each of its rows.

        Returns what each row of `batch` reads, `[rows, streams]`.
        """
        ids = ops.locate(self.rows, batch, self._feed)
        if self.latents is not None:
            self.latents.read(batch)
        if wide is batch:
            return ids
        size, most = len(batch.slots), len(self._numbers)
        branches = len(wide.slots) // size
        present, behind, rope_behind = self._branches[:, batch.slots].view(3, most, size)[:, :branches].mT
        torch.add(self._numbers[:branches], batch.slots[:, None], alpha=most, out=wide.slots.view(size, -1))
        torch.mul(batch.count[:, None], present, out=wide.count.view(size, -1))
        torch.sub(batch.start[:, None], behind, out=wide.start.view(size, -1))
        if wide.rope_start is not None:
            torch.sub(batch.start[:, None], rope_behind, out=wide.rope_start.view(size, -1))
        return ids

    def _branch_values(self, prompt: Prompt) -> np.ndarray:
        values = np.zeros((3, len(self._numbers)), np.int64)
        for branch, ids in enumerate(prompt.ids):
            behind = prompt.positions - len(ids)
            values[:, branch] = 1, behind, behind - prompt.rope_offset
        return values.ravel()
