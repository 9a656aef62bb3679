"""Timing a request as its caller sees it: from the text to the last sample on the host."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from stepgraph.components.runtime.device import MEGABYTE, peak_memory_mb, reset_peak_memory
from stepgraph.pipelines.job import Generation
from stepgraph.pipelines.pipeline import Pipeline, Request

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Outcome:
    generation: Generation
    metrics: Metrics


class Task(Protocol):
    """An option of the `task` group."""

    name: str

    def run(self, pipeline: Pipeline, request: Request, started: float) -> Outcome:
        """`started` is `time.perf_counter()` when the job began."""


@dataclass(frozen=True)
class TimedRequest:
    generation: Generation
    seconds: float
    first_audio_seconds: float | None  # None if it made no frame
    frame_gaps: np.ndarray  # seconds between one frame's codes and the next's
    mean_position: float  # in the cache, over its frames


def timed_load(pipeline: Pipeline, started: float) -> Metrics:
    reset_peak_memory(pipeline.device)
    begin = time.perf_counter()
    status = "loading weights, compiling kernels and capturing graphs"
    with tqdm(bar_format=status, leave=False, disable=None), logging_redirect_tqdm():
        pipeline.load()
    ready = time.perf_counter()
    return {"startup_s": ready - started, "load_s": ready - begin}


def timed_request(pipeline: Pipeline, request: Request, on_frames: Callable[[int], object]) -> TimedRequest:
    chunks, first = [], None
    begin = time.perf_counter()
    with pipeline.stream(request) as stream:
        for chunk in stream:
            first = first or time.perf_counter() - begin
            chunks.append(chunk)
            on_frames(len(chunk.codes))
        seconds = time.perf_counter() - begin
    job = stream._job
    generation = Generation.join(chunks, pipeline.sample_rate, pipeline.codebooks, job.halt_reason or "cancelled")
    mean_position = job.prompt_positions + len(job.frame_times) / 2
    return TimedRequest(generation, seconds, first, np.diff(job.frame_times), mean_position)


def speed_metrics(pipeline: Pipeline, requests: Sequence[TimedRequest]) -> Metrics:
    """Medians over the requests, and percentiles over all their frames. A figure with no frame behind it is None."""
    spoken = [request for request in requests if len(request.generation.codes)]
    gaps = np.concatenate([request.frame_gaps for request in requests])

    def median(value: Callable[[TimedRequest], float]) -> float | None:
        return statistics.median(map(value, spoken)) if spoken else None

    return {
        "ms_per_frame": median(lambda request: 1e3 * request.seconds / len(request.generation.codes)),
        "ms_per_frame_median": 1e3 * float(np.median(gaps)) if len(gaps) else None,
        "ms_per_frame_p99": 1e3 * float(np.percentile(gaps, 99)) if len(gaps) else None,
        "first_audio_ms": median(lambda request: 1e3 * (request.first_audio_seconds or 0)),
        "times_real_time": median(
            lambda request: len(request.generation.audio) / pipeline.sample_rate / request.seconds
        ),
        "peak_memory_mb": peak_memory_mb(pipeline.device),
        "weights_mb": pipeline.info.weight_bytes / MEGABYTE,
    }
