"""Compile every pipeline's kernels at the real shapes for a card that need not be here, and check that they fit it.

python -m benchmarks.compile_real_shapes 80 86 89 90 120

With `--few` it takes only four forms of each kernel.
"""

import math
import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget

from stepgraph import Eager
from stepgraph.cli.assemble import build_pipeline
from stepgraph.components.graph.placement import Placement
from stepgraph.components.graph.runner import Runner
from stepgraph.components.kernels.fused.kernels import FusedKernels
from stepgraph.components.loading.weights import RandomWeights, WeightReader
from stepgraph.components.runtime.streams import CudaStream
from stepgraph.pipelines.engine.runner import ModelRunner
from stepgraph.pipelines.models.yue2.acoustic_decoder import Flow
from tests.support import composed

META = torch.device("meta")
MAKE_RUNNER = Runner.__init__
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}  # the most that one program can have
SETUPS = [
    "model=qwen3_tts_0.6b_base cache=windowed",
    "model=qwen3_tts_1.7b batch.rows=256",
    "model=qwen3_tts_1.7b model.quantize=int8 batch.rows=32 cache=flash",
    "model=qwen3_tts_1.7b cache.dtype=int8 batch.rows=256",
    "pipeline=lm cache=flash cache.dtype=int8",
    "dtype=float32",
    "model=csm_1b batch.rows=4",
    "model=pocket_tts batch.rows=4",
    "pipeline=dialogue batch.rows=4",
    "pipeline=music",
    "pipeline=music model=mrt2_base",
    "pipeline=song",
    "pipeline=lm",
    "model=orpheus_3b",
    "model=voxcpm2 batch.rows=4",
]


class OfflineDriver:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: capability  # Triton keeps its kernels by device
        self.get_current_stream = lambda device: 0


def compile_only(compiled, most=math.inf):
    """In place of `kernel[grid]`, for the first `most` forms of each kernel."""
    forms = defaultdict(set)

    def compile_kernel(kernel, grid, *args, **options):
        if len(forms[kernel]) < most:
            binary = kernel.warmup(*args, grid=grid, **options)
            compiled[binary.hash] = binary
            forms[kernel].add(binary.hash)

    return lambda kernel, grid: partial(compile_kernel, kernel, grid)


def run_once(runner, step, policy, stream):
    MAKE_RUNNER(runner, step, Eager(), stream)
    runner()


def compile_song(model, setup, kernels):
    latents, reader = torch.zeros(300, 64, device=META), WeightReader(model.source, META, setup.dtype)
    flow = Flow.read(model.config, reader)
    next(flow.solve(kernels, latents, flow.decoder.new_cache(1, 400).storage[:, :, 0], 1))
    list(setup.codec.read_decoder(setup.codec.reader(META, setup.dtype), 1).tiles(kernels, latents))


def compile_all(capability, setups, most=math.inf):
    """On the meta device, with every step run once in place of its capture."""
    triton.runtime.driver.set_active(OfflineDriver(capability))
    Runner.__init__, RandomWeights.fill, compiled = run_once, lambda *_: None, {}
    triton.JITFunction.__getitem__ = compile_only(compiled, most)
    for overrides in setups:
        pipeline = build_pipeline(composed("model.weights=random", "device=cpu", *overrides.split()))
        model, stream, placement = pipeline.model, CudaStream(META), Placement(META)
        setup = replace(pipeline.setup, device=META, dtype=torch.float32 if "float32" in overrides else torch.bfloat16)
        kernels = FusedKernels(pdl=capability >= 90, exact=setup.dtype == torch.float32, hopper=capability == 90)
        output = model.load_output(setup, kernels, placement, stream)
        if (ring := ModelRunner(model, setup, kernels, stream, placement, output).ring) is not None:
            output.capture(ring)
        if pipeline.name == "song":
            compile_song(model, setup, kernels)
    return list(compiled.values())


if __name__ == "__main__":
    chosen = [argument for argument in sys.argv[1:] if "=" in argument] or SETUPS
    for card in (int(argument) for argument in sys.argv[1:] if argument.isdigit()):
        binaries = compile_all(card, chosen, 4 if "--few" in sys.argv else math.inf)
        most = max(binary.metadata.shared for binary in binaries) / 1024
        names = " ".join(sorted({binary.name for binary in binaries}))
        print(
            f"sm_{card}: {len(binaries)} kernels, at most {most:g} of {SHARED_KIB[card]} KiB of shared memory: {names}"
        )
        assert most <= SHARED_KIB[card]
        assert all(("griddepcontrol.wait" in binary.asm["ptx"]) == (card >= 90) for binary in binaries)
