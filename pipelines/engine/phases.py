"""The progress of a request that works in phases."""

import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Phase:
    """The pipeline's thread writes to it, and any may read it."""

    name: str
    unit: str
    total: int  # the most there will be, as far as is known
    done: int = 0
    seconds: float = 0.0
    finish_reason: str | None = None
    _bytes: float | None = field(default=None, repr=False)  # read in all, where bandwidth bounds it
    _operations: float | None = field(default=None, repr=False)  # multiplications and additions, where those do
    _began: float | None = field(default=None, repr=False)

    def _begin(self) -> None:
        self._began = time.perf_counter()

    def _advance(self, count: int = 1) -> None:
        assert self._began is not None
        self.done, self.seconds = self.done + count, time.perf_counter() - self._began

    def _end(self, reason: str = "end") -> None:
        self._advance(0)
        self.finish_reason = reason
