"""Models that only some requests need."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .streams import CudaStream


class OnDemand:
    """Each loads with its first use and stays. They run in their caller's thread, one at a time, on one stream."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.loaded: dict[Callable, Any] = {}  # by what loads them
        self._stream: CudaStream | None = None
        self._lock = threading.Lock()

    @contextmanager
    def use(self, load: Callable[[torch.device], Any]) -> Iterator[Any]:
        with self._lock:
            self._stream = self._stream or CudaStream(self.device)
            with self._stream.active():
                if load not in self.loaded:
                    self.loaded[load] = load(self.device)
                yield self.loaded[load]

    def release(self) -> None:
        with self._lock:
            self.loaded, self._stream = {}, None
