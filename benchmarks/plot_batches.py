"""Plot a sweep over `batch.rows`: sound made against first audio. It needs matplotlib.

python -m benchmarks.plot_batches SWEEP_FOLDER docs/batches.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def point(path):
    result = json.loads(path.read_text(encoding="utf-8"))
    metrics = result["metrics"]
    frame_seconds = metrics["times_real_time"] * metrics["ms_per_frame"] / 1e3
    return metrics["first_audio_ms"], metrics["frames_per_s"] * frame_seconds, result["rows"]


if __name__ == "__main__":
    points = sorted(map(point, Path(sys.argv[1]).rglob("result.json")))
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    axes.plot(*zip(*(each[:2] for each in points), strict=True), marker="o")
    for first_audio, rate, rows in points:
        axes.annotate(f"{rows} row{'s' * (rows > 1)}", (first_audio, rate), (7, -9), textcoords="offset points")
    axes.set(xlabel="First audio, median, ms", ylabel="All rows' sound, times real time", ylim=(-100, None))
    axes.set_xlim(0, 1.15 * points[-1][0])
    axes.grid(alpha=0.3)
    figure.savefig(sys.argv[2], metadata={"Date": None})
