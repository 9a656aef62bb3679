"""A sampler's own `adjust`, in front of the shared draw."""

import math
from dataclasses import replace
from typing import Any, cast

import torch

from ..errors import InputError
from ..kernels.base import Kernels
from ..runtime.rows import Batch
from .plain import barred_ids, guided
from .samplers import Sampler
from .state import Sample


def with_adjustment(kernels: Kernels, sampler: Sampler) -> Kernels:
    return kernels if _adjustment(sampler) is None else cast(Kernels, _Adjusting(kernels, sampler))


def check_same_adjustment(sampler: Sampler, captured: Sampler) -> None:
    if _adjustment(sampler) != _adjustment(captured):
        raise InputError(
            f"The sampler {sampler.name!r} adjusts logits otherwise than {captured.name!r}, which was captured. "
            "Change only the built-in sampling values, or give this sampler from the start."
        )


def _adjustment(sampler: Sampler) -> tuple[object, dict[str, Any]] | None:
    """What a capture freezes of a sampler: its code, and the values that are not device tensors."""
    if type(sampler).adjust is Sampler.adjust:
        return None
    built_in = {*sampler.head_keys, *Sampler.__dataclass_fields__}
    return type(sampler).adjust, {key: value for key, value in vars(sampler).items() if key not in built_in}


class _Adjusting:
    def __init__(self, kernels: Kernels, sampler: Sampler) -> None:
        self._kernels, self._sampler = kernels, sampler

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        barred = barred_ids(torch.arange(logits.shape[2], device=logits.device), draw, batch.slots)
        adjusted = logits.new_empty(len(logits), 1, logits.shape[2])
        adjusted[:, 0] = self._sampler.adjust(guided(logits, draw, batch.slots).masked_fill(barred, -math.inf))
        self._kernels.sample(adjusted, replace(draw, guidance=None, soft_cap=None), batch, out)
