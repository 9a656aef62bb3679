"""Compiling the CPU's kernels, keeping them, and running them in threads and in forked processes."""

import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from stepgraph import AutoKernels, InputError, NumbaKernels
from stepgraph.components.kernels.base import Linear
from stepgraph.components.kernels.cpu import library
from stepgraph.components.kernels.cpu.processor import this_processor
from stepgraph.components.kernels.cpu.stacks import CpuKernels
from stepgraph.components.kernels.cpu.team import Team
from tests.support import ROOT, wait_until

CPU = torch.device("cpu")
HOST = this_processor()
load_anew = library.machine_code_for.__wrapped__  # as a new process would


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """An empty cache, and a list of the compilations. Each gives the code that this machine has already."""
    library.machine_code_for(HOST)
    kept = Path(os.environ["NUMBA_CACHE_DIR"], "cpu-kernels", f"{library._build_id(HOST)}.bin")
    code = library._read_kept(kept)
    calls = []
    monkeypatch.setattr(library, "_compile", lambda processor: calls.append(processor) or code)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return calls


def multiplies(code, threads=1):
    x = torch.randn(1, 3, 512)
    weight = torch.randn(700, 512)
    return torch.allclose(CpuKernels(Team(code, threads)).project(x, Linear(weight)), x @ weight.T, atol=1e-3)


def test_starts_side_by_side_compile_once_and_a_damaged_file_is_made_again(compiles, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert all(map(multiplies, pool.map(load_anew, [HOST] * 3)))
    assert len(compiles) == 1
    (kept,) = tmp_path.rglob("*.bin")
    kept.write_bytes(kept.read_bytes()[:-100])
    assert multiplies(load_anew(HOST))
    assert len(compiles) == 2


def test_another_processor_or_another_source_takes_other_code(monkeypatch):
    own = library._build_id(HOST)
    assert library._build_id(replace(HOST, features="+sse2")) != own
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"#" * (path.name == "curves.py"))
    assert library._build_id(HOST) != own


def test_a_cache_that_cannot_be_written_is_reported_and_the_kernels_still_run(compiles, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert multiplies(load_anew(HOST))
    assert "Set NUMBA_CACHE_DIR" in caplog.text


def test_a_failed_build_is_a_notice_under_auto_and_an_error_under_numba(tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise OSError('this numba is broken')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(library, "machine_code_for", load_anew)
    kernels, (notice,) = AutoKernels().select(CPU, torch.float32)
    assert kernels.name == "torch"
    assert "this numba is broken" in notice
    with pytest.raises(InputError, match=r"this numba is broken.*kernels=torch"):
        NumbaKernels().select(CPU, torch.float32)


def test_bfloat16_activations_and_other_devices_are_not_for_these_kernels():
    kernels, (notice,) = AutoKernels().select(CPU, torch.bfloat16)
    assert kernels.name == "torch"
    assert "Use dtype=float32" in notice
    with pytest.raises(InputError, match="runs on a CPU"):
        NumbaKernels().select(torch.device("cuda", 0), torch.float32)


def test_more_threads_than_cores_and_two_leaders_give_the_bits_of_one_thread():
    code = library.machine_code_for(HOST)
    x = torch.randn(1, 2, 256)
    linear = Linear(torch.randn(4000, 256))
    expected = CpuKernels(Team(code, threads=1)).project(x, linear)
    teams = [CpuKernels(Team(code, threads=2 * os.cpu_count())) for _ in range(2)]

    def agrees(kernels):
        return all(torch.equal(kernels.project(x, linear), expected) for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, teams * 2))


def test_a_teams_threads_end_with_it():
    before = set(threading.enumerate())
    kernels = CpuKernels(Team(library.machine_code_for(HOST), threads=3))
    kernels.project(torch.ones(1, 1, 512), Linear(torch.ones(4000, 512)))
    helpers = set(threading.enumerate()) - before
    assert helpers
    del kernels
    gc.collect()
    wait_until(lambda: not any(helper.is_alive() for helper in helpers))


FORKING = """
import os, sys, torch
from stepgraph.components.kernels.base import Linear
from stepgraph.components.kernels.cpu.library import machine_code_for
from stepgraph.components.kernels.cpu.processor import this_processor
from stepgraph.components.kernels.cpu.stacks import CpuKernels
from stepgraph.components.kernels.cpu.team import Team

def start():
    return CpuKernels(Team(machine_code_for(this_processor()), threads=3))

def multiplies(kernels):
    return bool((kernels.project(torch.ones(1, 1, 512), Linear(torch.ones(4000, 512))) == 512).all())

def in_a_fork(check):
    if os.fork() == 0:
        os._exit(0 if check() else 1)
    return os.wait()[1] == 0

assert in_a_fork(lambda: multiplies(start()))
kernels = start()
assert multiplies(kernels)
assert in_a_fork(lambda: multiplies(kernels) and multiplies(start()))
assert "numba" not in sys.modules
"""


@pytest.mark.skipif(sys.platform != "linux", reason="a fork is safe only on Linux")
def test_they_run_in_a_fork_from_before_or_after_their_first_launch_and_a_start_never_imports_numba():
    run = subprocess.run([sys.executable, "-c", FORKING], cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
