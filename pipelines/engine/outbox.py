"""A request's output, in its order. Its pieces may be made side by side, but they are sent one after another."""

from collections import deque
from dataclasses import replace

from ...components.audio.samples import GrowingSound
from ..contract.markers import Pause, PlanMarker
from ..contract.results import Chunk, FinishedPiece, FinishReason, overall_reason
from ..contract.sequence import UNBOUNDED, Retry, Sequence
from .messages import Event, Failed, Finished, PieceText

USUAL_FRAMES = 512  # that a held piece has room for at first


class Outbox:
    """Holds the sequences and the markers that have been planned, until each has been sent to its end.

    At most `most_frames` are sent in all. If it `holds_pieces`, nothing of a piece is sent before that is complete.
    The piece is then one chunk, whose sound was put together while the device was busy.
    """

    def __init__(self, most_frames: int | None, holds_pieces: bool, frames_per_second: float) -> None:
        self.is_finished = False  # the request's last event has been taken
        self.pieces_sent = 0
        self._parts: deque[Sequence | PlanMarker | Finished | Failed] = deque()
        self._frames_left = UNBOUNDED if most_frames is None else most_frames
        self._holds_pieces = holds_pieces
        self._held_sounds: dict[Sequence, GrowingSound] = {}
        self._frames_per_second = frames_per_second
        self._reason: FinishReason = "end"
        self._earlier_seconds = 0.0  # of the sound before the first part
        self._piece_frames = 0  # that have been sent of the first part
        self._piece_text: PieceText | None = None  # as it was last sent

    def add(self, part: Sequence | PlanMarker) -> None:
        self._parts.append(part)

    def add_chunk(self, sequence: Sequence, chunk: Chunk) -> None:
        """Take the next chunk of one of the request's sequences."""
        if self._holds_pieces and len(chunk.audio):
            self._hold_sound(sequence, chunk)
            chunk = replace(chunk, audio=chunk.audio[:0].copy())
        sequence.chunks.append(chunk)

    def close(self, error: Exception | None) -> None:
        """Nothing more will be added. The pieces that are whole are still heard before any `error`."""
        self._parts.append(Finished("end") if error is None else Failed(error))

    def has_sent_sound_of(self, sequence: Sequence) -> bool:
        return self._piece_frames > 0 and self._parts[0] is sequence

    def insert(self, ended: Sequence, retry: Retry) -> None:
        """Put a retry in its place, which is that of the sequence that it mends, or just after it."""
        place = self._parts.index(ended)
        if retry.replaces:
            self._parts[place] = retry.sequence
            self._held_sounds.pop(ended, None)
        else:
            self._parts.insert(place + 1, retry.sequence)

    def take_events(self) -> list[Event]:
        """Return all that can be sent now."""
        events: list[Event] = []
        while self._parts and not self.is_finished:
            part = self._parts[0]
            if isinstance(part, Sequence):
                if not self._send_piece(part, events):
                    break
            elif isinstance(part, Finished | Failed):
                self._finish(Finished(self._reason) if isinstance(part, Finished) else part, events)
            else:
                events.append(part)
                self._earlier_seconds += part.seconds if isinstance(part, Pause) else 0.0
            self._parts.popleft()
        if self.is_finished:
            self._parts.clear()
            self._held_sounds.clear()
        return events

    def _hold_sound(self, sequence: Sequence, chunk: Chunk) -> None:
        if sequence in self._held_sounds:
            self._held_sounds[sequence].add(chunk.audio)
            return
        frame_samples = len(chunk.audio) // max(len(chunk.codes), 1)
        room = frame_samples * min(sequence.max_steps, USUAL_FRAMES)
        self._held_sounds[sequence] = GrowingSound(chunk.audio, room)

    def _send_piece(self, sequence: Sequence, events: list[Event]) -> bool:
        """Add the events of the piece that is due, and return whether they were its last."""
        is_complete = sequence.done and not sequence.open
        if self._holds_pieces and not is_complete:
            return False
        if sequence in self._held_sounds:
            audio = self._held_sounds.pop(sequence).finish()
            sequence.chunks = deque([replace(Chunk.join(list(sequence.chunks)), audio=audio)])
        if sequence.chunks:
            self._send_chunks(sequence, events)
        if not self._frames_left:
            self._end_piece(sequence, "max_frames", None, events)
            self._finish(Finished(self._reason, has_text_left=not sequence.is_last), events)
        elif not is_complete:
            return False
        elif sequence.error is not None:
            self._finish(Failed(sequence.error), events)
        else:
            assert sequence.halt_reason is not None
            self._end_piece(sequence, sequence.halt_reason, sequence.ending_fault(), events)
        return True

    def _send_chunks(self, sequence: Sequence, events: list[Event]) -> None:
        piece_text = (*sequence.span, not sequence.open)
        if piece_text != self._piece_text:
            self._piece_text = PieceText(*piece_text)
            events.append(self._piece_text)
        while sequence.chunks and self._frames_left:
            chunk = sequence.chunks.popleft()
            if len(chunk.codes) > self._frames_left:
                chunk = self._cut(chunk, self._frames_left)
            if chunk.timestamps and self._earlier_seconds:
                shifted = tuple((word, round(self._earlier_seconds + seconds, 6)) for word, seconds in chunk.timestamps)
                chunk = replace(chunk, timestamps=shifted)
            self._piece_frames += len(chunk.codes)
            self._frames_left -= len(chunk.codes) if self._frames_left != UNBOUNDED else 0
            events.append(chunk)

    def _cut(self, chunk: Chunk, frames: int) -> Chunk:
        """Return a chunk's first frames, with the words that begin in them."""
        samples = len(chunk.audio) // len(chunk.codes) * frames
        end = self._piece_frames + frames
        words = sum(round(seconds * self._frames_per_second) < end for _, seconds in chunk.timestamps)
        return replace(
            chunk,
            audio=chunk.audio[:samples],
            codes=chunk.codes[:frames],
            timestamps=chunk.timestamps[:words],
            word_spans=chunk.word_spans[:words],
        )

    def _end_piece(self, sequence: Sequence, reason: FinishReason, fault: str | None, events: list[Event]) -> None:
        self.pieces_sent += 1
        if fault is not None and not (self.pieces_sent == 1 and sequence.is_last):
            fault = f"Piece {self.pieces_sent}: {fault}"
        sizes = sequence.prompt.positions, len(sequence.prompt.ids)
        events.append(FinishedPiece(sequence.seed, self._piece_frames, reason, *sequence.span, fault, *sizes))
        self._reason = overall_reason([self._reason, reason])
        if self._frames_per_second:
            self._earlier_seconds += self._piece_frames / self._frames_per_second
        self._piece_frames = 0
        self._piece_text = None

    def _finish(self, last: Finished | Failed, events: list[Event]) -> None:
        events.append(last)
        self.is_finished = True
