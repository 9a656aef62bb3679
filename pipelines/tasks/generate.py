"""`task=generate`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import ClassVar

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ...components.interrupts import on_first_interrupt
from ..engine.stream import Stream
from ..pipeline import Pipeline
from ..request import Chunk, Phase, Request
from .measure import Outcome, speed_metrics, timed_batch, timed_load
from .record import show_phase
from .recorded import RecordedTask
from .writer import OutputWriter

ENDLESS_SECONDS = 10  # of a model that never ends, unless `max_frames` is set


class Generate(RecordedTask):
    name = "generate"
    fallbacks: ClassVar = {"small_model": True, "random_weights": True}

    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        (request,) = requests
        if request.max_frames is None and pipeline.model.is_endless:
            frames = round(ENDLESS_SECONDS * pipeline.setup.codec.frames_per_second)
            request = replace(request, max_frames=max(frames, request.min_frames or 0))
        startup, peak = timed_load(pipeline, started)
        progress = tqdm(desc="generating", total=request.max_frames, unit=" frames", leave=False, disable=None)
        phases: list[Phase] = []

        def keep(row: int, chunk: Chunk) -> None:
            writer.add(chunk)
            progress.update(0 if phases else len(chunk.codes))

        def around(stream: Stream) -> AbstractContextManager[None]:
            phases.extend(stream.phases)
            stream.on_wait = partial(show_phase, progress, phases)
            return on_first_interrupt(stream.close)  # it ends between two chunks, and the run is saved whole

        with progress, logging_redirect_tqdm():
            batch = timed_batch(pipeline, [request], keep, around)
        metrics = speed_metrics(pipeline, [batch], peak) | startup
        return Outcome(batch[0], metrics, 1, [])
