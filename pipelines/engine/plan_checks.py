"""Checking each sequence that a plan gives, so that a model's mistake fails only its own request."""

from collections.abc import Iterable, Iterator

import numpy as np

from ...components.errors import InputError, brief
from ..contract.markers import PlanMarker
from ..contract.model import Model
from ..contract.patterns import Delayed
from ..contract.plan import PlanItem
from ..contract.sequence import Sequence
from ..contract.setup import Setup


def checked_items(items: Iterable[PlanItem], model: Model, setup: Setup, has_end_ids: bool) -> Iterator[PlanItem]:
    """Yield a plan's items, and refuse a sequence that the engine could not run to its end."""
    for item in items:
        if not isinstance(item, PlanMarker | None):
            if not isinstance(item, Sequence):
                raise InputError(f"The plan gave {brief(item)}. Have it give a Sequence, or None while it waits.")
            _check_pattern(item, model, has_end_ids)
            _check_prompt(item, model)
            _keep_within_codec(item, setup)
        yield item


def _check_pattern(sequence: Sequence, model: Model, has_end_ids: bool) -> None:
    if sequence.pattern.passes != model.pattern.passes:
        raise InputError("A sequence does not have its model's pattern. Make it with pattern=self.pattern.")
    if has_end_ids and isinstance(sequence.pattern, Delayed) and not isinstance(model.pattern, Delayed):
        raise InputError(
            "A sequence is Delayed and a head has an end id, but the model's own pattern is not Delayed, so the last "
            "frames would be lost. Give the model pattern = Delayed(its delays)."
        )


def _check_prompt(sequence: Sequence, model: Model) -> None:
    branches = sequence.prompt.ids
    if not 1 <= len(branches) <= model.max_branches or any(np.ndim(ids) != 2 or not len(ids) for ids in branches):
        raise InputError(
            f"A prompt has ids of the shapes {[np.shape(ids) for ids in branches]}. "
            f"Give it a list of 1 to {model.max_branches} arrays of [positions, streams]."
        )


def _keep_within_codec(sequence: Sequence, setup: Setup) -> None:
    most = setup.opened_codec.most_frames if setup.opened_codec else None
    if most is not None:
        warning = (
            f"The sound was cut after {most / setup.codec.frames_per_second:.3g} s, which is the most that the codec "
            "decodes at once. Raise the codec's whole_seconds."
        )
        sequence.stop_at(most, "budget", warning)
