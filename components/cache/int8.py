"""How `cache.dtype=int8` rounds: each head of each position has whole steps of a scale of its own.

A position's scale depends on no other position, so writing one never changes what the cache already holds.
"""

import torch

MOST_STEPS = 127  # on either side of zero
SMALLEST_PEAK = 1e-30  # so that a head of zeros is not divided by zero
SCALE_DTYPE = torch.float32  # four bytes are the least that a GPU copies ahead of their use


def round_heads(heads: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `[..., head_dim]` as int8, and what one step is worth, `[..., 1]`. NaN and infinity stay in the scale."""
    wide = heads.float()
    peaks = wide.abs().amax(-1, keepdim=True).clamp(min=SMALLEST_PEAK)
    scales = peaks * (1 / MOST_STEPS)
    return (wide / scales).round().to(torch.int8), scales


def widen_heads(steps: torch.Tensor, scales: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return the values that the results of `round_heads` stand for."""
    return steps.to(dtype).mul_(scales)
