"""The caller's end of a running request."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ...components.errors import InputError
from .phases import Phase
from .postprocessing import PostProcessor
from .request_state import RequestState, WakeUp
from .sequence import Chunk, FinishReason, Job

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.25  # on Windows, Ctrl-C is seen only between waits


@dataclass(frozen=True)
class HeardPiece:
    seed: int
    frames: int
    finish_reason: FinishReason


class Stream:
    """An iterator of `Chunk`s. A stream that is not read pauses; one that is closed or dropped frees its rows.

    It keeps `owner`, its pipeline, alive, and holds no device memory once that is closed.
    """

    def __init__(
        self,
        order: RequestState,
        owner: object,
        sample_rate: int,
        max_frames: int | None,
        finisher: PostProcessor | None,
    ) -> None:
        self._order, self._owner, self._frames_left, self._finisher = order, owner, max_frames, finisher
        self._bell = WakeUp()
        self._steer: Callable[[Mapping[str, Any]], None] | None = None
        order.wake_reader = self._bell.ring
        self._heard: list[HeardPiece] = []
        self._first_job_shape: tuple[int, int] | None = None  # its prompt's positions, and its branches
        self._prompt_positions = 0  # of the pieces that were heard
        self._error: Exception | None = None
        self._reason: FinishReason | None = None
        self._on_wait: Callable[[], object] = lambda: None  # several times a second, while its reader waits
        self.sample_rate = sample_rate
        self.phases: tuple[Phase, ...] = ()

    @property
    def finish_reason(self) -> FinishReason | None:
        """Known once the stream has ended without an error. Of several pieces, the first that did not simply end."""
        return self._reason or ("cancelled" if self._order.cancelled and self._error is None else None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            while (chunk := self._poll()) is None and not self._order.cancelled:
                self._bell.wait(WAIT_SECONDS)
                self._on_wait()
        except KeyboardInterrupt:
            self.close()
            raise
        if chunk is None:
            raise StopIteration
        return chunk

    def steer(self, **changes: Any) -> None:
        """Change the music from the next frame that is not yet begun. The keys are a schedule entry's, but `frame`.

        It is safe from any thread. A prompt is encoded in this call, while the stream plays on.
        """
        if self._steer is None:
            raise InputError("Only music can be steered. For other sound, send another request.")
        self._steer(changes)

    def close(self) -> None:
        """Takes no lock, so it is safe from any thread, a signal handler and the garbage collector."""
        self._order.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._order.cancel()

    def _poll(self) -> Chunk | None:
        """The next chunk, if there is one yet. The stream closes itself at its end."""
        if self._error is not None:
            raise self._error
        while not self._order.cancelled:
            exhausted, jobs = self._order.exhausted, self._order.jobs  # in this order: the flag is set last
            if self._frames_left == 0 or (exhausted and not jobs):
                return self._end()
            if not jobs:
                break
            job = jobs[0]
            self._first_job_shape = self._first_job_shape or (job.prompt_positions, job.branches)
            whole = job.done and not job.open
            if job.chunks:
                chunk = self._take_chunk(job)
                if finished := chunk if self._finisher is None or not len(chunk.codes) else self._finisher(chunk):
                    return finished
            elif whole:
                self._end_piece(job)
            else:
                break
        return None

    def _take_chunk(self, job: Job) -> Chunk:
        chunk = job.chunks.popleft()
        if self._frames_left is not None:
            if len(chunk.codes) > self._frames_left:
                samples = len(chunk.audio) // len(chunk.codes) * self._frames_left
                chunk = replace(chunk, audio=chunk.audio[:samples], codes=chunk.codes[: self._frames_left])
            self._frames_left -= len(chunk.codes)
        job.frames_read += len(chunk.codes)
        if job.words:
            chunk = replace(chunk, timestamps=tuple(self._words_in(chunk, job)))
        while job.changes and job.changes[0]["frame"] < job.frames_read:
            chunk = replace(chunk, changes=(*chunk.changes, job.changes.popleft()))
        self._order.wake_loop()
        return chunk

    def _words_in(self, chunk: Chunk, job: Job) -> Iterator[tuple[str, float]]:
        earlier, frame_samples = sum(piece.frames for piece in self._heard), len(chunk.audio) // len(chunk.codes)
        while job.words and job.words[0][1] < job.frames_read:
            word, frame = job.words.popleft()
            yield word, (earlier + frame) * frame_samples / chunk.sample_rate

    def _end_piece(self, job: Job) -> None:
        if job.error is not None:
            self._fail(job.error)
        assert job.halt_reason is not None
        self._note(job, job.halt_reason, job.warning())
        self._order.jobs.popleft()
        self._order.wake_loop()

    def _note(self, job: Job, reason: FinishReason, warning: str | None) -> None:
        self._prompt_positions += job.prompt_positions
        self._heard.append(HeardPiece(job.seed, job.frames_read, reason))
        if warning is not None:
            alone = len(self._heard) == 1 and job.is_last
            log.warning(warning if alone else f"Piece {len(self._heard)}: {warning}")

    def _end(self) -> Chunk | None:
        if self._frames_left == 0:
            job = self._order.jobs[0]
            unsaid = "The request reached max_frames before the end of its text. Raise it, or leave it unset."
            self._note(job, "max_frames", None if job.is_last else unsaid)
        elif self._order.error is not None:
            self._fail(self._order.error)
        self._reason = next((piece.finish_reason for piece in self._heard if piece.finish_reason != "end"), "end")
        self.close()
        return None if self._finisher is None else self._finisher.flush()

    def _fail(self, error: Exception) -> None:
        self._error = error
        self.close()
        raise error
