"""The caller's end of a running request."""

import logging
from collections import abc
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ...components.wake_up import WakeUp
from ..contract.markers import Flush, Notice, Pause
from ..contract.results import Chunk, FinishedPiece, FinishReason, Generation
from ..engine.client import EngineClient, Mailbox
from ..engine.messages import Credit, Event, Failed, Finished, Pacing, PieceText, Steer
from .postprocessing import PostProcessor
from .prepared import PreparedRequest
from .text_feed import TextFeed

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.25  # on Windows, Ctrl-C is seen only between waits
FRAMES_A_LISTENERS_CREDIT = 12  # fewer than any stream runs ahead
SILENCE_SECONDS = 1  # in one chunk of a pause
UNSAID = "The request reached max_frames before the end of its text. Raise it, or leave it unset."

StreamEvent = Chunk | PieceText | FinishedPiece | Flush | Notice


class OutputFormat(NamedTuple):
    """The shape of a pipeline's chunks, as its engine sends them."""

    sample_rate: int
    channels: int
    codebooks: int
    code_dtype: str = "int64"


class Cancellation:
    """Stops one request. Whoever may need to do that can hold it, and does not keep the stream alive by doing so."""

    def __init__(self, client: EngineClient, request_id: int, mailbox: Mailbox) -> None:
        self.is_set = False
        self.client = client
        self._id = request_id
        self._mailbox = mailbox

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            self.client.forget(self._id)
            self._mailbox.wake_reader()


