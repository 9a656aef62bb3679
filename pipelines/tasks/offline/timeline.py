"""Joining a book's pieces into the run's sound, and where each piece and chapter lies in it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from ....components.audio.effects import Effects
from ....components.audio.tags import Chapter, Tags
from ....components.tracking.run_folder import PROSE
from ...contract.results import Chunk, FinishedPiece, FinishReason, overall_reason
from ...streams.postprocessing import PostProcessor
from ...streams.stream import UNSAID
from ..writer import OutputWriter
from .book import Book, BookPiece
from .captions import Captions
from .pauses import Margins
from .piece_file import StoredPiece

log = logging.getLogger(__name__)

MOST_LISTED = 20  # bad pieces, on the terminal


@dataclass(frozen=True)
class PlacedPiece:
    """A piece in the book's sound, as `result.json` lists it."""

    number: int  # in the whole book
    chapter: int
    take: int  # that is used
    takes: int  # that there are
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
    """`max_frames` bounds the whole book. If it `is_split`, each chapter is to be a file, with its own `margins`."""

    def __init__(
        self, book: Book, writer: OutputWriter, rate: int, captions: Captions, margins: Margins, is_split: bool
    ) -> None:
        self.book = book
        self.pieces: list[PlacedPiece] = []
        self.prompt_positions = 0
        self._writer = writer
        self._rate = rate
        self._captions = captions
        self._margins = margins
        self._is_split = is_split
        self._frames_left = book.request.max_frames and book.request.max_frames + book.kept_frames
        self._chapter_starts = [0.0]  # seconds
        self._skipped: dict[int, int] = {}  # by a chapter's number: the characters before it that are not read
        read = 0
        for chapter in book.chapters:
            self._skipped[chapter.number] = chapter.start - read
            read += chapter.end - chapter.start

    @property
    def next_piece(self) -> BookPiece:
        return self.book.pieces[len(self.pieces)]

    @property
    def is_whole(self) -> bool:
        return len(self.pieces) == len(self.book.pieces) or self._frames_left == 0

    @property
    def finish_reason(self) -> FinishReason:
        return overall_reason(piece.finish_reason for piece in self.pieces) if self.is_whole else "cancelled"

    def add(self, stored: StoredPiece) -> None:
        """Write the next piece, after its pause."""
        piece = self.next_piece
        self._pause_before(piece)
        start = self._writer.seconds
        notes = stored.notes
        frames = len(stored.codes)
        kept = frames if self._frames_left is None else min(frames, self._frames_left)
        self._frames_left = self._frames_left and self._frames_left - kept
        for chunk in self._chunks(stored, kept) if kept else ():
            words = tuple((word, round(start + seconds, 6)) for word, seconds in chunk.timestamps)
            self._writer.add(replace(chunk, timestamps=words))
        self._captions.add(piece, start, self._writer.seconds, stored, kept)
        reason = "max_frames" if self._frames_left == 0 else notes.finish_reason
        self._place(FinishedPiece(notes.seed, kept, reason), start, notes.attempts, notes.fault)
        self.prompt_positions = self.prompt_positions or notes.prompt_positions
        if len(self.pieces) == len(self.book.pieces):
            self._pause(max(self.book.last_pause, self._margins.tail))
        elif self._frames_left == 0:
            self._pause(self._margins.tail)
            log.warning(UNSAID)

    def place(self, streamed: Sequence[FinishedPiece]) -> None:
        """Note a book's only piece, which was written as it streamed. The stream may have had several."""
        reason = overall_reason(piece.finish_reason for piece in streamed)
        fault = next((piece.fault for piece in streamed if piece.fault is not None), None)
        self._captions.add(self.next_piece, 0.0, self._writer.seconds)
        self._place(FinishedPiece(streamed[0].seed, self._writer.frames, reason), 0.0, 1, fault)

    def finish(self, effects: Effects) -> None:
        """Apply the effects. A chapter that is to be a file gets its own level, so no other can change its bytes."""
        speed = effects.speed
        if self._is_split:
            self._chapter_starts = self._writer.apply(effects, self._chapter_starts)
        else:
            self._writer.apply(effects)
            self._chapter_starts = [round(start / speed, 6) for start in self._chapter_starts]
        self._captions.speed = speed
        self.pieces = [
            replace(piece, start=round(piece.start / speed, 6), end=round(piece.end / speed, 6))
            for piece in self.pieces
        ]
        bad = [piece for piece in self.pieces if piece.fault]
        for piece in bad[:MOST_LISTED]:
            where = f"Piece {piece.number}, at {timedelta(seconds=int(piece.start))}: "
            tries = f" That is the best of {piece.attempts} attempts." if piece.attempts > 1 else ""
            log.warning("%s%s%s", "" if self.book.is_one_piece else where, piece.fault, tries)
        if len(bad) > MOST_LISTED:
            log.warning("In all, %d pieces may sound wrong. result.json gives each one's time and fault.", len(bad))

    def files(self) -> dict[str, bytes]:
        text = "".join(self.book.prose.text[chapter.start : chapter.end] for chapter in self.book.chapters)
        return {PROSE: text.encode(), **self._captions.files()}

    def tags(self) -> Tags:
        """A chapter ends where the next begins, so the first has all that comes before it."""
        prose = self.book.prose
        titles = [chapter.title for chapter in self.book.chapters]
        ends = [*self._chapter_starts[1:], self._writer.seconds]
        has_chapters = bool(self.pieces) and (bool(prose.chapters) or self._is_split)
        chapters = tuple(map(Chapter, titles, self._chapter_starts, ends)) if has_chapters else ()
        return Tags(prose.title, prose.author, prose.cover, chapters)

    def _pause_before(self, piece: BookPiece) -> None:
        """Between two files, one's tail and the next one's head take the place of a shorter pause."""
        head, tail = self._margins
        if not self.pieces:
            self._pause(max(piece.pause, head))
        elif piece.chapter.number == self.pieces[-1].chapter:
            self._pause(piece.pause)
        else:
            self._pause(max(piece.pause - head, tail) if self._is_split else piece.pause)
            self._chapter_starts.append(self._writer.seconds)
            self._pause(head if self._is_split else 0.0)

    def _place(self, finished: FinishedPiece, start: float, attempts: int, fault: str | None) -> None:
        """Note the next piece, whose sound has just been written."""
        piece = self.next_piece
        skipped = self._skipped[piece.chapter.number]
        placed = PlacedPiece(
            number=piece.number,
            chapter=piece.chapter.number,
            take=piece.takes.chosen,
            takes=piece.takes.total,
            seed=finished.seed,
            frames=finished.frames,
            finish_reason=finished.finish_reason,
            text_start=piece.piece.start - skipped,
            text_end=piece.piece.end - skipped,
            start=start,
            end=self._writer.seconds,
            attempts=attempts,
            fault=fault,
        )
        self.pieces.append(placed)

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
