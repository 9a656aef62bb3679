"""Sampling values as device tensors, so that changing one never recaptures."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..runtime.rows import RowState
from ..runtime.streams import scatter, to_device
from .samplers import SamplingValues

NEVER = -(2**32)  # as a frame number, outside every penalty window
ALL_FRAMES = 2**31 - 1
MOST_DOUBLINGS = 100  # of a penalty that compounds, so that a finite logit stays finite


class HeadState:
    """One head's values for every slot. Only a head with a `penalized_vocabulary` has a repetition penalty.

    It applies once to each id in its window or, given the `most_frames` that a slot makes, once for each occurrence.
    """

    def __init__(
        self, slots: int, device: torch.device, penalized_vocabulary: int | None = None, most_frames: int | None = None
    ) -> None:
        self._floats = torch.ones(3, slots, dtype=torch.float32, device=device)
        self._integers = torch.zeros(2, slots, dtype=torch.int64, device=device)
        self.temperature, self.top_p, self.penalty = self._floats
        self.top_k, self.penalty_window = self._integers
        self._values: dict[int, SamplingValues] = {}  # as those have them, by slot; most requests change none
        # [slots, vocabulary]: the frame in which each id was last drawn or, with a history, its count in the window.
        self.tally = None
        self.history = None  # [slots, frames]: the ids drawn
        if most_frames is not None:
            self.history = torch.zeros(slots, most_frames, dtype=torch.int64, device=device)
        self._blank = NEVER if most_frames is None else 0
        if penalized_vocabulary is not None:
            self.tally = torch.full((slots, penalized_vocabulary), self._blank, dtype=torch.int64, device=device)
        self._tallies = [] if self.tally is None else [self.tally]

    def for_other_ids(self, vocabulary: int) -> "HeadState":
        """For a head that draws by the same values from another range of ids, and so has a tally of its own."""
        other = copy.copy(self)
        if self.tally is not None:
            other.tally = self.tally.new_full((len(self.tally), vocabulary), self._blank)
            other.history = None if self.history is None else torch.zeros_like(self.history)
            self._tallies.append(other.tally)
        return other

    def set(self, values: Mapping[int, SamplingValues]) -> None:
        """Change how these slots draw. What they have drawn still counts."""
        if values := {slot: own for slot, own in values.items() if self._values.get(slot) != own}:
            each = values.values()
            scatter(self._floats, values, [(v.temperature, v.top_p, v.repetition_penalty) for v in each])
            scatter(self._integers, values, [(v.top_k, v.penalty_window or ALL_FRAMES) for v in each])
            self._values.update(values)

    def start(self, values: Mapping[int, SamplingValues]) -> None:
        self.set(values)
        if self._tallies:
            slots = to_device(list(values), self._floats.device)
            for tally in self._tallies:
                tally.index_fill_(0, slots, self._blank)

    def count_as_drawn(self, slot: int, prompt: np.ndarray) -> None:
        """After `start`: penalise a prompt's ids too, as if they were the frames before the first.

        Those that it can't draw are passed over.
        """
        assert self.tally is not None
        prompt = prompt[(prompt >= 0) & (prompt < self.tally.shape[1])]
        ids, from_end = np.unique(prompt[::-1], return_index=True)
        table = to_device(np.stack([ids, -1 - from_end]), self.tally.device)
        self.tally[slot].index_copy_(0, table[0], table[1])


@dataclass(frozen=True)
class Guidance:
    """One sequence's classifier-free guidance. The sampler mixes the branches' logits, and draws once."""

    weights: Sequence[float] = ()
    """Each branch but the main one has a weight here, and adds `weight * (main - other)` to the main logits."""

    filter_k: int = 0
    """If the network sets `guidance_picks_candidates`, the mix keeps this many of its best ids. 0 keeps all."""


class GuidanceState:
    """The branches' logits mix to `main + weight * (main - other)`, summed over the others, and the draw is by that.

    If it only `picks_candidates`, the mix keeps its `filter_k` best ids, ties included, and the draw among them is by
    the main branch's own logits. A `filter_k` of 0 keeps all.
    """

    def __init__(self, slots: int, others: int, device: torch.device, *, picks_candidates: bool) -> None:
        self.weights = torch.zeros(others, slots, dtype=torch.float32, device=device)
        self.filter_k = torch.zeros(slots, dtype=torch.int64, device=device) if picks_candidates else None

    def set(self, guidance: Mapping[int, Guidance]) -> None:
        """By slot. Branches beyond a slot's weights have no effect."""
        others = len(self.weights)
        scatter(self.weights, guidance, [(*each.weights, *[0] * others)[:others] for each in guidance.values()])
        if self.filter_k is not None:
            scatter(self.filter_k[None], guidance, [[each.filter_k] for each in guidance.values()])


@dataclass(frozen=True)
class Sample:
    """One draw of a frame. It writes `rows.codes[codebook]`, and halts a row on an end id or on broken logits.

    Logits are broken if one is NaN or plus infinity, or if they leave nothing to draw. Minus infinity bars an id.
    """

    rows: RowState
    head: HeadState
    codebook: int
    open_ids: int  # ids from here on are barred, but for the end ids
    end_ids: torch.Tensor | None = None  # int64 [ends]; barred until the row has min_frames frames
    table: torch.Tensor | None = None  # [vocabulary, width]: the next pass's input for each code
    adds: bool = False  # that row is added to what the input already holds
    guidance: GuidanceState | None = None  # for logits of several branches; a filter that leaves no open id is ignored
    soft_cap: float | None = None  # each branch's logits become `soft_cap * tanh(logits / soft_cap)` first
    name: str = "main"  # of the head's sampling values