class Stream:
    """An iterator of one request's `Chunk`s, as `Pipeline.stream` returns it.

    The pipeline makes the next chunks while you play one. It pauses 16 frames (or two chunks) ahead of the reader,
    unless another request is waiting for the row. A long text runs two pieces a row ahead.

    Closing or dropping a stream, leaving its `with` block, or Ctrl-C while you wait on it, stops it within a few frames
    and harms no other. A stream keeps its pipeline alive, and holds no device memory once that is closed.
    """

    def __init__(
        self, owner: object, client: EngineClient, prepared: PreparedRequest, pacing: Pacing, output: OutputFormat
    ) -> None:
        self.mailbox = prepared.open_mailbox()
        self.cancellation = Cancellation(client, prepared.id, self.mailbox)
        self.id = prepared.id
        self.outline = prepared.outline
        self.source = prepared.source  # of its live text
        self.text_feed = None if self.source is None else TextFeed(client, self.id, self.mailbox, self.cancellation.set)
        self.sample_rate: int = getattr(prepared.request, "sample_rate", None) or output.sample_rate
        """The chunks have this sample rate, in Hz."""
        self.phases = self.mailbox.phases
        """A song has a `Phase` for each part of its work, which any thread can read for progress."""
        self.pieces: list[FinishedPiece] = []
        """Each piece that has been read to its end has an entry, as in `Generation.pieces`."""
        self.warnings: list[str] = []
        """These are the request's warnings so far. They also go to the `stepgraph` logger."""
        self.on_wait: Callable[[], object] = lambda: None  # is called several times a second while its reader waits
        self.logs_faults = True  # of its pieces
        self.logs_notices = True  # which are its other warnings

        self._owner = owner
        self.client = client
        self._output = output
        self._gives_credit = pacing.has_reader
        runs_far_ahead = pacing is Pacing.REAL_TIME and self.outline.frames_ahead is None
        self._frames_a_credit = FRAMES_A_LISTENERS_CREDIT if runs_far_ahead else 1
        self._credited = 0, 0  # frames and pieces
        self._post_processor = None
        trims = getattr(prepared.request, "trim_silence", False)
        if trims or self.sample_rate != output.sample_rate:
            self._post_processor = PostProcessor(output.sample_rate, self.sample_rate, trims, output.channels)
        self._frames_read = 0
        self._silence = 0  # samples of a pause that have not been read
        self._error: Exception | None = None
        self._reason: FinishReason | None = None
        self._wake_up = WakeUp()
        self.mailbox.wake_reader = self._wake_up.set

    @property
    def finish_reason(self) -> FinishReason | None:
        """The finish reason says why the stream ended, and is `"cancelled"` if it was closed early.

        It is None while the stream runs, and after an error. Of several pieces, the first that did not simply end gives
        it.
        """
        if self._reason is None and self.cancellation.is_set and self._error is None:
            return "cancelled"
        return self._reason

    @property
    def is_closed(self) -> bool:
        return self.cancellation.is_set

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            while (chunk := self.poll()) is None and not self.is_closed:
                if self.outline.frames_ahead is not None:
                    # The next frame is as good as read. Saying so now keeps the codec and this thread out of the way
                    # of the step after it, which a stream that runs so close ahead could not queue otherwise.
                    self._give_credit(self._frames_read + 1)
                self._wake_up.wait(WAIT_SECONDS)
                self.on_wait()
        except KeyboardInterrupt:
            self.close()
            raise
        if chunk is None:
            raise StopIteration
        return chunk

    def steer(self, **changes: Any) -> None:
        """Change the music from the next frame that has not yet begun. A key that is left out keeps its value.

        - `prompt`, `prompt_audio`, `blend`, `style_tokens`, `notes`, `other_notes`, `onsets` and `drums` are as in a
          `MusicRequest`. None leaves that control to the model.
        - `guidance` is a mapping with any of `style`, `notes` and `tokens`.
        - `temperature` and `top_k` apply to every code.
        - `strike` lists pitches that are struck in this frame, even if they sound already.
        - `flush=True` drops the old controls from the cache at once. Otherwise a change fades in over the model's
          window.

        The call is safe from any thread, and nothing is captured again. A prompt is encoded inside the call, while the
        stream plays on.
        """
        self.client.call(Steer(self.id, changes))

    def close(self) -> None:
        """Stop the request.

        The call takes no lock, so it is safe from any thread, a signal handler and the collector.
        """
        self.cancellation.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "cancellation"):
            self.close()

    def poll(self) -> Chunk | None:
        """Return the next chunk, if there is one yet. The stream closes itself at its end."""
        while (event := self.poll_event()) is not None:
            if isinstance(event, Chunk):
                return event
        return None

    def poll_event(self) -> StreamEvent | None:
        """Return the next chunk, or whatever else comes before it in the output."""
        if self._error is not None:
            raise self._error
        events = self.mailbox.events
        while not self.is_closed:
            if self._silence:
                return self._silent_chunk()
            if not events:
                break
            event = self._take(events.popleft())
            if event is not None:
                return event
        return None

    def with_ready_chunks(self, first: Chunk) -> Chunk:
        """Join the chunk that was just read to those that follow it at once in the mailbox."""
        chunks = [first]
        events = self.mailbox.events
        while not self._silence and events and isinstance(events[0], Chunk):
            chunk = self._read_chunk(cast(Chunk, events.popleft()))
            if chunk is not None:
                chunks.append(chunk)
        return Chunk.join(chunks) if len(chunks) > 1 else first

    def generation(self, chunks: abc.Sequence[Chunk]) -> Generation:
        """Join all the chunks of a stream that has ended."""
        reason = self.finish_reason or "cancelled"
        whole = Generation.join(chunks, self.sample_rate, self._output.codebooks, reason, self._output.code_dtype)
        return replace(whole, phases=self.phases, pieces=tuple(self.pieces), warnings=tuple(self.warnings))

    def _take(self, event: Event) -> StreamEvent | None:
        if isinstance(event, Chunk):
            return self._read_chunk(event)
        if isinstance(event, FinishedPiece):
            return self._end_piece(event)
        if isinstance(event, Pause):
            self._silence = round(event.seconds * self.sample_rate)
            return None
        if isinstance(event, Finished | Failed):
            self._end(event)
            return None
        if isinstance(event, Notice):
            self._note(event.message, self.logs_notices)
        return event

    def _read_chunk(self, chunk: Chunk) -> Chunk | None:
        self._frames_read += len(chunk.codes)
        if self._frames_read >= self._credited[0] + self._frames_a_credit:
            self._give_credit(self._frames_read)
        return chunk if self._post_processor is None or not len(chunk.codes) else self._post_processor(chunk)

    def _end_piece(self, piece: FinishedPiece) -> Chunk | FinishedPiece:
        tail = None if self._post_processor is None else self._post_processor.end_piece()
        if tail is not None:
            self.mailbox.events.appendleft(piece)
            return tail
        self.pieces.append(piece)
        self._give_credit(self._frames_read)
        if piece.fault is not None:
            self._note(piece.fault, self.logs_faults)
        return piece

    def _end(self, last: Finished | Failed) -> None:
        """A live text's own error is raised in place of any that the engine met because of it."""
        source_error = None if self.text_feed is None else self.text_feed.error
        if isinstance(last, Finished) and (source_error is None or last.reason == "max_frames"):
            self._reason = last.reason
            if last.has_text_left:
                self._note(UNSAID, self.logs_notices)
            self.close()
            return
        self._error = source_error or cast(Failed, last).error
        self.close()
        raise self._error

    def _silent_chunk(self) -> Chunk:
        samples = min(self._silence, SILENCE_SECONDS * self.sample_rate)
        self._silence -= samples
        shape = (samples,) if self._output.channels == 1 else (samples, self._output.channels)
        no_codes = np.zeros((0, self._output.codebooks), self._output.code_dtype)
        return Chunk(np.zeros(shape, np.float32), no_codes, self.sample_rate)

    def _give_credit(self, frames: int) -> None:
        credit = frames, len(self.pieces)
        if self._gives_credit and credit != self._credited:
            self._credited = credit
            self.client.send(Credit(self.id, *credit))

    def _note(self, warning: str, is_logged: bool) -> None:
        if warning in self.warnings:
            return
        self.warnings.append(warning)
        if is_logged:
            log.warning(warning)
