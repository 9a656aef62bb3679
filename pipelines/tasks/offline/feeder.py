"""Keeping the engine's rows full of requests, and taking each one's output when it is whole.

The engine's thread needs Python's lock for every frame. So this side wakes once for each piece, and not for each chunk.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import Generic, Self, TypeVar

from ....components.errors import StepgraphError
from ...engine.stream import WAIT_SECONDS, Stream
from ...pipeline import Pipeline
from ...request import Chunk, Generation, Request

REQUESTS_PER_ROW = 2  # one that runs, and one that waits for its row
ADMITTED_SHARE = 16  # a prefill reads all the weights, so it waits until one row in so many is free

TagT = TypeVar("TagT")


@dataclass(eq=False)
class Running(Generic[TagT]):
    """Once it has ended, it has an `output` or an `error`."""

    tag: TagT
    stream: Stream | None = None
    chunks: list[Chunk] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    output: Generation | None = None
    error: StepgraphError | None = None


class Feeder(Generic[TagT]):
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, scheduler = pipeline, pipeline.engine.scheduler
        scheduler.limits = replace(scheduler.limits, admit_together=max(pipeline.setup.rows // ADMITTED_SHARE, 1))
        pipeline.engine.delivery.is_live = False
        self._running: dict[int, Running[TagT]] = {}
        self._numbers = count()
        self._woken: SimpleQueue[int] = SimpleQueue()

    def __len__(self) -> int:
        return len(self._running)

    @property
    def room(self) -> int:
        """For more requests."""
        return REQUESTS_PER_ROW * self._pipeline.setup.rows - len(self._running)

    def frames(self) -> int:
        """Of those that have not ended."""
        return sum(each.stream.state.sounded_frames for each in self._running.values() if each.stream)

    def submit(self, work: Sequence[tuple[TagT, Request]]) -> None:
        """They start in this order. One that is refused ends with its error."""
        try:
            streams = self._pipeline.streams([request for _, request in work], paced=False) if work else []
        except StepgraphError as error:
            if len(work) == 1:
                self._woken.put(self._add(Running(work[0][0], error=error)))
            for each in work if len(work) > 1 else ():
                self.submit([each])
            return
        for (tag, _), stream in zip(work, streams, strict=True):
            running = Running(tag, stream)
            stream.warn = running.warnings.append
            stream.state.wakes_for_chunks = False
            stream.state.wake_reader = partial(self._woken.put, self._add(running))
            stream.state.wake_reader()  # it may have ended already

    def collect(self) -> list[Running[TagT]]:
        """Those that have ended, in the order in which they did. It waits a moment for the first."""
        numbers = []
        with suppress(Empty):
            numbers.append(self._woken.get(timeout=WAIT_SECONDS))
        numbers += [self._woken.get() for _ in range(self._woken.qsize())]
        woken = [number for number in dict.fromkeys(numbers) if number in self._running]
        return [self._running.pop(number) for number in woken if self._read(self._running[number])]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for each in self._running.values():
            if each.stream is not None:
                each.stream.close()

    def _add(self, running: Running[TagT]) -> int:
        self._running[number := next(self._numbers)] = running
        return number

    def _read(self, running: Running[TagT]) -> bool:
        """Returns whether it has ended."""
        if (stream := running.stream) is None:
            return True
        try:
            running.chunks += iter(stream.poll, None)
        except StepgraphError as error:
            running.error = error
            return True
        if stream.finish_reason is not None:
            codebooks = self._pipeline.model.codebooks
            running.output = Generation.join(running.chunks, stream.sample_rate, codebooks, stream.finish_reason)
            running.chunks.clear()
        return running.output is not None
