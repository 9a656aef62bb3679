"""Keeping the engine's rows full of requests, and taking each one's output when it is whole.

The engine's thread needs Python's lock for every frame. With no listener it sends a piece at a time, so this side wakes
once for each piece, and not for each chunk.
"""

import time
from collections import abc, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from queue import Empty, SimpleQueue
from typing import NamedTuple, Self

from ...components.errors import GenerationError, StepgraphError
from ..contract.request import Request
from ..contract.results import Chunk, Generation
from .prepared import PreparedRequest
from .stream import WAIT_SECONDS, Stream

REQUESTS_PER_ROW = 2  # one that runs, and one that waits for its row


class Timing(NamedTuple):
    """When things happened to a request, by `time.perf_counter`."""

    started_at: float | None = None  # when it got its first row
    first_sound_at: float | None = None
    ended_at: float | None = None
    frame_times: abc.Sequence[float] = ()  # at which its frames' codes reached the host


@dataclass(frozen=True, eq=False)
class Completed:
    """The outcome of one request of `Pipeline.as_completed`. It has either a `generation` or an `error`."""

    index: int
    """The index is the request's place among all that were given, from 0."""

    request: Request
    """This is the request as it was given."""

    generation: Generation | None = None
    """The generation is the request's output, or None if it was refused or failed."""

    error: Exception | None = None
    """The error says why the request was refused or failed, and is None otherwise."""

    timing: Timing = field(default=Timing(), repr=False)

    def result(self) -> Generation:
        """Return the request's output, or raise its error."""
        if self.generation is None:
            raise self.error or GenerationError("The request gave no output.")
        return self.generation


@dataclass(eq=False)
class _Running:
    request: Request
    stream: Stream
    chunks: list[Chunk] = field(default_factory=list)


class Completions:
    """An iterator of `Completed` requests, in the order in which they end. Closing it stops those that have not.

    It reads its requests only as rows come free, so they may be any number. `prepare` checks one, and `start` starts
    several at one instant. It logs no warning: each generation has its own.
    """

    def __init__(
        self,
        requests: Iterable[Request | PreparedRequest],
        rows: int,
        prepare: Callable[[Request | PreparedRequest], PreparedRequest],
        start: Callable[[list[PreparedRequest]], list[Stream]],
    ) -> None:
        self._waiting = iter(requests)
        self._most = REQUESTS_PER_ROW * rows
        self._prepare = prepare
        self._start = start
        self._indices = count()
        self._running: dict[int, _Running] = {}
        self._completed: deque[Completed] = deque()
        self._woken: SimpleQueue[int] = SimpleQueue()

    @property
    def room(self) -> int:
        """How many more requests it takes to keep the rows full."""
        return self._most - len(self._running)

    def add(self, requests: Iterable[Request | PreparedRequest]) -> list[int]:
        """Start more requests now, in this order, and return their indices. One that is refused has its error."""
        indices = []
        prepared = {}
        for request in requests:
            index = next(self._indices)
            indices.append(index)
            try:
                prepared[index] = self._prepare(request)
            except StepgraphError as error:
                given = request.request if isinstance(request, PreparedRequest) else request
                self._completed.append(Completed(index, given, error=error))
        streams = self._start(list(prepared.values())) if prepared else []
        for (index, each), stream in zip(prepared.items(), streams, strict=True):
            self._running[index] = _Running(each.request, stream)
            stream.logs_faults = stream.logs_notices = False
            stream.mailbox.wake_reader = partial(self._woken.put, index)
            if stream.mailbox.events:  # it has been sent something already
                self._woken.put(index)
        return indices

    def collect(self) -> list[Completed]:
        """Return the requests that have ended. It waits a moment for the first, and may return none."""
        woken = []
        if not self._completed:
            with suppress(Empty):
                woken.append(self._woken.get(timeout=WAIT_SECONDS))
        woken += [self._woken.get() for _ in range(self._woken.qsize())]
        for index in dict.fromkeys(woken):
            if index in self._running:
                self._read(index)
        completed = list(self._completed)
        self._completed.clear()
        return completed

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Completed:
        try:
            self.add(islice(self._waiting, max(self.room, 0)))
            while self._running and not self._completed:
                self._completed += self.collect()
        except BaseException:
            self.close()
            raise
        if not self._completed:
            raise StopIteration
        return self._completed.popleft()

    def close(self) -> None:
        """Stop the requests that are running, and start no more."""
        self._waiting = iter(())
        while self._running:
            self._running.popitem()[1].stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self, index: int) -> None:
        running = self._running[index]
        stream = running.stream
        try:
            running.chunks += iter(stream.poll, None)
        except Exception as error:
            completed = Completed(index, running.request, error=error)
        else:
            if not stream.is_closed:
                return
            latest = stream.mailbox.latest
            timing = Timing(latest.started_at, latest.first_sound_at, time.perf_counter(), stream.mailbox.frame_times)
            completed = Completed(index, running.request, stream.generation(running.chunks), timing=timing)
        del self._running[index]
        self._completed.append(completed)
