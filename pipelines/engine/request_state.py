"""A request on its way through the loop: the jobs of its pieces, in order.

The loop's thread and the reader's share an order without a lock. Each field has one writer, and whoever changes one
rings the other's bell afterwards.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from .sequence import Job

TIMED_FRAMES = 2**16  # only the newest frames' times are kept, so that a stream of any length stays flat


class WakeUp:
    """Wakes one waiter. Unlike an `Event` it can be rung from a signal handler and from the garbage collector."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float | None = None) -> None:
        with suppress(Empty):
            self._rings.get(timeout=seconds)


class RequestState:
    """`source` yields each piece's job, or None while it waits for text. A `paced` order waits for a slow reader."""

    def __init__(self, source: Iterator[Job | None], wake_loop: Callable[[], None], paced: bool) -> None:
        self.wake_loop, self.paced = wake_loop, paced
        self.wake_reader: Callable[[], None] = lambda: None
        self.cancelled = False  # the reader's; it also pops `jobs` and their chunks
        self.jobs: deque[Job] = deque()  # those that have had a row, and are not read to their end
        self.upcoming: Job | None = None
        self.exhausted = False  # no job will be added to `jobs`
        self.error: Exception | None = None  # for after the last job
        self.frame_times: deque[float] = deque(maxlen=TIMED_FRAMES)  # by perf_counter
        self.ready_since: float | None = None  # when its first job could have had a row, by the same clock
        self.first_sound: float | None = None
        self.sounded_frames = 0
        self._source = source
        self._newest: Job | None = None

    @property
    def begun(self) -> bool:
        return self._newest is not None

    def cancel(self) -> None:
        self.cancelled = True
        self.wake_loop()
        self.wake_reader()

    def poll(self) -> None:
        """Let the source plan its next job, or add text to its open one."""
        if self.upcoming is not None or self.exhausted:
            return
        try:
            self.upcoming = next(self._source)
        except StopIteration:
            self.exhausted = True
        except Exception as error:
            self.fail(error)
        if self.upcoming is not None and self.ready_since is None:
            self.ready_since = time.perf_counter()
        if self.upcoming is None and (self._newest is None or self._newest.done):
            self.wake_reader()

    def take_upcoming(self) -> Job:
        job, self.upcoming = self.upcoming, None
        assert job is not None
        self._newest = job
        if not job.is_prelude:
            self.jobs.append(job)
        if job.chunks:
            self.wake_reader()
        return job

    def note_sound(self, frames: int) -> None:
        self.first_sound = self.first_sound or time.perf_counter()
        self.sounded_frames += frames
        self.wake_reader()

    def fail(self, error: Exception) -> None:
        """Pieces that are whole are still heard."""
        if self._newest is not None and self._newest.open:
            self._newest.error, self._newest.open = error, False
        self.drop_source()
        self.error, self.exhausted = error, True
        self.wake_reader()

    def drop_source(self) -> None:
        """It may hold device memory, which whoever keeps the stream must not."""
        self.upcoming, self._source = None, iter(())
