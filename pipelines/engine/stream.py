"""The caller's end of a running request."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from ...components.errors import InputError
from ..model import Plan
from ..request import Chunk, FinishReason
from .output import PostProcessor
from .request_state import RequestState, WakeUp
from .sequence import Sequence

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.25  # on Windows, Ctrl-C is seen only between waits
UNSAID = "The request reached max_frames before the end of its text. Raise it, or leave it unset."


@dataclass(frozen=True)
class FinishedPiece:
    seed: int
    frames: int
    finish_reason: FinishReason


class Stream:
    """An iterator of `Chunk`s. A stream that is not read pauses; one that is closed or dropped frees its rows.

    It keeps `owner`, its pipeline, alive, and holds no device memory once that is closed.
    """

    def __init__(
        self,
        state: RequestState,
        owner: object,
        plan: Plan,
        sample_rate: int,
        max_frames: int | None,
        post_processor: PostProcessor | None,
    ) -> None:
        self.state = state
        self.sample_rate = sample_rate
        self.phases = tuple(plan.phases)
        self.pieces: list[FinishedPiece] = []
        self.first_prompt: tuple[int, int] | None = None  # its positions, and its branches
        self.prompt_positions = 0  # of `pieces`
        self.on_wait: Callable[[], object] = lambda: None  # several times a second, while its reader waits
        self.warn: Callable[[str], object] = log.warning  # of a piece that did not end well
        self._owner = owner
        self._steer = plan.steer
        self._frames_left = None if plan.phases or max_frames is None else max_frames + plan.kept_frames
        self._post_processor = post_processor
        self._error: Exception | None = None
        self._reason: FinishReason | None = None
        self._wake_up = WakeUp()
        state.wake_reader = self._wake_up.set

    @property
    def finish_reason(self) -> FinishReason | None:
        """Known once the stream has ended without an error. Of several pieces, the first that did not simply end."""
        return self._reason or ("cancelled" if self.state.cancelled and self._error is None else None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            while (chunk := self.poll()) is None and not self.state.cancelled:
                self._wake_up.wait(WAIT_SECONDS)
                self.on_wait()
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
        self.state.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.state.cancel()

    def poll(self) -> Chunk | None:
        """The next chunk, if there is one yet. The stream closes itself at its end."""
        if self._error is not None:
            raise self._error
        while not self.state.cancelled:
            exhausted, sequences = self.state.exhausted, self.state.sequences  # in this order: the flag is set last
            if self._frames_left == 0 or (exhausted and not sequences):
                return self._end()
            if not sequences:
                break
            sequence = sequences[0]
            self.first_prompt = self.first_prompt or (sequence.prompt.positions, len(sequence.prompt.ids))
            whole = sequence.done and not sequence.open
            if sequence.chunks:
                chunk = self._take_chunk(sequence)
                if self._post_processor is None or not len(chunk.codes):
                    return chunk
                if finished := self._post_processor(chunk):
                    return finished
            elif whole:
                self._end_piece(sequence)
            else:
                break
        return None

    def poll_all(self) -> Chunk | None:
        """As `poll`, but with all that the piece has ready joined to it."""
        chunks, sequences = list[Chunk](), self.state.sequences
        while (not chunks or (sequences and sequences[0].chunks)) and (chunk := self.poll()):
            chunks.append(chunk)
        return Chunk.join(chunks) if chunks else None

    def _take_chunk(self, sequence: Sequence) -> Chunk:
        chunk = sequence.chunks.popleft()
        if self._frames_left is not None:
            if len(chunk.codes) > self._frames_left:
                samples = len(chunk.audio) // len(chunk.codes) * self._frames_left
                chunk = replace(chunk, audio=chunk.audio[:samples], codes=chunk.codes[: self._frames_left])
            self._frames_left -= len(chunk.codes)
        sequence.frames_read += len(chunk.codes)
        if sequence.words:
            chunk = replace(chunk, timestamps=tuple(self._words_in(chunk, sequence)))
        while sequence.changes and sequence.changes[0]["frame"] < sequence.frames_read:
            chunk = replace(chunk, changes=(*chunk.changes, sequence.changes.popleft()))
        if self.state.paced:
            self.state.wake_engine()
        return chunk

    def _words_in(self, chunk: Chunk, sequence: Sequence) -> Iterator[tuple[str, float]]:
        earlier, frame_samples = sum(piece.frames for piece in self.pieces), len(chunk.audio) // len(chunk.codes)
        while sequence.words and sequence.words[0][1] < sequence.frames_read:
            word, frame = sequence.words.popleft()
            yield word, (earlier + frame) * frame_samples / chunk.sample_rate

    def _end_piece(self, sequence: Sequence) -> None:
        if sequence.error is not None:
            self._fail(sequence.error)
        assert sequence.halt_reason is not None
        self._note(sequence, sequence.halt_reason, sequence.warning())
        self.state.sequences.popleft()
        self.state.wake_engine()

    def _note(self, sequence: Sequence, reason: FinishReason, warning: str | None) -> None:
        self.prompt_positions += sequence.prompt.positions
        self.pieces.append(FinishedPiece(sequence.seed, sequence.frames_read, reason))
        if warning is not None:
            alone = len(self.pieces) == 1 and sequence.is_last
            self.warn(warning if alone else f"Piece {len(self.pieces)}: {warning}")

    def _end(self) -> Chunk | None:
        if self._frames_left == 0:
            sequence = self.state.sequences[0]
            self._note(sequence, "max_frames", None if sequence.is_last else UNSAID)
        elif self.state.error is not None:
            self._fail(self.state.error)
        self._reason = next((piece.finish_reason for piece in self.pieces if piece.finish_reason != "end"), "end")
        self.close()
        return None if self._post_processor is None else self._post_processor.flush()

    def _fail(self, error: Exception) -> None:
        self._error = error
        self.close()
        raise error
