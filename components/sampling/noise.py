"""Sampling noise as a pure function of (seed, frame, codebook, token id).

The four pick one output of a SplitMix64 sequence, so a draw depends on no generator, policy, warm-up or neighbour.
"""

import math
from typing import Annotated

import torch

from ..validation import between

INCREMENT = 0x9E3779B97F4A7C15
MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
FRAME_SHIFT, CODEBOOK_SHIFT = 32, 24  # an output's index is frame, codebook and token id, side by side
UNIFORM_BITS = 23  # with a half added they still fit a float32, so the uniform is never 0 or 1
MAX_VOCABULARY = 2**CODEBOOK_SHIFT

Vocabulary = Annotated[int, between(1, MAX_VOCABULARY)]
"""This annotation accepts a number of ids that the sampler can draw from, from 1 to 2^24."""


def noise_key(seed: int) -> int:
    """Where a seed's sequence starts, as an int64. It is mixed so that near seeds share no stretch."""
    bits = (int(seed) + INCREMENT) % 2**64
    bits = (bits ^ bits >> 30) * MULTIPLIERS[0] % 2**64
    bits = (bits ^ bits >> 27) * MULTIPLIERS[1] % 2**64
    return _signed(bits ^ bits >> 31)


def gumbel_noise(keys: torch.Tensor, frames: torch.Tensor, codebook: int, ids: torch.Tensor) -> torch.Tensor:
    return -torch.log(-torch.log(uniform_noise(keys, frames, codebook, ids)))


def normal_noise(keys: torch.Tensor, frames: torch.Tensor, codebook: int, ids: torch.Tensor) -> torch.Tensor:
    """Standard normal values in the shape of `uniform_noise`, by the inverse of their distribution function."""
    return torch.erfinv(2 * uniform_noise(keys, frames, codebook, ids) - 1) * math.sqrt(2)


def uniform_noise(keys: torch.Tensor, frames: torch.Tensor, codebook: int, ids: torch.Tensor) -> torch.Tensor:
    """Float32 `[rows, ids]` from int64 `keys` and `frames` of `[rows, 1]`."""
    bits = keys + ((frames << FRAME_SHIFT) + (codebook << CODEBOOK_SHIFT) + ids) * _signed(INCREMENT)
    bits = (bits ^ _shift_right(bits, 30)) * _signed(MULTIPLIERS[0])
    bits = (bits ^ _shift_right(bits, 27)) * _signed(MULTIPLIERS[1])
    # SplitMix64's last shift leaves the top bits as they are, and only those are used.
    return (_shift_right(bits, 64 - UNIFORM_BITS).float() + 0.5) * 2.0**-UNIFORM_BITS


def _signed(bits: int) -> int:
    return bits - 2**64 if bits >= 2**63 else bits


def _shift_right(bits: torch.Tensor, by: int) -> torch.Tensor:
    """As if unsigned."""
    return (bits >> by) & (2 ** (64 - by) - 1)
