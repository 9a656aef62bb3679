"""Teacher forcing: kernels that keep a sequence's predictions, and can be made to draw another run's codes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import torch

from ..kernels.steps import KernelChoice, StepKernels
from ..runtime.rows import Batch, RowState
from .noise import noise_key
from .plain import barred_ids, guided
from .state import Sample

KEPT_STEPS = 128  # of a longer sequence, evenly spaced ones, so that memory is bounded
SPARE_STEPS = 2**15  # beyond those expected: for a delay, or a song's score
FREE = -1  # in place of a code
LOWEST_LOG = -30.0  # of a probability, so that an id that only one side bars counts for much, and not for infinity

HeadKey = tuple[int, int]  # the output that it writes, and its vocabulary
LATENTS = -1  # in place of an output: the key's head makes latents, of the width that is in place of a vocabulary


@dataclass(frozen=True)
class Predictions:
    """One head's. Each tensor's last row takes what is written by steps that are not kept.

    A latent head's `codes` are its frames, `[steps, width]`, and its `logits` are the frames that it would have made.
    """

    codes: torch.Tensor  # [steps]: what was drawn
    logits: torch.Tensor  # [KEPT_STEPS + 1, vocabulary]: the main branch's, before any penalty or temperature
    is_kept: torch.Tensor  # [KEPT_STEPS + 1]


Trace = Mapping[HeadKey, Predictions]


class Probe:
    """An option of `kernels` that watches the sequences of one seed, which must all be copies of one another.

    It is captured with the step. Call its methods while the engine and its device are idle.
    """

    def __init__(self, choice: KernelChoice, expected_steps: int) -> None:
        self._choice, self._stride, self._steps = choice, -(-expected_steps // KEPT_STEPS), expected_steps + SPARE_STEPS
        self._heads: dict[HeadKey, Predictions] = {}
        self._forced: dict[HeadKey, torch.Tensor] = {}

    def select(self, device: torch.device, dtype: torch.dtype) -> tuple[StepKernels, list[str]]:
        self._kernels, notices = self._choice.select(device, dtype)
        self._noise_key = torch.zeros(1, dtype=torch.int64, device=device)
        return cast(StepKernels, self), notices

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def allocate(self, heads: Iterable[HeadKey]) -> None:
        """Before any step is captured."""
        for key in set(heads) - self._heads.keys():
            logits = self._noise_key.new_zeros(KEPT_STEPS + 1, key[1], dtype=torch.float32)
            if key[0] == LATENTS:
                self._forced[key] = logits.new_full((self._steps, key[1]), math.nan)
            else:
                self._forced[key] = self._noise_key.new_full((self._steps,), FREE)
            self._heads[key] = Predictions(self._forced[key].clone(), logits, torch.zeros_like(logits[:, 0]).bool())

    def watch(self, seed: int, forced: Trace | None) -> None:
        self._noise_key.fill_(noise_key(seed))
        for key, head in self._heads.items():
            head.codes.fill_(math.nan if key[0] == LATENTS else FREE)
            head.is_kept.zero_()
            self._forced[key].copy_(head.codes if forced is None else forced[key].codes)

    def trace(self) -> Trace:
        """On the host."""
        return {
            key: Predictions(*(getattr(head, field.name).to("cpu", copy=True) for field in fields(head)))
            for key, head in self._heads.items()
        }

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        key, rows, slots = (draw.codebook, logits.shape[2]), draw.rows, batch.slots
        head, ids = self._heads[key], torch.arange(key[1], device=logits.device)
        is_watched, steps, row, place = self._locate(rows, slots)
        step, slot = steps[row], slots[row]
        own = guided(logits[row], replace(draw, guidance=None), slot)
        head.logits.index_copy_(0, place, own.masked_fill(barred_ids(ids, draw, slot), -math.inf))
        head.is_kept.index_fill_(0, place, True)

        codes = self._forced[key][steps, None]
        only_that = torch.zeros_like(logits[:, 0]).masked_fill(ids != codes, -math.inf)
        drawn_from = logits.new_empty(len(logits), 1, key[1])
        drawn_from[:, 0] = only_that.where(is_watched[:, None] & (codes != FREE), guided(logits, draw, slots))
        self._kernels.sample(drawn_from, replace(draw, guidance=None, soft_cap=None), batch, out)
        head.codes.index_copy_(0, step, rows.codes[draw.codebook][slot])

    def force_latents(self, latents: torch.Tensor, rows: RowState, batch: Batch) -> None:
        """Keep what a latent head has made, `[rows, width]`, and put the other run's frame in its place."""
        key = LATENTS, latents.shape[1]
        head = self._heads[key]
        is_watched, steps, row, place = self._locate(rows, batch.slots)
        head.logits.index_copy_(0, place, latents[row])
        head.is_kept.index_fill_(0, place, True)
        forced = self._forced[key][steps]
        latents.copy_(forced.where(is_watched[:, None] & ~forced.isnan(), latents))
        head.codes.index_copy_(0, steps[row], latents[row])

    def _locate(self, rows: RowState, slots: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return which rows are watched, each row's step, the row that stands for all, and where that one is kept."""
        last = self._steps - 1
        steps = rows.frames[slots]
        is_watched = (rows.halt[slots] == 0) & (rows.noise_key[slots] == self._noise_key) & (steps < last)
        steps = steps.masked_fill(~is_watched, last)
        row = is_watched.long().argmax(0, keepdim=True)
        step = steps[row]
        is_skipped = (step == last) | (step % self._stride != 0)
        place = (step // self._stride).clamp(max=KEPT_STEPS).masked_fill(is_skipped, KEPT_STEPS)
        return is_watched, steps, row, place


def compare(baseline: Trace, other: Trace) -> torch.Tensor:
    """`[3, steps]`, summed over each step's draws: KL(baseline || other) in nats, equal likeliest ids, and draws.

    A latent head adds to the first alone.
    """
    sums = torch.zeros(3, KEPT_STEPS, dtype=torch.float64)
    for key, exact in baseline.items():
        if key[0] == LATENTS:
            sums[0] += _latent_divergence(exact, other[key])
            continue
        for place in (exact.is_kept & other[key].is_kept)[:-1].nonzero()[:, 0].tolist():
            p, q = (side.logits[place].double().log_softmax(0) for side in (exact, other[key]))
            divergence = (p.exp() * (p.clamp(min=LOWEST_LOG) - q.clamp(min=LOWEST_LOG))).sum().clamp(min=0)
            sums[:, place] += sums.new_tensor([divergence, p.argmax() == q.argmax(), 1])
    return sums[:, sums[2] > 0]


def _latent_divergence(exact: Predictions, other: Predictions) -> torch.Tensor:
    """Return `[steps]`: the mean, over a frame's values, of the KL between Gaussians around the two runs' values.

    Both have the variance of all the baseline's values, so it is half the squared error as a share of that variance.
    """
    is_kept = (exact.is_kept & other.is_kept)[:-1]
    own, theirs = (side.logits[:-1][is_kept].double() for side in (exact, other))
    divergence = torch.zeros(KEPT_STEPS, dtype=torch.float64)
    if own.numel():
        variance = own.var(correction=0).clamp(min=torch.finfo(torch.float32).tiny)
        divergence[is_kept] = (own - theirs).square().mean(1) / (2 * variance)
    return divergence
