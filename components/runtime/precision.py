"""Exact float32 products, whatever the host program chose for its own."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


class _WithoutTF32:
    """The flags are the process's. The first thread to enter turns TF32 off, and the last to leave restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if torch.backends.cuda.matmul.fp32_precision == "tf32":
                self._undo.enter_context(_turned_off())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@contextmanager
def _turned_off() -> Iterator[None]:
    """torch has an old flag and new ones, and its getters raise when they disagree. So each is put back as it was."""
    backends: Any = torch.backends
    flags = {flag: flag.fp32_precision for flag in (backends.cuda.matmul, backends.mkldnn.matmul)}
    old = None
    with suppress(RuntimeError):  # the host uses only the new flags
        old = torch.get_float32_matmul_precision()
    if old is not None:
        torch.set_float32_matmul_precision("highest")
    backends.cuda.matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        if old is not None:
            torch.set_float32_matmul_precision(old)
        for flag, value in flags.items():
            flag.fp32_precision = "none"  # it follows its parent again, if that gives the same
            if flag.fp32_precision != value:
                flag.fp32_precision = value


without_tf32 = _WithoutTF32()
