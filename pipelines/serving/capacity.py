"""How many streams the device can play in real time, by timing it before the first caller."""

import logging
import time
from collections.abc import Sequence
from typing import cast

import numpy as np

from ...components.errors import StepgraphError
from ...components.runtime.rows import doubling
from ..contract.request import Request
from ..contract.sequence import UNBOUNDED
from ..engine.messages import Limits, Pacing
from ..pipeline import Pipeline
from ..speech.model import SpeechModel

log = logging.getLogger(__name__)

USABLE_SHARE = 0.7  # of the device's time; the rest is for prompts, longer contexts and the host's hiccups
FREE_ROWS = 256  # more must pay for the longer step that every stream then waits for
PAYING_GAIN = 1.03  # in streams
TIMED_FRAMES = 12
FIRST_FRAMES = 3
ROWS_PER_PREFILL_STEP = 64  # so at 512 rows a newcomer waits for up to eight steps
REQUEST_SHARE = 4  # one text takes at most a row in this many
PREFILL_TOKENS = {"cuda": 1024, "cpu": 128, "mps": 128}  # between two frames


def measure_limits(pipeline: Pipeline, request: Request, max_streams: int | None) -> Limits:
    """Time `request` in each batch size, which also warms the pipeline up. `max_streams` replaces a measured figure."""
    rows = pipeline.info.rows
    streams = max_streams or UNBOUNDED
    frame_seconds = 1 / pipeline.setup.codec.frames_per_second
    usable = USABLE_SHARE * frame_seconds
    is_far_too_slow = _step_seconds(pipeline, request, 1, FIRST_FRAMES) >= 2 * frame_seconds  # timing would take long
    if max_streams is None and not is_far_too_slow:
        for size in doubling(1, pipeline.info.rows):
            seconds = _step_seconds(pipeline, request, size, TIMED_FRAMES)
            if seconds > usable:  # one hiccup must not set the limits for good
                seconds = _step_seconds(pipeline, request, size, TIMED_FRAMES)
            if seconds > usable:
                break
            sustained = size * usable / seconds  # streams that batches of this size keep in real time
            if size > FREE_ROWS and sustained < PAYING_GAIN * streams:
                break
            rows = size
            streams = int(sustained)
    if streams == UNBOUNDED:
        device = pipeline.info.device_name
        log.warning("%s is too slow for real time. Callers wait in the queue, and hear gaps.", device)
    return Limits(
        rows,
        request_rows=max(rows // REQUEST_SHARE, 1),
        spare_rows=rows // 2,
        streams=min(streams, rows) if pipeline.model.is_endless else streams,  # endless music never gives up its row
        prefill_tokens=PREFILL_TOKENS[pipeline.device.type],
        rows_per_prefill_step=ROWS_PER_PREFILL_STEP,
    )


def warm_up(pipeline: Pipeline, request: Request) -> None:
    """Run a few frames of a model whose limits are known already."""
    _step_seconds(pipeline, request, 1, FIRST_FRAMES)


def warm_up_encoders(pipeline: Pipeline) -> None:
    """Encode a second of noise, so that no caller's recording waits for a cloning model's encoders to load."""
    model = cast(SpeechModel, pipeline.model)
    rate = pipeline.setup.codec.sample_rate
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, rate)  # silence would be refused
    text = model.warm_up_text
    try:
        pipeline.encode_voice(model.request_type(text, ref_audio=(noise, rate), ref_text=text))
    except StepgraphError as error:  # its saved voices can be served all the same
        log.warning("The server could not encode a trial recording, so uploads may fail too. %s", error)


def share_of_streams(timed_streams: int, others: Sequence[float]) -> int:
    """Return how many streams a model may make while other models on its device are busy too.

    `others` has the share of the device's time that each of those takes. A model gets what they leave, and at least an
    equal share, so that none keeps another out for long.
    """
    if timed_streams == UNBOUNDED:
        return UNBOUNDED
    share = max(1 - sum(others), 1 / (len(others) + 1))
    return max(int(timed_streams * share), 1)


def _step_seconds(pipeline: Pipeline, request: Request, rows: int, frames: int) -> float:
    """Return the time of one step of so many `rows`, with the codec's share and without the prompts'."""
    completed = list(pipeline.as_completed([request.cut_short(frames)] * rows, Pacing.REAL_TIME))
    end = time.perf_counter()
    for each in completed:
        each.result()  # a failure fails the server's start
    times = [moment for moment in max(completed, key=lambda each: each.index).timing.frame_times if moment]
    return (end - times[0]) / max(len(times) - 1, 1) if times else 0.0
