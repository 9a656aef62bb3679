"""The `logger` group's interface."""

from collections.abc import Mapping
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Content:
    """The keys that hold the user's words and the paths of their files."""

    values: Mapping[str, Any]
    is_private: bool  # the run's input, and so its output, is the user's own and not one of the package's


class Tracker(Protocol):
    def log(self, folder: Path, record: Mapping[str, Any], content: Content) -> str | None:
        """Log a run whose files are saved, and return a line for its summary. It never raises.

        `record` is its result or its failure.
        """


class NoTracker:
    def log(self, folder: Path, record: Mapping[str, Any], content: Content) -> None:
        return None
