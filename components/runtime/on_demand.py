"""A model that only some requests need."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch

from stepgraph.components.runtime.lane import Lane

ModelT = TypeVar("ModelT")


class OnDemand(Generic[ModelT]):
    """It loads with its first use and stays. It runs in its caller's thread, one at a time, on a lane of its own."""

    def __init__(self, device: torch.device, load: Callable[[], ModelT]) -> None:
        self._device, self._load, self._lock = device, load, threading.Lock()
        self.loaded: tuple[Lane, ModelT] | None = None

    @contextmanager
    def use(self) -> Iterator[ModelT]:
        with self._lock:
            lane = Lane(self._device) if self.loaded is None else self.loaded[0]
            with lane.active():
                self.loaded = self.loaded or (lane, self._load())
                yield self.loaded[1]

    def release(self) -> None:
        with self._lock:
            self.loaded = None
