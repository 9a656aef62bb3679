"""How many streams the device can play in real time, by timing it before the first caller."""

import logging
import time
from contextlib import ExitStack

import numpy as np

from ...components.runtime.rows import doubling
from ..engine.scheduler import Limits
from ..engine.sequence import UNBOUNDED
from ..pipeline import Pipeline
from ..request import Request

log = logging.getLogger(__name__)

USABLE_SHARE = 0.7  # of the device's time; the rest is for prompts, longer contexts and the host's hiccups
TIMED_FRAMES, FIRST_FRAMES = 12, 3
RUN_AHEAD_SECONDS = 30  # of a reader: most pieces end sooner, and free their row
REQUEST_SHARE = 4  # one text takes at most a row in this many
PREFILL_TOKENS = {"cuda": 1024, "cpu": 128, "mps": 128}  # between two frames


def measure_limits(pipeline: Pipeline, request: Request, max_streams: int | None) -> Limits:
    """`max_streams` is the operator's figure in place of a measured one. Either way the pipeline is warmed up."""
    rows, streams, frame = pipeline.info.rows, max_streams or UNBOUNDED, 1 / pipeline.setup.codec.frames_per_second
    usable, first = USABLE_SHARE * frame, _step_seconds(pipeline, request, 1, FIRST_FRAMES)
    if max_streams is None and first < 2 * frame:  # else there is no doubt, and timing would take long
        for size in doubling(1, pipeline.info.rows):
            seconds = _step_seconds(pipeline, request, size, TIMED_FRAMES)
            if seconds > usable:  # one hiccup must not set the limits for good
                seconds = _step_seconds(pipeline, request, size, TIMED_FRAMES)
            if seconds > usable:
                break
            rows, streams = size, int(size * usable / seconds)
    if streams == UNBOUNDED:
        device = pipeline.info.device_name
        log.warning("%s is too slow for real time. Callers wait in the queue, and hear gaps.", device)
    return Limits(
        rows,
        run_ahead=round(RUN_AHEAD_SECONDS / frame),
        request_rows=max(rows // REQUEST_SHARE, 1),
        spare_rows=rows // 2,
        streams=min(streams, rows) if pipeline.model.is_endless else streams,  # endless music never gives up its row
        prefill_tokens=PREFILL_TOKENS[pipeline.device.type],
        frame_seconds=frame,
    )


def _step_seconds(pipeline: Pipeline, request: Request, rows: int, frames: int) -> float:
    """For a batch of `rows`, the codec included and the prompts not."""
    with ExitStack() as stack:
        streams = list(map(stack.enter_context, pipeline.streams([request.cut_short(frames)] * rows, paced=False)))
        for stream in streams:
            list(stream)
        end, times = time.perf_counter(), streams[-1].state.frame_times
    return float(np.diff([*times, end]).sum() / max(len(times) - 1, 1))
