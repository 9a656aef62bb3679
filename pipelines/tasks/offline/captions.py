"""A book's subtitles, in its text's own spelling. Every cue has the number of its piece."""

from itertools import pairwise
from typing import NamedTuple

from ....components.text.ssml import is_ssml, without_tags
from ....components.text.subtitles import LONGEST_CUE_MS, readable_cues, subrip_of, text_of, webvtt_of
from ....components.text.word_alignment import SpokenWord, align_words
from ....components.text.word_timings import TimedWord
from ....components.tracking.run_folder import CUES, SUBTITLES, WEB_SUBTITLES
from .book import BookPiece
from .piece_file import StoredPiece
from .standards import Standards


class Caption(NamedTuple):
    """What one piece says, and when."""

    number: int
    text: str
    start: float  # seconds
    end: float
    words: list[SpokenWord]  # if they are timed


class Captions:
    """Collects the captions of the pieces of a `text`. Their words are timed if the `standards` have a Whisper."""

    def __init__(self, text: str, standards: Standards) -> None:
        self.speed = 1.0  # to which the sound has been set since
        self._text = text
        self._is_ssml = is_ssml(text)
        self._standards = standards
        self._captions: list[Caption] = []

    def add(
        self, piece: BookPiece, start: float, end: float, stored: StoredPiece | None = None, frames: int = 0
    ) -> None:
        """Note a piece that lies between these seconds of the sound, with so many of its `stored` frames."""
        text = without_tags(self._text[piece.piece.start : piece.piece.end], self._is_ssml)
        words = []
        if stored is not None and frames and end > start and self._standards.asr is not None:
            seconds = len(stored.audio) / stored.notes.sample_rate
            trimmed = max(seconds * frames / len(stored.codes) - (end - start), 0.0)  # from its opening silence
            heard = [
                TimedWord(word.text, word.start - trimmed, word.end - trimmed)
                for word in self._heard_in(stored, seconds)
            ]
            words = [word.moved(start) for word in align_words(text, heard, end - start)]
        self._captions.append(Caption(piece.number, text, start, end, words))

    def files(self) -> dict[str, bytes]:
        """With no times for its words, a piece is one cue."""
        speed = self.speed
        if self._standards.asr is None:
            cues = [(each.text, each.start / speed, each.end / speed) for each in self._captions]
            return {CUES: subrip_of(cues, [each.number for each in self._captions]).encode()}

        numbers = []
        named: list[tuple[str, list[SpokenWord]]] = []
        for caption in self._captions:
            for part, words in enumerate(readable_cues([word.moved(0.0, speed) for word in caption.words]), 1):
                numbers.append(caption.number)
                named.append((f"{caption.number}.{part}", list(words)))
        return {
            CUES: subrip_of(((text_of(cue), cue[0].start, cue[-1].end) for _, cue in named), numbers).encode(),
            SUBTITLES: subrip_of((word.text, word.start, word.end) for _, cue in named for word in cue).encode(),
            WEB_SUBTITLES: webvtt_of(named).encode(),
        }

    def _heard_in(self, stored: StoredPiece, seconds: float) -> list[TimedWord]:
        """A model that times its own words knows only where each starts. In a piece that was cut, none is heard."""
        if stored.notes.timestamps:
            starts = pairwise([*stored.notes.timestamps, ("", seconds)])
            return [TimedWord(word, at, min(end, at + LONGEST_CUE_MS / 1000)) for (word, at), (_, end) in starts]
        hearing = self._standards.hearing_in(stored.notes.check)
        return [] if hearing is None else list(hearing.timed_words or ())
