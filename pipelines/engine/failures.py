"""Telling a caller what went wrong on the device, and telling an operator whether the engine still works."""

import time
from collections.abc import Callable

import torch

from ...components.errors import GenerationError
from ..contract.model import Model
from ..contract.setup import Setup

MOST_FAILURES = 3  # with no sound between them, before the engine counts as broken


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def explain_failure(model: Model, setup: Setup, error: Exception) -> Exception:
    """Return the error that a request gets. Running out of memory gets a remedy, and any other stays as it is."""
    if not is_out_of_memory(error):
        return error
    key, size = setup.cache.size
    sizes = f"batch.rows={setup.rows} and cache.{key}={size}"
    return GenerationError(f"{setup.device} ran out of memory with {sizes}. {model.memory_remedy}")


def not_finite(part: str, frame: int) -> GenerationError:
    return GenerationError(
        f"The {part} produced NaN or infinity at frame {frame}. "
        "Check that its checkpoint is intact; if it is, try dtype=float32."
    )


class Watchdog:
    """The loop's thread notes here how its turns go, and any thread may ask for a `fault`."""

    def __init__(self, is_alive: Callable[[], bool]) -> None:
        self.turn_began: float | None = None  # None between turns
        self.failures = 0  # of the device, since it last gave any sound
        self.has_lost_device = False
        self._is_alive = is_alive

    def fault(self, stall_seconds: float) -> str | None:
        """Return why no request can count on the engine, if that is so."""
        began = self.turn_began
        if not self._is_alive():
            return "its thread has died"
        if self.has_lost_device or self.failures >= MOST_FAILURES:
            return "the device keeps failing"
        if began is not None and time.perf_counter() - began > stall_seconds:
            return f"one frame has taken over {stall_seconds:g} s"
        return None
