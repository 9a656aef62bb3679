"""What a finished run says of itself: `result.json`, and the summary on the terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import stepgraph
from stepgraph.components.tracking.run_folder import AUDIO
from stepgraph.pipelines.pipeline import Pipeline, Request
from stepgraph.pipelines.tasks.measure import Outcome

RAN_ON = ("checkpoint", "weights", "device", "device_name", "dtype", "graph", "cache", "kernels")
METRIC_LINES = {  # each part is shown if the run has its figures
    "speed": (
        "{ms_per_frame:.2f} ms a frame",
        "median {ms_per_frame_median:.2f}, p99 {ms_per_frame_p99:.2f}",
        "{times_real_time:.3g}x real time",
        "first audio in {first_audio_ms:.1f} ms",
    ),
    "bandwidth": (
        "{achieved_gb_per_s:.0f} of {device_gb_per_s:.0f} GB/s",
        "{times_floor:.2f}x the floor of {floor_ms_per_frame:.2f} ms a frame",
    ),
    "footprint": ("start-up {startup_s:.1f} s", "peak memory {peak_memory_mb:.0f} MB", "weights {weights_mb:.0f} MB"),
}


def result_of(task: str, pipeline: Pipeline, request: Request, outcome: Outcome) -> dict[str, Any]:
    """It holds none of the user's text."""
    generation, info = outcome.generation, pipeline.info
    return {
        "task": task,
        "pipeline": pipeline.name,
        "frames": len(generation.codes),
        "finish_reason": generation.finish_reason,
        "sample_rate": generation.sample_rate,
        "audio_seconds": len(generation.audio) / generation.sample_rate,
        "seed": request.seed,
        **{key: getattr(info, key) for key in RAN_ON},
        "notices": list(info.notices),
        "versions": {"stepgraph": stepgraph.__version__, "torch": str(torch.__version__)},
        "metrics": {key: None if value is None else round(value, 4) for key, value in outcome.metrics.items()},
    }


def summary_of(result: Mapping[str, Any], folder: Path) -> str:
    metrics = {key: value for key, value in result["metrics"].items() if value is not None}
    noise = " (random weights: the sound is noise)" if result["weights"] == "random" else ""
    lines = {
        "audio": str(folder / AUDIO),
        "length": "{audio_seconds:.2f} s, {frames} frames, finish_reason={finish_reason}".format(**result),
        "model": f"{result['checkpoint']}{noise}",
        "engine": "{device_name}, {dtype}, graph={graph} cache={cache} kernels={kernels}".format(**result),
    }
    for label, parts in METRIC_LINES.items():
        lines[label] = "; ".join(filter(None, (_filled(part, metrics) for part in parts)))
    return "\n".join(summary_line(label, text) for label, text in lines.items() if text)


def summary_line(label: str, text: str) -> str:
    return f"{label:<11}" + text.replace("\n", "\n" + " " * 11)


def _filled(template: str, metrics: Mapping[str, float]) -> str | None:
    try:
        return template.format(**metrics)
    except KeyError:
        return None
