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
    """Its jobs also build each kernel's launcher, with the C compiler, and load the kernel."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(min(os.cpu_count() or 1, MOST_THREADS), "stepgraph compiler")
        self._device = device
        self.jobs: list[Future] = []

    def submit(self, compile_kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        def job() -> Any:
            with torch.cuda.device(self._device):
                kernel = compile_kernel(*args, **kwargs)
                _ = kernel.run
            return kernel

        self.jobs.append(super().submit(job))
        return self.jobs[-1]


@contextmanager
def compiling(device: torch.device) -> Iterator[None]:
    """Inside, a kernel's `warmup` returns at once. Leaving waits for them all."""
    compiler = Compiler(device)
    try:
        # Triton's own exit would wait for every job after an error too, so it gets a context to itself.
        mode = triton.AsyncCompileMode(compiler).__enter__()
        yield
        done, what = as_completed(compiler.jobs), "compiling kernels, once for this machine"
        for job in tqdm(done, what, len(compiler.jobs), leave=False, disable=None, unit=" kernels", delay=BAR_DELAY):
            job.result()
        mode.__exit__(None, None, None)
    finally:
        compiler.shutdown(wait=False, cancel_futures=True)
