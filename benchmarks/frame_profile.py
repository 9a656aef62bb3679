"""Where each microsecond of a frame goes, against the time to read its weights. It needs a GPU.

python -m benchmarks.frame_profile model=qwen3_tts_1.7b

Kernels overlap, so each is charged the time from the end of the one before to its own end.
"""

import json
import sys
from collections import defaultdict
from itertools import pairwise

from stepgraph import SpeechRequest
from stepgraph.cli.assemble import build_pipeline
from stepgraph.components.runtime.memory import measure_bandwidth
from stepgraph.pipelines.tasks.profile import traced
from tests.support import composed

POSITION, REPLAYS = 110, 20  # the middle of the benchmark's request
LAYER = ("QKV", "attention", "output", "gate and up", "down")
FUSED = ("gemv", "split_k", "gemm", "attend", "sample")


def kernels_of_a_frame(network):
    """The part that each fused kernel belongs to, in their order, and the bytes of its weights."""

    def stack(name, decoder):
        for layer in decoder.layers:
            linears = (layer.qkv, None, layer.attention_out, layer.up, layer.down)
            yield from (
                (f"{name}: {part}", linear.weight.nbytes if linear else 0)
                for part, linear in zip(LAYER, linears, strict=True)
            )

    yield from (("text projection", linear.weight.nbytes) for linear in network.text_projection)
    yield from stack("backbone", network.backbone)
    yield from [("heads", network.depth_projection.weight.nbytes)] if network.depth_projection else []
    for head in network.heads:
        yield from stack("depth", head.depth) if head.depth else ()
        yield from [("heads", head.linear.weight.nbytes), ("draws", 0)]


def main(overrides):
    with build_pipeline(composed("model.weights=random", *overrides)) as talker:
        talker.generate(SpeechRequest("Warm.", min_frames=POSITION, max_frames=POSITION))
        engine = talker.engine
        engine.settle()
        engine.stop()  # from here on, this thread runs the steps
        step, stream = engine.runner.steps[1, 1], engine.stream
        with stream.active():
            engine.runner.rows.start([0], position=POSITION - REPLAYS // 2, min_frames=99, max_frames=99, noise_key=0)
            trace = traced(talker.device, lambda: [step() for _ in range(REPLAYS)] and stream.synchronize())
        parts, rate = list(kernels_of_a_frame(engine.runner.network)), measure_bandwidth(stream)
    events = (event for event in json.loads(trace)["traceEvents"] if event.get("cat") == "kernel")
    ends = sorted((event["ts"] + event["dur"], event["name"]) for event in events)
    per_frame = round(len(ends) / REPLAYS)
    ends, fused = ends[-per_frame * (REPLAYS // 2) - 1 :], iter(parts * (REPLAYS // 2))
    totals = defaultdict(lambda: [0, 0, 0])
    for (before, _), (end, name) in pairwise(ends):
        part, size = next(fused) if name.startswith(FUSED) else ("torch's own", 0)
        for key in (part, "all"):
            totals[key] = [
                a + b / (REPLAYS // 2) for a, b in zip(totals[key], (1, end - before, 1e6 * size / rate), strict=True)
            ]
    assert next(fused, None) is None
    for part, (count, taken, floor) in totals.items():
        print(f"{part:<24}{count:5.0f} kernels {taken:7.0f} us, floor {floor:5.0f}")


if __name__ == "__main__":
    main(sys.argv[1:])
