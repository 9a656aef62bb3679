"""Timing requests as their caller sees them: from the text to the last sample on the host."""

import gc
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ...components.audio.tags import Tags
from ...components.runtime.device import GIGABYTE, MEGABYTE
from ...components.runtime.memory import PeakMemory, freeze_objects
from ...components.tracking.tracker import Metrics
from ..contract.request import Request
from ..contract.results import Chunk, FinishedPiece, FinishReason, Phase
from ..engine.client import KEPT_FRAME_TIMES
from ..engine.messages import MeasureCopyRate
from ..pipeline import Pipeline
from ..streams.prepared import PreparedRequest
from ..streams.stream import Stream


@dataclass(frozen=True)
class TimedRequest:
    """How one request went, with its times counted from when it was sent."""

    request: Request
    finish_reason: FinishReason
    pieces: Sequence[FinishedPiece]
    frames: int
    audio_seconds: float
    seconds: float
    first_audio_seconds: float | None  # None if it made no sound
    frame_ms: np.ndarray  # until each frame's codes reached the host: from the request, then from the frame before
    prompt_positions: int
    branches: int = 1
    phases: Sequence[Phase] = ()

    @property
    def ms_per_frame(self) -> float:
        return 1e3 * self.seconds / self.frames


@dataclass(frozen=True)
class Outcome:
    saved: TimedRequest  # the one whose output goes into the run's folder
    metrics: Metrics
    rows: int  # requests that ran at once
    repeats: list[float]  # ms a frame in each repeat of the whole workload
    repeated_phases: Sequence[Sequence[Phase]] = ()  # those of each repeat of `saved`
    files: Mapping[str, bytes] = field(default_factory=dict)  # more of the output, by name
    record: Mapping[str, Any] = field(default_factory=dict)  # more keys of `result.json`
    tags: Tags = field(default_factory=Tags)  # for `output.path`
    remarks: Mapping[str, str] = field(default_factory=dict)  # more lines of the summary, by their labels


def timed_load(pipeline: Pipeline, started: float) -> tuple[Metrics, PeakMemory]:
    if not gc.get_freeze_count():
        gc.freeze()  # a full collection over torch's modules would hold up every stream for 0.15 s
    peak = PeakMemory(pipeline.device)
    begin = time.perf_counter()
    status = "loading weights, compiling kernels and capturing graphs"
    with tqdm(bar_format=status, leave=False, disable=None), logging_redirect_tqdm():
        pipeline.load()
    if pipeline.device.type == "cuda" and pipeline.info.rows > 1:  # a lone stream makes too few objects to be held up
        freeze_objects()
    ready = time.perf_counter()
    return {"startup_s": ready - started, "load_s": ready - begin}, peak


def timed_batch(
    pipeline: Pipeline,
    requests: Sequence[Request | PreparedRequest],
    on_chunk: Callable[[int, Chunk], object] | None = None,
    around: Callable[[Stream], AbstractContextManager] = nullcontext,
) -> list[TimedRequest]:
    """Send the requests at one instant, and read them in turn. `on_chunk` is given each one's number and chunks."""
    frames, samples = [0] * len(requests), [0] * len(requests)
    silent_frames = pipeline.setup.codec.lookahead if pipeline.sample_rate else 0
    firsts: dict[int, float] = {}  # seconds, by row
    ends: dict[int, float] = {}
    with ExitStack() as stack:
        begin = time.perf_counter()
        streams = [stack.enter_context(stream) for stream in pipeline.streams(requests)]
        for stream in streams:
            stack.enter_context(around(stream))
        while len(ends) < len(streams):
            for row in [row for row in range(len(streams)) if row not in ends]:
                chunk = next(streams[row], None)
                if chunk is None:
                    ends[row] = time.perf_counter() - begin
                    continue
                frames[row] += len(chunk.codes)
                if frames[row] > silent_frames:
                    firsts.setdefault(row, time.perf_counter() - begin)
                samples[row] += len(chunk.audio)
                if on_chunk is not None:
                    on_chunk(row, chunk)
    timed = []
    for row, (request, stream) in enumerate(zip(requests, streams, strict=True)):
        first = stream.pieces[0] if stream.pieces else None
        timed.append(
            TimedRequest(
                request.request if isinstance(request, PreparedRequest) else request,
                stream.finish_reason or "cancelled",
                stream.pieces,
                frames[row],
                audio_seconds=samples[row] / (stream.sample_rate or 1),
                seconds=ends[row],
                first_audio_seconds=firsts.get(row),
                frame_ms=frame_gaps(begin, stream.mailbox.frame_times)[: frames[row]],
                prompt_positions=first.prompt_positions if first else 0,
                branches=first.branches if first else 1,
                phases=stream.phases,
            )
        )
    return timed


def frame_gaps(begin: float, frame_times: Collection[float]) -> np.ndarray:
    """Return the milliseconds from `begin` to a request's first frame, and then from each frame to the next.

    Pieces that ran side by side have the same times, which count once. Of a very long stream only the newest are known.
    """
    times = sorted({moment for moment in frame_times if moment})
    return 1e3 * np.diff(times if len(frame_times) == KEPT_FRAME_TIMES else [begin, *times])


def speed_metrics(pipeline: Pipeline, batches: Sequence[Sequence[TimedRequest]], peak: PeakMemory) -> Metrics:
    """Percentiles over the requests that made a frame, and over the gaps between all their frames."""
    requests, info = [request for batch in batches for request in batch if request.frames], pipeline.info
    gaps = np.concatenate([np.zeros(0), *(request.frame_ms[1:] for request in requests)])
    first_audio = [1e3 * request.first_audio_seconds for request in requests if request.first_audio_seconds]
    totals = [1e3 * request.seconds for request in requests]
    metrics = {
        "ms_per_frame": _percentile([request.ms_per_frame for request in requests]),
        **{f"ms_per_frame_p{share}": _percentile(gaps, share) for share in (50, 95, 99)},
        "times_real_time": _percentile([r.audio_seconds / r.seconds for r in requests if pipeline.sample_rate]),
        "frames_per_s": _percentile([sum(r.frames for r in rs) / max(r.seconds for r in rs) for rs in batches]),
        "first_audio_ms": _percentile(first_audio),
        "first_audio_ms_p95": _percentile(first_audio, 95),
        **{f"request_ms_p{share}": _percentile(totals, share) for share in (50, 95)},
        "peak_memory_mb": peak.megabytes(),  # before a test of the device adds to it
        "weights_mb": info.weight_bytes / MEGABYTE,
    }
    if info.streamed_bytes:
        metrics["streamed_mb"] = info.streamed_bytes / MEGABYTE
        metrics["upload_gb_per_s"] = 1e3 * info.uploaded_bytes_per_frame / gaps.mean() / GIGABYTE if len(gaps) else None
        link = pipeline.client.call(MeasureCopyRate(from_host=True))
        metrics["link_gb_per_s"] = link and link / GIGABYTE
    return metrics


def _percentile(values: Sequence[float] | np.ndarray, share: int = 50) -> float | None:
    """One value has a median, and no tail."""
    fewest = 1 if share == 50 else 2
    return float(np.percentile(values, share)) if len(values) >= fewest else None
