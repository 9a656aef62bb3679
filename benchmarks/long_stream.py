"""Ten minutes of the larger model with a change every second: `python -m benchmarks.long_stream`."""

import re
import time
from pathlib import Path

import numpy as np
import torch

from stepgraph import Music, MusicRequest
from stepgraph.cli.assemble import build
from tests.support import composed

FRAMES_PER_SECOND, SECONDS = 25, 600


def memory_mb():
    resident = re.search(r"VmRSS:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return f"device {torch.cuda.memory_reserved() / 1e6:.0f} MB, host {int(resident[1]) / 1e3:.0f} MB"


if __name__ == "__main__":
    model = build(composed("pipeline=music", "model=mrt2_base", "model.weights=random"), "model")
    arrivals = np.zeros(FRAMES_PER_SECOND * SECONDS)
    with Music(model, device="cuda").load() as music, music.stream(MusicRequest()) as stream:
        for frame in range(len(arrivals)):
            next(stream)
            arrivals[frame] = time.perf_counter()
            second, rest = divmod(frame, FRAMES_PER_SECOND)
            if not rest:
                stream.steer(prompt=f"style {second}", notes=[40 + second % 40], flush=second % 2 == 0)
            if not rest and second in (10, SECONDS - 1):
                print(f"at {second} s: {memory_mb()}")
    print(
        "ms between frames: p50 {:.2f}, p99 {:.2f}, worst {:.2f}".format(
            *np.percentile(1e3 * np.diff(arrivals), [50, 99, 100])
        )
    )
