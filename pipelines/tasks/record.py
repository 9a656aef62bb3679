"""What a finished run leaves: its files and `result.json`."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ... import __version__
from ...components.runtime.device import GIGABYTE
from ...components.text.subtitles import subrip
from ...components.tracking.run_folder import (
    CODES,
    FRAME_TIMES,
    SCORE,
    SUBTITLES,
    encode_array,
)
from ...components.tracking.tracker import METRIC_KEYS, QUALITY_KEYS, Metrics
from ..contract.results import Phase
from ..pipeline import Pipeline
from .measure import Outcome
from .writer import OutputWriter

RAN_ON = ("checkpoint", "weights", "weights_id", "device", "device_name", "dtype", "graph", "cache", "kernels")
PIECE_KEYS = ("seed", "frames", "finish_reason")  # a book's pieces have more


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
