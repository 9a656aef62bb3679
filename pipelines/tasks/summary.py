"""What the terminal says at the end of a run."""

import re
import shlex
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...components.terminal import summary_line
from ...components.tracking.run_folder import (
    AUDIO,
    RESULT,
    SCHEDULE,
    SCORE,
    SUBTITLES,
    TEXT,
    TRACE,
    UTTERANCES,
    RunFolder,
)
from ...components.wording import counted, duration
from .profile import stage_lines

METRIC_LINES = {  # each part is shown if the run has its figures
    "speed": (
        "{ms_per_frame:.2f} ms a frame",
        "gaps between frames: p50 {ms_per_frame_p50:.2f}, p95 {ms_per_frame_p95:.2f}, p99 {ms_per_frame_p99:.2f}",
        "{times_real_time:.3g}x real time",
        "{frames_per_s:.4g} frames a second",
    ),
    "latency": (
        "first {output} in {first_audio_ms:.1f} ms",
        "p95 {first_audio_ms_p95:.1f}",
        "a request in {request_ms_p50:.0f} ms, p95 {request_ms_p95:.0f}",
    ),
    "bandwidth": (
        "{achieved_gb_per_s:.0f} of {device_gb_per_s:.0f} GB/s",
        "{times_floor:.2f}x the floor of {floor_ms_per_frame:.2f} ms a frame",
    ),
    "words": (
        "{word_error_rate:.1%} wrong ({word_error_rate_low:.1%} to {word_error_rate_high:.1%})",
        "{cut_or_looped:.0%} of requests cut or looped, {failed_requests:.0%} failed",
        "speaker similarity {speaker_similarity:.3f}",
    ),
    "divergence": ("KL {kl_divergence:.6f} nats from the exact strategy", "top-1 agreement {top1_agreement:.1%}"),
    "streaming": ("{streamed_mb:.4g} MB of weights", "{upload_gb_per_s:.1f} of the link's {link_gb_per_s:.1f} GB/s"),
    "footprint": ("start-up {startup_s:.1f} s", "peak memory {peak_memory_mb:.0f} MB", "weights {weights_mb:.0f} MB"),
}
OTHER_FILES = {"subtitles": SUBTITLES, "score": SCORE, "sentences": UTTERANCES}
ENDINGS = {"end": "", "max_frames": "stopped at max_frames", "cancelled": "stopped by an interrupt"}
SHOWN_CHARACTERS = 2000


