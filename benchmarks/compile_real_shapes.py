"""Compile every pipeline's kernels at the real shapes for a card that need not be here, and check that they fit it.

python -m benchmarks.compile_real_shapes 80 86 89 90 120
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from stepgraph.cli.assemble import build_pipeline
from stepgraph.components.graph.placement import Placement
from stepgraph.components.graph.runner import Runner
from stepgraph.components.kernels.fused.kernels import FusedKernels
from stepgraph.components.loading.weights import RandomWeights
from stepgraph.components.runtime.streams import CudaStream
from stepgraph.pipelines.engine.runner import FrameSteps
from tests.support import composed

META = torch.device("meta")
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}  # the most that one program can have
SETUPS = [
    "model=qwen3_tts_0.6b_base cache=windowed",
    "model=qwen3_tts_1.7b batch.rows=64",
    "model=qwen3_tts_1.7b model.quantize=int8 batch.rows=32 cache=flash",
    "dtype=float32",
    "pipeline=dialogue batch.rows=4",
    "pipeline=music",
    "pipeline=music model=mrt2_base",
    "pipeline=song",
    "pipeline=lm",
]


class OfflineDriver:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: capability  # Triton keeps its kernels by device
        self.get_current_stream = lambda device: 0


class CompileOnly(FusedKernels):
    def __init__(self, pdl, exact, compiled):
        super().__init__(pdl=pdl, exact=exact)
        self._compiled = compiled

    def _launch(self, kernel, grid, *args, **options):
        binary = kernel.warmup(*args, grid=grid, **options, PDL=self.pdl, launch_pdl=self.pdl)
        self._compiled[binary.hash] = binary


def run_once(runner, step, policy, cuda_stream):
    runner.step, runner.graphs, runner._calls = step, [], []
    for segment in step.segments:
        segment.run()


def compile_all(capability, setups):
    """On the meta device, with every step run once in place of its capture."""
    triton.runtime.driver.set_active(OfflineDriver(capability))
    Runner.__init__, RandomWeights.fill, compiled = run_once, lambda *_: None, {}
    for setup in setups:
        pipeline = build_pipeline(composed("model.weights=random", "device=cpu", *setup.split()), ())
        pipeline.device, dtype, cuda_stream = (
            META,
            torch.float32 if "float32" in setup else torch.bfloat16,
            CudaStream(META),
        )
        kernels = CompileOnly(capability >= 90, dtype == torch.float32, compiled)
        parts = pipeline._build(kernels, dtype, cuda_stream, Placement(META))
        FrameSteps(parts.maker, pipeline._graph, cuda_stream)
        if pipeline.name == "song":
            studio, latents = parts.renderer, torch.zeros(300, 64, device=META)
            next(studio._flow.solve(kernels, latents, studio._flow.decoder.new_cache(1, 400).storage[:, :, 0], 1))
            list(studio._vae.tiles(kernels, latents, 1024))
    return list(compiled.values())


if __name__ == "__main__":
    chosen = [argument for argument in sys.argv[1:] if "=" in argument] or SETUPS
    for card in (int(argument) for argument in sys.argv[1:] if "=" not in argument):
        binaries = compile_all(card, chosen)
        most = max(binary.metadata.shared for binary in binaries) / 1024
        names = " ".join(sorted({binary.name for binary in binaries}))
        print(
            f"sm_{card}: {len(binaries)} kernels, at most {most:g} of {SHARED_KIB[card]} KiB of shared memory: {names}"
        )
        assert most <= SHARED_KIB[card]
        assert all(("griddepcontrol.wait" in binary.asm["ptx"]) == (card >= 90) for binary in binaries)
