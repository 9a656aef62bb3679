"""Giving an end to a request of a model that has none."""

from dataclasses import replace

from ..contract.request import Request
from ..pipeline import Pipeline

ENDLESS_SECONDS = 10  # of a model that never ends, unless `max_frames` is set


def with_an_end(pipeline: Pipeline, request: Request) -> Request:
    if request.max_frames is not None or not pipeline.model.is_endless:
        return request
    frames = round(ENDLESS_SECONDS * pipeline.setup.codec.frames_per_second)
    return replace(request, max_frames=max(frames, request.min_frames or 0))
