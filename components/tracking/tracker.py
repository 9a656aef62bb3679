"""The `logger` group's interface."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

Metrics = dict[str, float | None]

METRIC_KEYS = (
    *("ms_per_frame", "ms_per_frame_p50", "ms_per_frame_p95", "ms_per_frame_p99", "times_real_time", "frames_per_s"),
    *("first_audio_ms", "first_audio_ms_p95", "request_ms_p50", "request_ms_p95"),
    *("peak_memory_mb", "weights_mb", "streamed_mb", "upload_gb_per_s", "link_gb_per_s"),
    *("gb_per_frame", "achieved_gb_per_s", "device_gb_per_s", "floor_ms_per_frame", "times_floor"),
    *("startup_s", "load_s"),
)


class Tracker(Protocol):
    def log(self, folder: Path, record: Mapping[str, Any], content: Mapping[str, Any]) -> str | None:
        """Log a run whose files are saved, and return a line for its summary. It never raises.

        `record` is its result or its failure, and `content` the keys that hold the user's words.
        """


class NoTracker:
    def log(self, folder: Path, record: Mapping[str, Any], content: Mapping[str, Any]) -> None:
        return None
