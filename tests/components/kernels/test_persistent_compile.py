"""The persistent kernel compiles with no GPU. Run as a script, this file does the compiling."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.support import ROOT

HOPPER_SHARED_BYTES = 227 * 1024


def compile_for_hopper():
    """Between them, a backbone and a depth loop of a real size take every part of the kernel. Prints what it made."""
    import triton

    from benchmarks.compile_real_shapes import OfflineDriver, compile_only
    from stepgraph.components.kernels.fused.kernels import FusedKernels
    from stepgraph.components.kernels.persistent import binding
    from tests.stacks import Sizes, backbone_pass, depth_loop

    compiled = {}
    triton.runtime.driver.set_active(OfflineDriver(90))
    triton.JITFunction.__getitem__ = compile_only(compiled)
    binding.suitable_card = lambda device: "NVIDIA H200"
    kernels = FusedKernels(pdl=True, persistent=binding.PersistentBinder(is_forced=True))
    sizes = Sizes(width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072)
    cpu = torch.device("cpu")
    backbone = backbone_pass(replace(sizes, int8=True), [9] * 5, cpu, layers=1, capacity=32, paged=True, pinned=3)
    kernels.bind_backbone(backbone)[0].run()
    loop = depth_loop(sizes, 1, kernels, cpu, layers=1, passes=2, branches=2, adds=True, filter_k=50)
    kernels.bind_depth(loop)[0][0].run()
    for binary in compiled.values():
        metadata = binary.metadata
        print(json.dumps([metadata.shared, metadata.launch_cooperative_grid, binary.asm["ptx"].count("mma.sync")]))


def test_it_compiles_for_hopper_as_a_cooperative_launch_that_fits_the_card():
    pytest.importorskip("triton", minversion="3.6")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.components.kernels.test_persistent_compile"]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    binaries = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(binaries) == 2
    for shared_bytes, is_cooperative, products in binaries:
        assert shared_bytes <= HOPPER_SHARED_BYTES
        assert is_cooperative
        assert products > 0


if __name__ == "__main__":
    compile_for_hopper()
