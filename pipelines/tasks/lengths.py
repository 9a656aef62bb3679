"""Giving an end to a request of a model that has none."""

import math
from dataclasses import replace

from ...components.audio.effects import Effects
from ...components.errors import InputError
from ..contract.request import Request
from ..contract.sequence import UNBOUNDED
from ..pipeline import Pipeline

ENDLESS_SECONDS = 10  # of a model that never ends, unless `max_frames` or `output.seconds` is set


def with_an_end(pipeline: Pipeline, request: Request, effects: Effects) -> Request:
    """Return the request with enough frames for the length that the effects cut it to, or with the usual length."""
    check_seconds(pipeline, effects)
    if not pipeline.model.is_endless:
        return request
    frames_per_second = pipeline.setup.codec.frames_per_second
    if effects.seconds is not None:
        frames = min(math.ceil(effects.seconds * effects.speed * frames_per_second), request.max_frames or UNBOUNDED)
    else:
        frames = request.max_frames or round(ENDLESS_SECONDS * frames_per_second)
    return replace(request, max_frames=max(frames, request.min_frames or 0))


def check_seconds(pipeline: Pipeline, effects: Effects) -> None:
    """Refuse a length in seconds for a model that ends by itself, since words would be cut off."""
    if effects.seconds is not None and not pipeline.model.is_endless:
        raise InputError(
            f"output.seconds is for music, which has no end of its own, and this is pipeline={pipeline.name}. "
            "Leave it out, or bound the length with max_frames."
        )
