"""Compiling many kernels side by side, before any is launched."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

import torch
import triton
from tqdm import tqdm

MOST_THREADS = 16
BAR_DELAY = 1.0  # seconds; kernels from an earlier run load in less


class Compiler(ThreadPoolExecutor):
    def __init__(self, device: torch.device) -> None:
        super().__init__(min(os.cpu_count() or 1, MOST_THREADS), "stepgraph compiler")
        self._device = device
        self.jobs: list[Future] = []

    def submit(self, compile_kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        def job() -> Any:
            with torch.cuda.device(self._device):
                return compile_kernel(*args, **kwargs)

        self.jobs.append(super().submit(job))
        return self.jobs[-1]


@contextmanager
def compiling(device: torch.device) -> Iterator[None]:
    """Inside, a kernel's `warmup` returns at once. Leaving waits for them all, and loads them."""
    compiler = Compiler(device)
    try:
        # Triton's own exit would wait for every job after an error too, so it gets a context to itself.
        mode = triton.AsyncCompileMode(compiler).__enter__()
        yield
        done, what = as_completed(compiler.jobs), "compiling kernels, once for this machine"
        bar = tqdm(done, what, len(compiler.jobs), leave=False, disable=None, unit=" kernels", delay=BAR_DELAY)
        kernels = [job.result() for job in bar]
        mode.__exit__(None, None, None)
        # Triton 3.6 builds each launcher as a C module of one name, and threads that load them get one another's.
        # So the threads only fill its cache on the disk, and this one loads them.
        list(compiler.map(_build_launcher, {tuple(each.src.signature.values()): each for each in kernels}.values()))
        for kernel in kernels:
            _ = kernel.run
    finally:
        compiler.shutdown(wait=False, cancel_futures=True)


def _build_launcher(kernel: Any) -> None:
    triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
