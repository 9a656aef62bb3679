"""`profile=true`: two more requests after a task's own, so that its figures stay clean."""

import statistics
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch

from ..contract.request import Request
from ..engine.messages import StartTimingStages, StopTimingStages
from ..pipeline import Pipeline
from .measure import timed_batch

TIMED_FRAMES, TRACED_FRAMES = 64, 8


def time_stages(pipeline: Pipeline, request: Request, rows: int) -> dict[str, float]:
    """Median milliseconds of the prefill, of each stage of a frame, and of a chunk of the codec."""
    pipeline.client.call(StartTimingStages())
    try:
        timed_batch(pipeline, [request.cut_short(TIMED_FRAMES)] * rows)
    finally:
        milliseconds = pipeline.client.call(StopTimingStages())
    return {name: statistics.median(times) for name, times in milliseconds.items()}


def trace(pipeline: Pipeline, request: Request, rows: int) -> bytes:
    """The opening frames under the pipeline's own policy, in Chrome's trace format."""
    return traced(pipeline.device, lambda: timed_batch(pipeline, [request.cut_short(TRACED_FRAMES)] * rows))


def traced(device: torch.device, run: Callable[[], object]) -> bytes:
    activities = [torch.profiler.ProfilerActivity.CPU]
    if device.type == "cuda":
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    every_thread = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)  # the loop has its own
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        with torch.profiler.profile(activities=activities, experimental_config=every_thread) as profiler:
            run()
        path = Path(scratch, "trace.json")
        profiler.export_chrome_trace(str(path))
        return path.read_bytes()


def stage_lines(stages: dict[str, float]) -> str:
    """Numbered stages, such as `depth 1` to `depth 15`, are added up."""
    groups = defaultdict(list)
    for name, milliseconds in stages.items():
        groups[name.rstrip("0123456789 ")].append(milliseconds)
    outside_frame = {"prefill": "once a request", "codec": "a chunk, beside the frames"}
    frame = sum(sum(times) for name, times in groups.items() if name not in outside_frame)
    return "\n".join(
        f"{name if len(times) == 1 else f'{name} x{len(times)}':<11}{sum(times):9.3f} ms  "
        + outside_frame.get(name, f"{sum(times) / frame:.0%} of a frame")
        for name, times in groups.items()
    )
