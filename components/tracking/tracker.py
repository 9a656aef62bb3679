"""The `logger` group's interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

Metrics = dict[str, float | None]

OFFLINE = "offline"  # a tracker's answer begins with this if the run is still to be uploaded
WITH_INTERVALS = ("kl_divergence", "word_error_rate", "speaker_similarity")
QUALITY_KEYS = (  # unlike the others, these can rightly be 0
    *(f"{key}{end}" for key in WITH_INTERVALS for end in ("", "_low", "_high")),
    *("top1_agreement", "word_error_rate_by_sentence", "seed_tts_word_error_rate", "cut_or_looped", "failed_requests"),
)
METRIC_KEYS = (
    *("ms_per_frame", "ms_per_frame_p50", "ms_per_frame_p95", "ms_per_frame_p99", "times_real_time", "frames_per_s"),
    *("first_audio_ms", "first_audio_ms_p95", "request_ms_p50", "request_ms_p95"),
    *("peak_memory_mb", "weights_mb", "streamed_mb", "upload_gb_per_s", "link_gb_per_s"),
    *("gb_per_frame", "achieved_gb_per_s", "device_gb_per_s", "floor_ms_per_frame", "times_floor"),
    *("startup_s", "load_s"),
    *QUALITY_KEYS,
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

    def log_sweep(self, folder: Path, name: str, rows: Sequence[Mapping[str, Any]], content: Content) -> str | None:
        """The same for a sweep's comparison, which has a row for each run."""


class NoTracker:
    def log_sweep(self, folder: Path, name: str, rows: Sequence[Mapping[str, Any]], content: Content) -> None:
        return None

    def log(self, folder: Path, record: Mapping[str, Any], content: Content) -> None:
        return None
