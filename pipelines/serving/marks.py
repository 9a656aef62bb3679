"""Which words an utterance's sound has voiced, and at which samples."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ...components.audio.silence import SILENT
from ...components.text.pace import speaking_seconds
from ...components.text.scripts import HAN, KANA
from ...components.text.ssml import is_ssml, with_blank_tags, without_tags
from ..contract.results import Chunk, FinishedPiece

# With the space before it. In Chinese and Japanese, a character and the punctuation after it.
WORD = re.compile(rf"\s*(?:[{HAN}{KANA}][^\w\s]*|[^\s{HAN}{KANA}]+)")
AUDIBLE = 10 * SILENT  # of one sample
PACE_MEMORY = 0.8  # of what earlier pieces count for, with each new one
LEAD_SECONDS = 0.5  # before a word is heard; until then, the end of its piece may yet make its mark better


@dataclass(frozen=True)
class WordMark:
    """One word in the caller's own spelling, with the space before it."""

    text: str
    start: int  # in samples of the utterance's sound
    end: int
    exact: bool  # `end` was measured, and not estimated


class SpeakingPace:
    """How long a socket's speech has taken lately, against what `speaking_seconds` expects."""

    def __init__(self) -> None:
        self._taken = self._expected = 1.0  # seconds; these keep one short piece from deciding

    def seconds_of(self, text: str) -> float:
        return speaking_seconds(text) * self._taken / self._expected

    def learn(self, text: str, seconds: float) -> None:
        self._taken = PACE_MEMORY * self._taken + seconds
        self._expected = PACE_MEMORY * self._expected + speaking_seconds(text)


class Marker:
    """Marks the words of a model that does not time them. New marks are put in `marks`.

    The end of each piece is known, and its words are spread over its sound by their lengths. Those that are heard
    before that end is known go by the `pace`. All offsets are in the text that `read_text` returns, which may grow.
    """

    def __init__(self, read_text: Callable[[], str], rate: int, speed: float, pace: SpeakingPace) -> None:
        self.marks: deque[WordMark] = deque()
        self._read_text = read_text
        self._rate = rate
        self._speed = speed
        self._pace = pace
        self._samples = 0.0  # of sound so far, at its speed
        self._marked = 0  # characters
        self._at = 0.0  # the sample at which the next word starts
        self._voiced: tuple[float, float] | None = None  # the piece's first and last audible samples

    def hear(self, chunk: Chunk, piece_end: int, seconds_ahead: float) -> None:
        """Take a chunk of the piece whose text is known up to `piece_end`. The listener is `seconds_ahead` of it."""
        heard = self._samples - seconds_ahead * self._rate
        audible = np.flatnonzero(np.abs(chunk.audio) > AUDIBLE)
        if len(audible):
            first = self._samples + int(audible[0]) / self._speed
            last = self._samples + int(audible[-1]) / self._speed
            if self._voiced is None:
                self._at = first
            self._voiced = (first if self._voiced is None else self._voiced[0]), last
        self._samples += len(chunk.audio) / self._speed
        if self._voiced is None and not len(chunk.codes):  # a pause belongs to no word
            self._at = self._samples
        words = self._words_up_to(piece_end)
        self._estimate(words[:-1], heard + LEAD_SECONDS * self._rate)  # the last word waits for its exact end

    def end_piece(self, piece: FinishedPiece) -> None:
        words = self._words_up_to(piece.text_end)
        if piece.finish_reason != "end":  # it was cut, so its last words may not have been said
            self._estimate(words, self._samples)
        else:
            self._spread(words, is_exact=piece.fault is None)
        if piece.finish_reason == "end" and piece.fault is None and self._voiced is not None:
            seconds = (self._voiced[1] - self._voiced[0]) * self._speed / self._rate
            self._pace.learn(self._read_text()[piece.text_start : piece.text_end], seconds)
        self._marked = max(self._marked, words[-1].end() if words else 0)
        self._at = self._samples
        self._voiced = None

    def end(self, piece_end: int, is_whole: bool) -> None:
        """No more sound will come. Unless the text `is_whole`, it was broken off in the piece that ends there."""
        if is_whole:
            self._spread(self._words_up_to(len(self._read_text())), is_exact=True)
        else:
            self._estimate(self._words_up_to(piece_end), self._samples)

    def _words_up_to(self, end: int) -> list[re.Match[str]]:
        """Return the words that have no mark yet. A tag counts as blanks."""
        text = with_blank_tags(self._read_text()[:end])
        return list(WORD.finditer(text.rstrip(), self._marked))

    def _estimate(self, words: Iterable[re.Match[str]], before: float) -> None:
        """Mark the words that would start in the sound so far, and `before` that sample."""
        for word in words:
            if self._voiced is None or self._at >= min(before, self._samples):
                return
            self._mark(word.end(), self._at + self._pace.seconds_of(word[0]) * self._rate / self._speed, False)

    def _spread(self, words: list[re.Match[str]], is_exact: bool) -> None:
        if not words:
            return
        self._at = min(self._at, self._samples)
        seconds = [speaking_seconds(word[0]) for word in words]
        last_audible = self._samples if self._voiced is None else self._voiced[1]
        samples_a_second = max(last_audible - self._at, 0) / sum(seconds)
        for word, each in zip(words[:-1], seconds, strict=False):
            self._mark(word.end(), self._at + each * samples_a_second, False)
        self._mark(words[-1].end(), self._samples, is_exact)

    def _mark(self, text_end: int, end: float, is_exact: bool) -> None:
        written = self._read_text()[self._marked : text_end]
        text = without_tags(written, is_ssml(self._read_text()))
        if not self._marked and text != written:
            text = text.lstrip()
        self.marks.append(WordMark(text, round(self._at), round(end), is_exact))
        self._marked = text_end
        self._at = end


class TimedMarker(Marker):
    """Marks the words of a model whose chunks say where each begins. A mark runs up to the next word, with any tags."""

    _begun_to = 0  # characters: the end of the last word that the model has begun

    def hear(self, chunk: Chunk, piece_end: int, seconds_ahead: float) -> None:
        self._samples += len(chunk.audio) / self._speed
        for (_, seconds), (start, end) in zip(chunk.timestamps, chunk.word_spans, strict=True):
            if end <= self._begun_to or start < self._begun_to:  # it is a prefix's, or more of one respelled word
                self._begun_to = max(self._begun_to, end)
                continue
            sample = min(max(seconds * self._rate / self._speed, self._at), self._samples)
            self._mark_up_to(start, sample)
            self._at = sample
            self._begun_to = end

    def end_piece(self, piece: FinishedPiece) -> None:
        self._mark_up_to(piece.text_end if piece.finish_reason == "end" else self._begun_to, self._samples)
        unsaid = self._words_up_to(piece.text_end)
        self._marked = unsaid[-1].end() if unsaid else self._marked

    def _mark_up_to(self, text_end: int, sample: float) -> None:
        words = self._words_up_to(text_end)
        if words:
            self._mark(words[-1].end(), sample, True)
