"""Starting a GPU's driver while Python still imports torch. This module must not import torch."""

import ctypes
import re
import sys
import threading
from contextlib import suppress


def start_gpu_early(device: object) -> None:
    """Make the CUDA context of the device that a config names, in a thread. Torch later finds that context ready.

    It is only a head start, so any failure is left for torch to meet and explain. The process must not fork afterwards.
    """
    named = re.fullmatch(r"auto|cuda(?::(\d{1,3}))?", str(device))
    if named and sys.platform == "linux" and "torch" not in sys.modules:
        threading.Thread(target=_start, args=[int(named[1] or 0)], name="stepgraph driver").start()


def _start(index: int) -> None:
    with suppress(OSError, ImportError):
        driver = ctypes.CDLL("libcuda.so.1")
        card = ctypes.c_int()
        if driver.cuInit(0) != 0 or driver.cuDeviceGet(ctypes.byref(card), index) != 0:
            return
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), card)
        from triton.runtime.cache import triton_key

        triton_key()  # it hashes Triton's own library, outside Python's lock, and keeps the result
