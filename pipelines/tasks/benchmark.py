"""`task=benchmark`."""

import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Annotated, Any, ClassVar

import torch
from tqdm import tqdm

from ...components.errors import StepgraphError
from ...components.runtime.device import GIGABYTE
from ...components.tracking.tracker import Metrics
from ...components.validation import Text, between, validated
from ..contract.request import Request
from ..contract.results import Chunk
from ..engine.messages import MeasureCopyRate
from ..pipeline import Pipeline
from ..streams.prepared import PreparedRequest
from .base import Job
from .divergence import measure_divergence
from .measure import Outcome, TimedRequest, speed_metrics, timed_batch, timed_load
from .objective import Objective
from .prompt_sets import read_prompts
from .recorded import Findings, RecordedTask
from .writer import OutputWriter

log = logging.getLogger(__name__)

DEFAULT_FRAMES = 125

Repeats = Annotated[int, between(1, 10_000)]
Tolerance = Annotated[float, between(0, 100)]  # the report reads it from the run's settings


class WeighedTask(RecordedTask):
    """It times prompts in full batches, and then measures the divergence of its strategy from the exact one."""

    shows_figures = True

    def __init__(self, prompts_file: str | None, warmup: int, repeats: int, divergence: bool, objective: Any) -> None:
        self.prompts = {} if prompts_file is None else read_prompts(prompts_file)
        self.warmup, self.repeats, self.divergence, self.objective = warmup, repeats, divergence, objective

    @property
    def has_long_text(self) -> bool:
        """Whether a request has several pieces, and so fills the rows by itself."""
        return any(each.outline.pieces > 1 for each in self.prepared)

    def batches_of(self, pipeline: Pipeline, requests: Sequence[Request]) -> tuple[int, list[list[Request]]]:
        """Return the size of a batch, and the batches. The last is filled up from the first prompts."""
        rows = 1 if self.has_long_text else pipeline.info.rows
        firsts = range(0, len(requests), rows)
        return rows, [[requests[(first + row) % len(requests)] for row in range(rows)] for first in firsts]

    def assess(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], rows: int, files: Mapping[str, Any]
    ) -> Findings:
        pipeline.close()
        if not self.divergence:
            return Findings()
        config, sweep = job.config, job.identity_of(self.name, requests)["sweep"]
        model = {key: value for key, value in config["model"].items() if key != "quantize"}
        shared_as = sweep and repr([sweep, model, config.get("codec"), config["sampler"], pipeline.device, requests])
        try:
            with tqdm(bar_format="measuring the divergence", leave=False, disable=None):
                return Findings(measure_divergence(pipeline, job.kernels(), requests, rows, shared_as))
        except (StepgraphError, torch.OutOfMemoryError) as error:
            reason = "the exact strategy does not fit in memory" if "out of memory" in str(error) else "it failed"
            log.warning("The exact strategy or its replay failed: %s", error)  # it may quote the text, unlike a notice
            return Findings(notices=[f"The divergence is not measured, since {reason}."])


class Benchmark(WeighedTask):
    """Times the `stream` call that users make, on full batches, with nothing kept from one request to the next.

    Unless `min_frames` is given, the end of speech is barred, so that every configuration makes as many frames.
    """

    name = "benchmark"
    fallbacks: ClassVar = {"random_weights": True}  # another model's speed would mislead

    @validated("task.")
    def __init__(
        self,
        *,
        warmup: Annotated[int, between(0, 10_000)] = 1,
        repeats: Repeats = 10,
        prompts_file: Text | None = None,
        divergence: bool = True,
        tolerance: Tolerance = 0.01,
        objective: Objective = None,
    ) -> None:
        super().__init__(prompts_file, warmup, repeats, divergence, objective)

    def assess(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], rows: int, files: Mapping[str, Any]
    ) -> Findings:
        return super().assess(job, pipeline, list(map(_at_fixed_length, self.prepared)), rows, files)

    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        startup, peak = timed_load(pipeline, started)
        rows, batches = self.batches_of(pipeline, list(map(_at_fixed_length, self.prepared)))
        rounds = [*islice(cycle(batches), self.warmup), *batches * self.repeats]
        frames = sum(request.max_frames or 0 for batch in rounds for request in batch)
        timed: list[list[TimedRequest]] = []
        with tqdm(desc="benchmarking", total=frames, unit=" frames", leave=False, disable=None) as progress:

            def on_chunk(row: int, chunk: Chunk) -> None:
                progress.update(len(chunk.codes))
                if row == 0 and len(timed) == self.warmup:
                    writer.add(chunk)

            for batch in rounds:
                timed.append(timed_batch(pipeline, batch, on_chunk))
        timed = timed[self.warmup :]
        metrics = speed_metrics(pipeline, timed, peak) | startup
        if timed[0][0].phases:  # each has a floor of its own
            bandwidth = pipeline.client.call(MeasureCopyRate())
            metrics["device_gb_per_s"] = bandwidth and bandwidth / GIGABYTE
        elif not self.has_long_text:
            metrics |= _against_floor(pipeline, timed, metrics["ms_per_frame"])
        repeats = [
            [request for batch in timed[first : first + len(batches)] for request in batch if request.frames]
            for first in range(0, len(timed), len(batches))
        ]
        medians = [statistics.median(request.ms_per_frame for request in repeat) for repeat in repeats if repeat]
        return Outcome(timed[0][0], metrics, rows, medians, [batch[0].phases for batch in timed[:: len(batches)]])


def _at_fixed_length(prepared: PreparedRequest) -> Request:
    request = prepared.request
    usual = math.ceil(prepared.outline.expected_frames) if prepared.outline.pieces > 1 else DEFAULT_FRAMES
    frames = request.max_frames or max(request.min_frames or 0, usual)
    return replace(request, max_frames=frames, min_frames=frames if request.min_frames is None else request.min_frames)


def bytes_per_frame(pipeline: Pipeline, timed: Sequence[Sequence[TimedRequest]]) -> float:
    """Return what one frame of these batches reads: the weights, and each request's cache at its mean length."""
    info, passes = pipeline.info, pipeline.model.pattern.passes
    positions = passes * statistics.mean(
        sum(r.branches * min(r.prompt_positions + passes * r.frames / 2, info.cache_positions) for r in batch)
        for batch in timed
    )
    return info.weight_bytes_per_frame + positions * info.cache_bytes_per_position


def _against_floor(pipeline: Pipeline, timed: Sequence[Sequence[TimedRequest]], ms_per_frame: float | None) -> Metrics:
    """The floor is the time to read a frame's weights and caches once, at the rate of a large copy on this device."""
    frame_bytes = bytes_per_frame(pipeline, timed)
    bandwidth = pipeline.client.call(MeasureCopyRate())
    floor_ms = bandwidth and 1e3 * frame_bytes / bandwidth
    return {
        "gb_per_frame": frame_bytes / GIGABYTE,
        "achieved_gb_per_s": ms_per_frame and 1e3 * frame_bytes / ms_per_frame / GIGABYTE,
        "device_gb_per_s": bandwidth and bandwidth / GIGABYTE,
        "floor_ms_per_frame": floor_ms,
        "times_floor": ms_per_frame and floor_ms and ms_per_frame / floor_ms,
    }
