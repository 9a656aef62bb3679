"""What a finished run leaves: its files, `result.json`, and the summary on the terminal."""

import re
import shlex
import statistics
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ... import __version__
from ...components.runtime.device import GIGABYTE
from ...components.text.subtitles import subrip
from ...components.tracking.run_folder import (
    AUDIO,
    CODES,
    FRAME_TIMES,
    SCHEDULE,
    SCORE,
    SUBTITLES,
    TEXT,
    TRACE,
    UTTERANCES,
    RunFolder,
    encode_array,
)
from ...components.tracking.tracker import METRIC_KEYS, QUALITY_KEYS, Metrics
from ..contract.results import Phase
from ..pipeline import Pipeline
from .measure import Outcome
from .profile import stage_lines
from .writer import OutputWriter

RAN_ON = ("checkpoint", "weights", "weights_id", "device", "device_name", "dtype", "graph", "cache", "kernels")
METRIC_LINES = {  # each part is shown if the run has its figures
    "speed": (
        "{ms_per_frame:.2f} ms a frame",
        "p50 {ms_per_frame_p50:.2f}, p95 {ms_per_frame_p95:.2f}, p99 {ms_per_frame_p99:.2f}",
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
PIECE_KEYS = ("seed", "frames", "finish_reason")  # a book's pieces have more
SHOWN_CHARACTERS = 2000


def show_phase(bar: tqdm, phases: Sequence[Phase]) -> None:
    """Of the one that runs."""
    phase = next((phase for phase in phases if phase.finish_reason is None), None)
    if phase is None or bar.disable:
        return
    if bar.desc != phase.name:
        bar.desc, bar.unit = phase.name, f" {phase.unit}"
        bar.reset()
    bar.total = phase.total
    bar.update(phase.done - bar.n)


def phase_figures(runs: Sequence[Sequence[Phase]], gb_per_s: float | None) -> dict[str, dict[str, Any]]:
    """For runs of one request, with the median of their times. `gb_per_s` is the device's, if it was measured."""
    figures = {}
    for same in zip(*runs, strict=True):
        phase, seconds = same[0], statistics.median(phase.seconds for phase in same)
        gigabytes = phase.bytes_read and phase.bytes_read / GIGABYTE
        numbers = {
            "seconds": seconds,
            "gb_read": gigabytes,
            "times_floor": gigabytes and gb_per_s and seconds * gb_per_s / gigabytes,
            "tflop_per_s": phase.operations / seconds / 1e12 if phase.operations and phase.finish_reason else None,
        }
        figures[phase.name] = {
            "done": phase.done,
            "unit": phase.unit,
            "finish_reason": phase.finish_reason or "cancelled",
            **{key: None if value is None else round(value, 4) for key, value in numbers.items()},
        }
    return figures


def phase_lines(figures: Mapping[str, Mapping[str, Any]]) -> str:
    lines = []
    for name, phase in figures.items():
        parts = ["{:<9}{seconds:8.2f} s  {done} {unit}".format(name, **phase)]
        parts += [phase["finish_reason"]] if phase["finish_reason"] != "end" else []
        parts += [f"{phase['times_floor']:.2f}x the floor"] if phase["times_floor"] else []
        parts += [f"{phase['tflop_per_s']:.3g} TFLOP/s"] if phase["tflop_per_s"] else []
        lines.append("; ".join(parts))
    return "\n".join(lines)


def output_files(writer: OutputWriter) -> dict[str, bytes | Path]:
    files: dict[str, bytes | Path] = {**writer.finish()}
    if writer.timestamps:
        files[SUBTITLES] = subrip(writer.timestamps, writer.seconds).encode()
    if writer.score:
        files[SCORE] = writer.score.encode()
    return files


def files_of(outcome: Outcome, writer: OutputWriter, is_silent: bool) -> dict[str, bytes | Path]:
    files = {
        **output_files(writer),
        **outcome.files,
        FRAME_TIMES: encode_array(outcome.saved.frame_ms.astype(np.float32)),
    }
    return {name: file for name, file in files.items() if name in (CODES, FRAME_TIMES) or not is_silent}


def result_of(pipeline: Pipeline, outcome: Outcome, writer: OutputWriter) -> dict[str, Any]:
    """Of the user's text it holds only the words of any timestamps, and the ids of any score."""
    saved, info = outcome.saved, pipeline.info
    metrics = {key: outcome.metrics.get(key) for key in METRIC_KEYS}
    phases = phase_figures(outcome.repeated_phases or [saved.phases], metrics["device_gb_per_s"])
    chapters = [{"start": each.start, "end": each.end} for each in outcome.tags.chapters]
    return {
        "pipeline": pipeline.name,
        "frames": saved.frames,
        "finish_reason": saved.finish_reason,
        "pieces": [{key: getattr(piece, key) for key in PIECE_KEYS} for piece in saved.pieces],
        **({"chapters": chapters} if chapters else {}),
        **outcome.record,
        **({"timestamps": writer.timestamps} if pipeline.model.times_words else {}),
        **({"phases": phases, "abc_tokens": writer.abc_tokens} if phases else {}),
        "sample_rate": pipeline.rate_of(saved.request) or None,
        "audio_seconds": saved.audio_seconds if pipeline.sample_rate else None,
        "seed": saved.request.seed,
        "prompt_positions": saved.prompt_positions,
        "rows": outcome.rows,
        **{key: getattr(info, key) for key in RAN_ON},
        "quantize": info.quantize,
        "persistent": info.persistent,
        "notices": list(info.notices),
        "versions": {"stepgraph": __version__, "torch": str(torch.__version__)},
        "metrics": rounded(metrics),
        "repeats": [round(value, 4) for value in outcome.repeats],
    }


def rounded(metrics: Metrics) -> Metrics:
    return {key: value and round(value, 6 if key in QUALITY_KEYS else 4) for key, value in metrics.items()}


def summary_of(result: Mapping[str, Any], folder: RunFolder, written: Collection[str]) -> str:
    """Return what the terminal says of a run, which has `written` the files with these names."""
    sound = result["sample_rate"] is not None
    values = {key: value for key, value in result["metrics"].items() if value is not None}
    values["output"] = "audio" if sound else "token"
    length = "{frames} frames, finish_reason={finish_reason}".format(**result)
    if len(result["pieces"]) > 1:
        length += f", {len(result['pieces'])} pieces"
    if "chapters" in result:
        length += f", {len(result['chapters'])} chapters"
    label, path = ("audio", folder.file(AUDIO)) if sound else ("text", folder.file(TEXT))
    lines = {label: f"none, since the weights are random; the figures are in {folder.path}", "length": length}
    if sound:
        lines["length"] = f"{result['audio_seconds']:.2f} s, {length}"
    if (AUDIO if sound else TEXT) in written:
        lines[label] = str(path) if sound else f"{path}\n{_opening_of(path)}"
    lines["pieces"] = _pieces_line(result)
    extras = {"subtitles": SUBTITLES, "score": SCORE, "sentences": UTTERANCES}
    lines |= {key: str(folder.file(name)) for key, name in extras.items() if name in written}
    lines["phases"] = phase_lines(result.get("phases", {}))
    if SCHEDULE in written:
        lines["replay"] = _replay_command(result, folder)
    noise = f" (random weights: the {'sound' if sound else 'text'} is noise)" if result["weights"] == "random" else ""
    lines["model"] = f"{result['checkpoint']}{noise}"
    lines["engine"] = "{device_name}, {dtype}, graph={graph} cache={cache} kernels={kernels}".format(**result)
    lines["engine"] += f" model.quantize={result['quantize']}" if result.get("quantize") else ""
    lines["engine"] += " cache.dtype=int8" if result.get("settings", {}).get("cache.dtype") == "int8" else ""
    lines["engine"] += f", persistent {' and '.join(result['persistent'])}" if result.get("persistent") else ""
    for label, parts in METRIC_LINES.items():
        lines[label] = "; ".join(filter(None, (_filled(part, values) for part in parts)))
    if "stage_ms" in result:
        lines |= {"stages": stage_lines(result["stage_ms"]), "trace": str(folder.file(TRACE))}
    return "\n".join(summary_line(label, text) for label, text in lines.items() if text)


def _pieces_line(result: Mapping[str, Any]) -> str:
    pieces = result["pieces"]
    counts = {
        "kept from an earlier run": len(pieces) - result.get("pieces_made", len(pieces)),
        "took another seed": sum(piece.get("attempts", 1) > 1 and not piece["fault"] for piece in pieces),
        "still bad": sum(bool(piece.get("fault")) for piece in pieces),
    }
    return "; ".join(f"{count} {what}" for what, count in counts.items() if count > 0)


def _replay_command(result: Mapping[str, Any], folder: RunFolder) -> str:
    """The schedule opens with every control, so the user's own inputs are not needed."""
    overrides = [*result["preset"], *result["overrides"]]
    kept = [override for override in overrides if not re.match(r"[+~]*(task|max_frames)\b", override)]
    replay = [f"input.schedule_file={folder.file(SCHEDULE)}", f"max_frames={result['frames']}"]
    return shlex.join(["stepgraph", *kept, *replay, *result["flags"]])


def summary_line(label: str, text: str) -> str:
    return f"{label:<11}" + text.replace("\n", "\n" + " " * 11)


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
