"""Where each microsecond of one stream's frame goes, against the time to read its weights. It needs a GPU.

python -m benchmarks.frame_profile model=qwen3_tts_1.7b

Kernels overlap, so each is charged the time from the end of the one before to its own end. The persistent kernel
is turned off, since it is one launch for a whole stack.
"""

import sys
from collections import defaultdict
from unittest.mock import patch

import numpy as np

from benchmarks.wide_profile import kernel_times
from stepgraph.cli.assemble import build_pipeline
from stepgraph.components.kernels.fused import kernels as fused
from stepgraph.components.runtime.memory import measure_bandwidth
from tests.support import composed, engine_of

POSITION = 110  # the middle of the benchmark's request


def launches_of(step):
    """Each fused kernel in turn: its name, its part of the frame, and the bytes of its weights."""
    launches = []

    def note(kernel, grid, *args, **options):
        weight = dict(zip(kernel.arg_names, args, strict=False)).get("weight")
        shape = "" if weight is None else f" {weight.shape[1]} to {len(weight)}"
        part = f"{stage.name.rstrip('0123456789 ')}: {kernel.__name__}{shape}"
        launches.append((kernel.__name__, part, 0 if weight is None else weight.nbytes))
        launch(kernel, grid, *args, **options)

    launch = fused.launch_kernel
    with patch.object(fused, "launch_kernel", note):
        for stage in step.stages:
            for segment in stage.segments:
                segment.run()
    return launches


def report(runner, step, rate):
    with runner.stream.active():
        runner.rows.start([0], position=POSITION, min_frames=99, max_frames=99, noise_key=0)
        launches, totals = launches_of(step.step), defaultdict(lambda: np.zeros(3))
    for name, microseconds in kernel_times(runner.stream, step):
        _, part, size = launches.pop(0) if launches and name == launches[0][0] else (name, "torch's own", 0)
        for key in (part, "all"):
            totals[key] += 1, microseconds, 1e6 * size / rate
    assert not launches
    for part, (count, taken, floor) in totals.items():
        print(f"{part:<48}{count:5.0f} kernels {taken:7.0f} us, floor {floor:5.0f}")


def profile(pipeline):
    engine_of(pipeline).stop()  # from here on, this thread runs the steps
    runner = engine_of(pipeline).runner
    report(runner, runner.steps[max(runner.steps)], measure_bandwidth(runner.stream))


if __name__ == "__main__":
    with build_pipeline(composed("model.weights=random", "kernels.persistent=false", *sys.argv[1:])) as loaded:
        profile(loaded)
