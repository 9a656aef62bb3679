"""Each shipped backbone and depth loop alone, with the persistent kernel and without it. It needs a Hopper card.

python -m benchmarks.persistent_stacks [NAME ...]

It prints the median microseconds of one graph replay, after other data has filled L2. The weights are random.
"""

import statistics
import sys
from dataclasses import replace
from functools import partial

import torch

from stepgraph import StaticCache, TritonKernels
from tests.stacks import Sizes, backbone_pass, depth_loop, run_joined

POSITION = 110
REPLAYS = 7
TOKENS = (1, 2, 3, 4, 6, 8)
NARROW = Sizes(width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072)
WIDE = replace(NARROW, width=2048, mlp=6144)
BACKBONES = {  # with their layers
    "0.6B backbone": (NARROW, 28),
    "1.7B backbone": (WIDE, 28),
    "Dia2 1B backbone": (replace(NARROW, mlp=6144), 30),
    "VoxCPM2 backbone": (replace(WIDE, kv_heads=2, head_norms=False), 28),
    "CSM backbone": (Sizes(width=2048, heads=32, kv_heads=8, head_dim=64, mlp=8192, head_norms=False), 16),
}
DEPTH_LOOPS = {
    "Qwen3-TTS depth": (NARROW, {"layers": 5, "passes": 15}),
    "Dia2 depth": (replace(NARROW, heads=8), {"layers": 4, "passes": 31, "branches": 2, "adds": True, "filter_k": 50}),
    "CSM depth": (replace(NARROW, heads=8, kv_heads=2, mlp=8192, head_norms=False), {"layers": 4, "passes": 31}),
}


def backbone_segments(name, tokens, int8, kernels, device, position=POSITION):
    """The backbone's segments with the persistent kernel, and with the other kernels."""
    sizes, layers = BACKBONES[name]
    options = {"layers": layers, "capacity": max(position + 16, StaticCache.capacity), "paged": tokens > 1}
    backbone = backbone_pass(replace(sizes, int8=int8), [position] * tokens, device, **options)
    return kernels.bind_backbone(backbone), backbone.unroll(kernels)


def depth_segments(name, tokens, int8, kernels, device):
    sizes, options = DEPTH_LOOPS[name]
    sequences = tokens // options.get("branches", 1)
    loop = depth_loop(replace(sizes, int8=int8), sequences, kernels, device, **options)
    return [
        [segment for own in passes for segment in own] for passes in (kernels.bind_depth(loop), loop.unroll(kernels))
    ]


def segments_of(name, *arguments):
    return (backbone_segments if name in BACKBONES else depth_segments)(name, *arguments)


def captured(run):
    run()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    run()
    graph.capture_end()
    return graph


def microseconds(graph, spoiler):
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(REPLAYS)]
    for begin, end in events:
        spoiler.max()
        begin.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(1e3 * begin.elapsed_time(end) for begin, end in events)


def compare(names):
    device = torch.device("cuda", 0)
    kernels = TritonKernels(persistent=True).select(device, torch.bfloat16)[0]
    spoiler = torch.ones(2**26, device=device)
    print(torch.cuda.get_device_name(device))
    for name in names:
        branches = DEPTH_LOOPS[name][1].get("branches", 1) if name in DEPTH_LOOPS else 1
        for int8 in (False, True):
            for tokens in (tokens for tokens in TOKENS if tokens % branches == 0):
                both = segments_of(name, tokens, int8, kernels, device)
                persistent, others = (microseconds(captured(partial(run_joined, own)), spoiler) for own in both)
                print(f"{name}{', int8' * int8}, {tokens} tokens: persistent {persistent:.0f}, others {others:.0f}")


if __name__ == "__main__":
    with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream()):
        compare(sys.argv[1:] or [*BACKBONES, *DEPTH_LOOPS])
