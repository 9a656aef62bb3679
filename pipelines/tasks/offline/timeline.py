"""Joining a book's pieces into the run's sound, and where each piece and chapter lies in it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from ....components.audio.tags import Chapter, Tags
from ....components.text.breaks import without_breaks
from ....components.text.subtitles import subrip_of
from ....components.tracking.run_folder import CUES, PROSE
from ...contract.results import Chunk, FinishedPiece, FinishReason, overall_reason
from ...streams.postprocessing import PostProcessor
from ...streams.stream import UNSAID
from ..writer import OutputWriter
from .book import Book
from .piece_file import StoredPiece

log = logging.getLogger(__name__)

MOST_LISTED = 20  # bad pieces, on the terminal


@dataclass(frozen=True)
class PlacedPiece:
    """A piece in the book's sound, as `result.json` lists it."""

    seed: int
    frames: int
    finish_reason: FinishReason
    text_start: int  # characters, in `prose.txt`
    text_end: int
    start: float  # seconds
    end: float
    attempts: int
    fault: str | None


class Timeline:
    """`max_frames` bounds the whole book."""

    def __init__(self, book: Book, writer: OutputWriter, rate: int) -> None:
        self.book, self._writer, self._rate = book, writer, rate
        self._frames_left = book.request.max_frames and book.request.max_frames + book.kept_frames
        self.pieces: list[PlacedPiece] = []
        self.prompt_positions = 0

    @property
    def is_whole(self) -> bool:
        return len(self.pieces) == len(self.book.pieces) or self._frames_left == 0

    @property
    def finish_reason(self) -> FinishReason:
        return overall_reason(piece.finish_reason for piece in self.pieces) if self.is_whole else "cancelled"

    def add(self, stored: StoredPiece) -> None:
        """Write the next piece, after its pause."""
        self._pause(self.book.pieces[len(self.pieces)].pause)
        start = self._writer.seconds
        notes = stored.notes
        frames = len(stored.codes)
        kept = frames if self._frames_left is None else min(frames, self._frames_left)
        self._frames_left = self._frames_left and self._frames_left - kept
        for chunk in self._chunks(stored, kept) if kept else ():
            words = tuple((word, round(start + seconds, 6)) for word, seconds in chunk.timestamps)
            self._writer.add(replace(chunk, timestamps=words))
        reason = "max_frames" if self._frames_left == 0 else notes.finish_reason
        self._place(FinishedPiece(notes.seed, kept, reason), start, notes.attempts, notes.fault)
        self.prompt_positions = self.prompt_positions or notes.prompt_positions
        if len(self.pieces) == len(self.book.pieces):
            self._pause(self.book.last_pause)
        elif self._frames_left == 0:
            log.warning(UNSAID)

    def place(self, streamed: Sequence[FinishedPiece]) -> None:
        """Note a book's only piece, which was written as it streamed. The stream may have had several."""
        reason = overall_reason(piece.finish_reason for piece in streamed)
        fault = next((piece.fault for piece in streamed if piece.fault is not None), None)
        self._place(FinishedPiece(streamed[0].seed, self._writer.frames, reason), 0.0, 1, fault)

    def _place(self, piece: FinishedPiece, start: float, attempts: int, fault: str | None) -> None:
        """Note the next piece, whose sound has just been written."""
        span = self.book.pieces[len(self.pieces)].piece
        places = span.start, span.end, start, self._writer.seconds
        self.pieces.append(PlacedPiece(piece.seed, piece.frames, piece.finish_reason, *places, attempts, fault))

    def finish(self, speed: float) -> None:
        """The sound has been set to this `speed`."""
        self.pieces = [
            replace(piece, start=round(piece.start / speed, 6), end=round(piece.end / speed, 6))
            for piece in self.pieces
        ]
        bad = [(number, piece) for number, piece in enumerate(self.pieces, 1) if piece.fault]
        for number, piece in bad[:MOST_LISTED]:
            where = [f"Piece {number}, at {timedelta(seconds=int(piece.start))}:"] * (len(self.book.pieces) > 1)
            tries = [f"That is the best of {piece.attempts} attempts."] * (piece.attempts > 1)
            log.warning(" ".join([*where, str(piece.fault), *tries]))
        if len(bad) > MOST_LISTED:
            log.warning("%d more are bad. result.json gives each one's time and fault.", len(bad) - MOST_LISTED)

    def files(self) -> dict[str, bytes]:
        text = self.book.prose.text
        cues = [(without_breaks(text[each.text_start : each.text_end]), each.start, each.end) for each in self.pieces]
        return {PROSE: text.encode(), CUES: subrip_of(cues).encode()}

    def tags(self) -> Tags:
        """A chapter ends where the next begins, so the first has all that comes before it."""
        prose = self.book.prose
        titles = {at: name for at, name in self.book.chapters.items() if at < len(self.pieces)}
        edges = [0.0, *(self.pieces[at].start for at in list(titles)[1:]), self._writer.seconds]
        return Tags(prose.title, prose.author, prose.cover, tuple(map(Chapter, titles.values(), edges, edges[1:])))

    def _chunks(self, stored: StoredPiece, frames: int) -> list[Chunk]:
        rate = stored.notes.sample_rate
        trims = self.book.request.trim_silence and not self.pieces
        samples = len(stored.audio) // len(stored.codes) * frames
        words = tuple((word, seconds) for word, seconds in stored.notes.timestamps if seconds * rate < samples)
        chunk = Chunk(stored.audio[:samples], stored.codes[:frames], rate, timestamps=words)
        if rate == self._rate and not trims:
            return [chunk]
        post_processor = PostProcessor(rate, self._rate, trims, self._writer.channels)
        chunks = post_processor(replace(chunk, audio=stored.speech().audio[:samples])), post_processor.end_piece()
        return [each for each in chunks if each is not None]

    def _pause(self, seconds: float) -> None:
        if samples := round(seconds * self._rate):
            silence = np.zeros((samples, self._writer.channels), np.int16)
            self._writer.add(Chunk(silence, np.zeros((0, 0), np.int64), self._rate))