@dataclass
class Summary:
    """The lines that end a run. They lead with the file that was asked for, its length and the time taken."""

    result: Mapping[str, Any]  # as in `result.json`
    folder: RunFolder
    written: Collection[str]  # the names of the run's files
    started: float  # by `time.perf_counter`
    shows_figures: bool  # the run was made for its measurements
    remarks: Mapping[str, str] = field(default_factory=dict)  # the task's own lines, by their labels
    asked_for: str | None = None  # what was written for `output.path`

    def text(self) -> str:
        """Return all the lines. The time taken runs until this call."""
        result = self.result
        lines = {
            "audio" if self._is_sound else "text": self._output(),
            "length": self._length(),
            "time": self._time(),
            "pieces": self._pieces(),
        }
        lines |= {label: str(self.folder.file(name)) for label, name in OTHER_FILES.items() if name in self.written}
        if SCHEDULE in self.written:
            lines["replay"] = self._replay_command()
        lines |= self.remarks
        lines["model"] = result["checkpoint"]
        if result["weights"] == "random":
            lines["model"] += f" (random weights: the {'sound' if self._is_sound else 'text'} is noise)"
        lines["engine"] = self._engine()
        if self.shows_figures:
            lines |= self._figures()
        if self.asked_for is not None:
            lines["original"] = str(self.folder.file(AUDIO))
        lines["details"] = str(self.folder.file(RESULT))
        return "\n".join(summary_line(label, text) for label, text in lines.items() if text)

    @property
    def _is_sound(self) -> bool:
        return self.result["sample_rate"] is not None

    def _output(self) -> str:
        name = AUDIO if self._is_sound else TEXT
        if name not in self.written:
            return "none, since the weights are random"
        path = self.folder.file(name)
        if not self._is_sound:
            return f"{path}\n{_opening_of(path)}"
        return self.asked_for or str(path)

    def _length(self) -> str:
        result = self.result
        parts = [duration(result["audio_seconds"]) if self._is_sound else counted(result["frames"], "token")]
        if self.shows_figures and self._is_sound:
            parts.append(counted(result["frames"], "frame"))
        if "chapters" in result:
            parts.append(counted(len(result["chapters"]), "chapter"))
        if len(result["pieces"]) > 1:
            parts.append(counted(len(result["pieces"]), "piece"))
        reason = result["finish_reason"]
        parts.append(ENDINGS.get(reason, f"with a part cut short (finish_reason={reason})"))
        return ", ".join(filter(None, parts))

    def _time(self) -> str:
        metrics = self.result["metrics"]
        line = duration(time.perf_counter() - self.started)
        if metrics["startup_s"] is not None:
            line += f", of which {duration(metrics['startup_s'])} was start-up"
        if metrics["times_real_time"] is not None and not self.shows_figures:
            line += f"; generated at {metrics['times_real_time']:,.1f}x real time"
        return line

    def _pieces(self) -> str:
        pieces = self.result["pieces"]
        counts = {
            "kept from an earlier run": len(pieces) - self.result.get("pieces_made", len(pieces)),
            "retried with another seed": sum(piece.get("attempts", 1) > 1 and not piece["fault"] for piece in pieces),
            "still bad": sum(bool(piece.get("fault")) for piece in pieces),
        }
        return "; ".join(f"{count} {what}" for what, count in counts.items() if count > 0)

    def _replay_command(self) -> str:
        """The schedule opens with every control, so the user's own inputs are not needed."""
        result = self.result
        overrides = [*result["preset"], *result["overrides"]]
        kept = [override for override in overrides if not re.match(r"[+~]*(task|max_frames)\b", override)]
        replay = [f"input.schedule_file={self.folder.file(SCHEDULE)}", f"max_frames={result['frames']}"]
        return shlex.join(["stepgraph", *kept, *replay, *result["flags"]])

    def _engine(self) -> str:
        result = self.result
        line = "{device_name}, {dtype}, graph={graph} cache={cache} kernels={kernels}".format(**result)
        if result["quantize"]:
            line += f" model.quantize={result['quantize']}"
        if result["settings"].get("cache.dtype") == "int8":
            line += " cache.dtype=int8"
        if result["persistent"]:
            line += f", persistent {' and '.join(result['persistent'])}"
        return line

    def _figures(self) -> dict[str, str]:
        result = self.result
        values = {key: value for key, value in result["metrics"].items() if value is not None}
        values["output"] = "audio" if self._is_sound else "token"
        lines = {"phases": _phase_lines(result.get("phases", {}))}
        for label, parts in METRIC_LINES.items():
            lines[label] = "; ".join(filter(None, (_filled(part, values) for part in parts)))
        if "stage_ms" in result:
            lines["stages"] = stage_lines(result["stage_ms"])
            lines["trace"] = str(self.folder.file(TRACE))
        return lines


def _phase_lines(figures: Mapping[str, Mapping[str, Any]]) -> str:
    lines = []
    for name, phase in figures.items():
        parts = ["{:<9}{seconds:8.2f} s  {done} {unit}".format(name, **phase)]
        parts += [phase["finish_reason"]] if phase["finish_reason"] != "end" else []
        parts += [f"{phase['times_floor']:.2f}x the floor"] if phase["times_floor"] else []
        parts += [f"{phase['tflop_per_s']:.3g} TFLOP/s"] if phase["tflop_per_s"] else []
        lines.append("; ".join(parts))
    return "\n".join(lines)


def _opening_of(path: Path) -> str:
    """A model's text, without the control characters that a terminal would obey."""
    text = path.read_text(encoding="utf-8").strip()
    shown = "".join(c if c.isprintable() or c == "\n" else " " for c in text[:SHOWN_CHARACTERS])
    return shown if len(text) <= SHOWN_CHARACTERS else f"{shown}..."


def _filled(template: str, values: Mapping[str, object]) -> str | None:
    try:
        return template.format(**values)
    except KeyError:
        return None
