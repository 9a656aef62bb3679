"""A request on its way through the engine: the sequences of its pieces, in order.

The engine's thread and the reader's share a request without a lock. Each field has one writer, and whoever changes one
wakes the other afterwards.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from .sequence import Sequence

TIMED_FRAMES = 2**16  # only the newest frames' times are kept, so that a stream of any length stays flat


class WakeUp:
    """Wakes one waiter. Unlike an `Event` it can be set from a signal handler and from the garbage collector."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        if self._calls.empty():
            self._calls.put(None)

    def wait(self, seconds: float | None = None) -> None:
        with suppress(Empty):
            self._calls.get(timeout=seconds)


class News:
    """The requests that have something to tell the engine. As safe as a `WakeUp`."""

    def __init__(self) -> None:
        self.wake_up = WakeUp()
        self._requests: deque[RequestState] = deque()

    def add(self, request: "RequestState") -> None:
        self._requests.append(request)
        self.wake_up.set()

    def wait(self, seconds: float) -> None:
        """For the engine, until there is any."""
        end = time.perf_counter() + seconds
        while not self._requests and (left := end - time.perf_counter()) > 0:
            self.wake_up.wait(left)

    def take(self) -> Iterable["RequestState"]:
        return dict.fromkeys(self._requests.popleft() for _ in range(len(self._requests)))


class RequestState:
    """`source` yields each sequence, or None while it waits. A `paced` request waits for a slow reader."""

    def __init__(self, source: Iterator[Sequence | None], news: News, paced: bool) -> None:
        self.paced = paced
        self.wake_reader: Callable[[], None] = lambda: None
        self.wakes_for_chunks = True  # or only when a piece or the request has ended
        self.cancelled = False  # the reader's; it also pops `sequences` and their chunks
        self.sequences: deque[Sequence] = deque()  # those that have had a row, and are not read to their end
        self.slots: dict[int, None] = {}  # the numbers of those that it holds, oldest first
        self.upcoming: Sequence | None = None
        self.exhausted = False  # no sequence will be added to `sequences`
        self.error: Exception | None = None  # for after the last sequence
        self.frame_times: deque[float] = deque(maxlen=TIMED_FRAMES)  # by perf_counter
        self.ready_since: float | None = None  # when its first sequence could have had a row, by the same clock
        self.first_sound: float | None = None
        self.sounded_frames = 0
        self._source = source
        self._news = news
        self._newest: Sequence | None = None

    @property
    def begun(self) -> bool:
        return self._newest is not None

    def wake_engine(self) -> None:
        self._news.add(self)

    def cancel(self) -> None:
        self.cancelled = True
        self.wake_engine()
        self.wake_reader()

    def poll(self) -> None:
        """Let the source plan its next sequence, or add text to its open one."""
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

    def take_upcoming(self) -> Sequence:
        sequence, self.upcoming = self.upcoming, None
        assert sequence is not None
        self._newest = sequence
        if not sequence.is_first_stage:
            self.sequences.append(sequence)
        if sequence.chunks:
            self.wake_reader()
        return sequence

    def note_frames(self, times: list[float]) -> None:
        """Pieces that run side by side have the same times, which count once."""
        own, later = self.frame_times, []
        times = times if times[0] else list(filter(None, times))  # a frame that was known beforehand has none
        while own and times and own[-1] >= times[0]:
            later.append(own.pop())
        own.extend(sorted({*later, *times}) if later else times)

    def note_sound(self, frames: int) -> None:
        self.first_sound = self.first_sound or time.perf_counter()
        self.sounded_frames += frames
        if self.wakes_for_chunks:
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
