"""A model that only some requests need."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch

from .streams import CudaStream

ModelT = TypeVar("ModelT")


class OnDemand(Generic[ModelT]):
    """It loads with its first use and stays. It runs in its caller's thread, one at a time, on a stream of its own."""

    def __init__(self, device: torch.device, load: Callable[[], ModelT]) -> None:
        self._device, self._load, self._lock = device, load, threading.Lock()
        self.loaded: tuple[CudaStream, ModelT] | None = None

    @contextmanager
    def use(self) -> Iterator[ModelT]:
        with self._lock:
            stream = CudaStream(self._device) if self.loaded is None else self.loaded[0]
            with stream.active():
                self.loaded = self.loaded or (stream, self._load())
                yield self.loaded[1]

    def release(self) -> None:
        with self._lock:
            self.loaded = None
