"""`task=benchmark`."""

from dataclasses import replace

from tqdm import tqdm

from stepgraph.components.errors import check_integer
from stepgraph.components.runtime.device import measure_bandwidth
from stepgraph.pipelines.pipeline import Pipeline, Request
from stepgraph.pipelines.tasks.measure import Metrics, Outcome, TimedRequest, speed_metrics, timed_load, timed_request

DEFAULT_FRAMES = 125
GIGABYTE = 1e9


class Benchmark:
    """Times the `stream` call that users make, with nothing kept from one request to the next.

    Unless `min_frames` is given, the end of speech is barred, so that every configuration makes as many frames.
    """

    name = "benchmark"

    def __init__(self, *, warmup: int = 1, repeats: int = 10) -> None:
        check_integer("task.warmup", warmup, 0, 10_000)
        check_integer("task.repeats", repeats, 1, 10_000)
        self.warmup, self.repeats = warmup, repeats

    def run(self, pipeline: Pipeline, request: Request, started: float) -> Outcome:
        frames = request.max_frames or max(request.min_frames or 0, DEFAULT_FRAMES)
        request = replace(
            request, max_frames=frames, min_frames=frames if request.min_frames is None else request.min_frames
        )
        startup = timed_load(pipeline, started)
        count = self.warmup + self.repeats
        with tqdm(desc="benchmarking", total=count * frames, unit=" frames", leave=False, disable=None) as progress:
            timed = [timed_request(pipeline, request, progress.update) for _ in range(count)][self.warmup :]
        metrics = speed_metrics(pipeline, timed)  # reads the peak memory, before the bandwidth test adds to it
        return Outcome(
            timed[-1].generation, metrics | _against_floor(pipeline, timed[-1], metrics["ms_per_frame"]) | startup
        )


def _against_floor(pipeline: Pipeline, request: TimedRequest, ms_per_frame: float | None) -> Metrics:
    """The floor is the time to read a frame's weights and cache once, at the rate of a large copy on this device."""
    info = pipeline.info
    frame_bytes = info.weight_bytes_per_frame + request.mean_position * info.cache_bytes_per_position
    bandwidth = measure_bandwidth(pipeline.device)
    floor_ms = 1e3 * frame_bytes / bandwidth
    return {
        "gb_per_frame": frame_bytes / GIGABYTE,
        "achieved_gb_per_s": ms_per_frame and 1e3 * frame_bytes / ms_per_frame / GIGABYTE,
        "device_gb_per_s": bandwidth / GIGABYTE,
        "floor_ms_per_frame": floor_ms,
        "times_floor": ms_per_frame and ms_per_frame / floor_ms,
    }
