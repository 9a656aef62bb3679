"""The caller's end of a running request."""

from collections.abc import Callable
from typing import Self

from stepgraph.pipelines.job import Chunk, FinishReason, Job


class Stream:
    """An iterator of `Chunk`s. A stream that is not read pauses; one that is closed or dropped frees its row."""

    def __init__(self, job: Job, next_chunk: Callable[[Job], Chunk | None]) -> None:
        self._job, self._next_chunk = job, next_chunk
        self.finish_reason: FinishReason | None = None  # known once the stream has ended

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        chunk = None if self._job.cancelled else self._next_chunk(self._job)
        if chunk is None:
            self.finish_reason = self.finish_reason or self._job.halt_reason
            raise StopIteration
        return chunk

    def close(self) -> None:
        """Only sets a flag, so it is safe from any thread and from the garbage collector."""
        job = self._job
        if job.error is None:
            complete = job.done and not job.chunks
            self.finish_reason = self.finish_reason or (job.halt_reason if complete else "cancelled")
        job.cancelled = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()
