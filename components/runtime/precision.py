"""Exact float32 products, whatever the host program chose for its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch

CONVOLUTIONS: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]


class _WithoutTF32:
    """The flags are the process's. The first thread to enter turns TF32 off, and the last to leave restores them."""

    def __init__(self, flag: Any, turned_off: Callable[[], AbstractContextManager[None]]) -> None:
        self._flag, self._turned_off = flag, turned_off
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._flag.fp32_precision == "tf32":
                self._undo.enter_context(self._turned_off())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@contextmanager
def _exact_products() -> Iterator[None]:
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
            _restore(flag, value)


@contextmanager
def _exact_convolutions() -> Iterator[None]:
    CONVOLUTIONS.fp32_precision = "ieee"
    try:
        yield
    finally:
        _restore(CONVOLUTIONS, "tf32")


def _restore(flag: Any, value: str) -> None:
    flag.fp32_precision = "none"  # it follows its parent again, if that gives the same
    if flag.fp32_precision != value:
        flag.fp32_precision = value


without_tf32 = _WithoutTF32(torch.backends.cuda.matmul, _exact_products)
# cuDNN takes TF32 by default, so a host's own convolutions would feel this. Enter it only around another's module.
without_tf32_convolutions = _WithoutTF32(CONVOLUTIONS, _exact_convolutions)
