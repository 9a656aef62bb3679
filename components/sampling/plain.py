"""The sampler in plain PyTorch: the twin of the fused one."""

import math

import torch

from ..runtime.rows import Halt
from .noise import gumbel_noise
from .state import MOST_DOUBLINGS, HeadState, Sample


def draw_code(logits: torch.Tensor, draw: Sample, slots: torch.Tensor) -> torch.Tensor:
    """A code for each row of float32 `[rows, vocabulary]`. It is in range whatever the logits hold."""
    rows, head = draw.rows, draw.head
    own = slice(None) if rows.slots == 1 else slots  # a view takes no kernel
    frames, temperature = rows.frames[own, None], head.temperature[own, None]
    ids = torch.arange(logits.shape[1], device=logits.device)
    scores = logits.nan_to_num(-math.inf, -math.inf, -math.inf)

    if head.tally is not None:
        penalty = _penalty_of(head, slots, frames)
        scores = torch.where(scores < 0, scores * penalty, scores / penalty)
    if draw.end_ids is not None or draw.open_ids < len(ids):
        scores.masked_fill_(barred_ids(ids, draw, slots), -math.inf)
    falling = scores.sort(1, descending=True).values
    broken = ~(logits.amax(1) < math.inf) | (falling[:, 0] == -math.inf)
    scores.masked_fill_(scores < _cutoff(falling, temperature, head.top_k[own, None], head.top_p[own, None]), -math.inf)
    codes = (scores + temperature * gumbel_noise(rows.noise_key[own, None], frames, draw.codebook, ids)).argmax(1)

    halt = rows.halt[own]
    running, newest = halt == 0, rows.codes[draw.codebook]
    newest[own] = torch.where(running, codes, newest[own])
    if head.tally is not None:
        _note_drawn(head, slots, frames[:, 0], codes, running)
    if draw.end_ids is not None:
        halt = halt.masked_fill((codes[:, None] == draw.end_ids).any(1) & running, int(Halt.END))
    rows.halt[own] = halt.masked_fill(broken & running, int(Halt.FAULT))
    return codes


def guided(logits: torch.Tensor, draw: Sample, slots: torch.Tensor) -> torch.Tensor:
    """From `[rows, branches, vocabulary]` to the logits to draw from, `[rows, vocabulary]`. Broken ones stay broken."""
    if draw.soft_cap is not None:
        logits = draw.soft_cap * (logits / draw.soft_cap).tanh()
    mixed = main = logits[:, 0]
    if draw.guidance is None:
        return main
    for weights, other in zip(draw.guidance.weights, logits[:, 1:].unbind(1), strict=False):
        mixed = mixed + weights[slots, None] * (main - other)
    if draw.guidance.filter_k is None:
        return mixed
    vocabulary, filter_k = main.shape[1], draw.guidance.filter_k[slots, None]
    kept = mixed >= mixed.sort(1, descending=True).values.gather(1, filter_k.clamp(1, vocabulary) - 1)
    any_open = (kept & ~barred_ids(torch.arange(vocabulary, device=main.device), draw, slots)).any(1, keepdim=True)
    filtered = main.where(kept | ~any_open, -math.inf).where(mixed < math.inf, math.nan)
    return torch.where((filter_k > 0) & (filter_k < vocabulary), filtered, main)


def barred_ids(ids: torch.Tensor, draw: Sample, slots: torch.Tensor) -> torch.Tensor:
    """Which of `ids` the rows may not draw now. It broadcasts to `[rows, ids]`."""
    barred = ids >= draw.open_ids
    if draw.end_ids is None:
        return barred
    too_soon = draw.rows.frames[slots] < draw.rows.min_frames[slots]
    return torch.where((ids[:, None] == draw.end_ids).any(1), too_soon[:, None], barred)


def _penalty_of(head: HeadState, slots: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
    assert head.tally is not None
    tally, penalty = head.tally[slots], head.penalty[slots, None]
    if head.history is None:
        return torch.where(tally >= frames - head.penalty_window[slots, None], penalty, 1.0)
    return (tally * penalty.log2()).clamp(-MOST_DOUBLINGS, MOST_DOUBLINGS).exp2()


def _note_drawn(
    head: HeadState, slots: torch.Tensor, frames: torch.Tensor, codes: torch.Tensor, running: torch.Tensor
) -> None:
    tally, history = head.tally, head.history
    assert tally is not None
    if history is None:
        tally[slots, codes] = torch.where(running, frames, tally[slots, codes])
        return
    frames = frames * running  # an idle slot's count may be another head's, and past this history
    leaving = frames - head.penalty_window[slots]
    tally[slots, history[slots, leaving.clamp(min=0)]] -= (running & (leaving >= 0)).long()
    tally[slots, codes] += running
    history[slots, frames] = torch.where(running, codes, history[slots, frames])


def _cutoff(falling: torch.Tensor, temperature: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """Of sorted scores, the lowest that top-k and top-p keep, `[rows, 1]`. A `top_k` of 0 keeps all."""
    vocabulary = falling.shape[1]
    kth = falling.gather(1, (top_k.clamp(max=vocabulary) - 1) % vocabulary)
    weights = ((falling - falling[:, :1]) / temperature.clamp(min=1e-20)).exp_().masked_fill_(falling < kth, 0.0)
    mass = weights.cumsum(1)
    nucleus = falling.gather(1, (mass < top_p * mass[:, -1:]).sum(1, keepdim=True))
    return torch.where(top_p < 1, nucleus, kth)
