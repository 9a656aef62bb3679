"""Where a wide batch's time goes: one step, one pass of the codec and one of prefill, each alone. It needs a GPU.

python -m benchmarks.wide_profile model=qwen3_tts_1.7b batch.rows=256

Kernels overlap, so each is charged the time from the end of the one before to its own end.
"""

import json
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np

from stepgraph.cli.assemble import build_pipeline, build_requests
from stepgraph.components.codecs.output import Chunks
from stepgraph.pipelines.engine.prefill import LONGEST_PASS, Extent
from stepgraph.pipelines.tasks.profile import traced
from tests.support import composed, engine_of

FRAMES, POSITION, PROMPT, REPLAYS = 125, 100, 32, 6
LIBRARY = ("nvjet", "cutlass", "sm90", "cublas")


def kernel_times(stream, run):
    """Each kernel of one run, with its microseconds."""
    with stream.active():
        trace = traced(stream.device, lambda: [run() for _ in range(REPLAYS)] and stream.synchronize())
    events = (event for event in json.loads(trace)["traceEvents"] if event.get("cat") == "kernel")
    ends = sorted((event["ts"] + event["dur"], event["name"]) for event in events)
    count = round(len(ends) / REPLAYS)
    gaps = np.diff([end for end, _ in ends[-3 * count - 1 :]]).reshape(3, count)
    return [(name, gap) for (_, name), gap in zip(ends[-count:], np.median(gaps, 0), strict=True)]


def report(title, times):
    groups = defaultdict(list)
    for name, microseconds in times:
        is_library = any(mark in name for mark in LIBRARY)
        groups["cuBLAS" if is_library else name if name.isidentifier() else "torch's own"].append(microseconds)
    parts = ", ".join(f"{name} {sum(own):.0f} ({len(own)})" for name, own in groups.items())
    print(f"{title}: {sum(map(sum, groups.values())):.0f} us. {parts}")


def profile(pipeline, request):
    rows, engine = pipeline.info.rows, engine_of(pipeline)
    pipeline.generate([replace(request, min_frames=FRAMES, max_frames=FRAMES)] * rows)  # which fills the block tables
    engine.settle()
    engine.stop()  # from here on, this thread runs the steps
    runner, output, slots = engine.runner, engine.output, np.arange(rows)
    with engine.stream.active():
        runner.rows.start(slots, position=POSITION, min_frames=999, max_frames=999, noise_key=0)
    frames, ids = output.chunk_frames, np.zeros((PROMPT, runner.network.streams), np.int64)
    decoded = slots[: output.most_rows(frames)]
    chunks = Chunks(decoded, np.full_like(decoded, POSITION), np.full_like(decoded, frames), decoded, frames, decoded)
    prompts = [Extent(row, ids) for row in slots[: LONGEST_PASS // PROMPT]]
    return {
        f"A step of {rows} rows": kernel_times(engine.stream, lambda: runner.decode(slots)),
        f"The codec, {len(decoded)} rows of {frames} frames": kernel_times(
            output.stream, lambda: output.launch(chunks)
        ),
        f"Prefill, {len(prompts)} prompts of {PROMPT}": kernel_times(
            engine.stream, lambda: list(runner._passes(prompts))
        ),
    }


if __name__ == "__main__":
    config = composed("model.weights=random", *sys.argv[1:])
    with build_pipeline(config) as loaded:
        for part in profile(loaded, build_requests(config, loaded, {})[0].request).items():
            report(*part)
