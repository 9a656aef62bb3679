"""A sampler's own rule, in front of the shared draw."""

import math
from dataclasses import replace
from typing import Any, cast

import torch

from ..errors import InputError, brief
from ..kernels.steps import StepKernels
from ..runtime.rows import Batch
from ..validation import Positive, validate
from .draw import Draw
from .plain import barred_ids, guided
from .samplers import Sampler
from .state import Sample


def history_frames(sampler: Sampler) -> int:
    """That the rows must keep for it."""
    if type(sampler).adjust_draw is Sampler.adjust_draw:
        return 0
    return validate(f"{type(sampler).__name__}.history_frames", sampler.history_frames, Positive)


def with_adjustment(kernels: StepKernels, sampler: Sampler) -> StepKernels:
    return kernels if _adjustment(sampler) is None else cast(StepKernels, _Adjusting(kernels, sampler))


def check_same_adjustment(sampler: Sampler, captured: Sampler) -> None:
    if _adjustment(sampler) != _adjustment(captured):
        raise InputError(
            f"The sampler {sampler.name!r} adjusts logits otherwise than {captured.name!r}, which was captured. "
            "Change only the built-in sampling values, or give this sampler from the start."
        )


def _adjustment(sampler: Sampler) -> tuple[object, dict[str, Any]] | None:
    """What a capture freezes of a sampler: its code, and the values that are not device tensors."""
    code = type(sampler).adjust, type(sampler).adjust_draw, history_frames(sampler)
    if code == (Sampler.adjust, Sampler.adjust_draw, 0):
        return None
    built_in = {*sampler.head_keys, *Sampler.__dataclass_fields__}
    return code, {key: value for key, value in vars(sampler).items() if key not in built_in}


class _Adjusting:
    def __init__(self, kernels: StepKernels, sampler: Sampler) -> None:
        self._kernels, self._sampler = kernels, sampler

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        rows, slots = draw.rows, batch.slots
        barred = barred_ids(torch.arange(logits.shape[2], device=logits.device), draw, slots)
        given = guided(logits, draw, slots).masked_fill(barred, -math.inf)
        own = self._sampler.adjust_draw(given, Draw(draw.name, draw.codebook, rows, slots))
        if not torch.is_tensor(own) or own.shape != given.shape:
            found = list(own.shape) if torch.is_tensor(own) else brief(own)
            raise InputError(f"The sampler {self._sampler.name!r} gave {found}. Return logits of {list(given.shape)}.")
        adjusted = logits.new_empty(len(logits), 1, logits.shape[2])
        adjusted[:, 0] = own
        self._kernels.sample(adjusted, replace(draw, guidance=None, soft_cap=None), batch, out)
        if rows.history is not None:
            places = rows.frames[slots] % rows.history.shape[2]
            rows.history[draw.codebook][slots, places] = rows.codes[draw.codebook][slots]
