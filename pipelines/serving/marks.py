"""Which words an utterance's sound has voiced, and at which samples."""

import re
from collections import deque
from dataclasses import dataclass

import numpy as np

from ...components.audio.silence import SILENT
from ...components.text.pace import speaking_seconds
from ...components.text.scripts import HAN, KANA
from ..engine.async_stream import AsyncStream
from ..request import Chunk

# With the space before it. In Chinese and Japanese, a character and the punctuation after it.
WORD = re.compile(rf"\s*(?:[{HAN}{KANA}][^\w\s]*|[^\s{HAN}{KANA}]+)")
AUDIBLE = 10 * SILENT  # of one sample
PACE_MEMORY = 0.8  # of what earlier pieces count for, with each new one
LEAD_SECONDS = 0.5  # before a word is heard; until then, the end of its piece may yet make its mark better


@dataclass(frozen=True)
class Mark:
    text: str
    start: int  # in samples of the utterance's sound
    end: int
    exact: bool  # `end` was measured, and not estimated


class Pace:
    """How long a socket's speech has taken lately, against what `speaking_seconds` expects."""

    def __init__(self) -> None:
        self._taken = self._expected = 1.0  # seconds; these keep one short piece from deciding

    def __call__(self, text: str) -> float:
        return speaking_seconds(text) * self._taken / self._expected

    def learn(self, text: str, seconds: float) -> None:
        self._taken = PACE_MEMORY * self._taken + seconds
        self._expected = PACE_MEMORY * self._expected + speaking_seconds(text)


class Marker:
    """For a model that does not time its words. The end of each piece is known, and its words are spread over its
    sound by their lengths. Those that are heard before that end is known go by the `pace`.

    A method's `text` is the utterance's, as far as the model has been given it. New marks are put in `marks`.
    """

    def __init__(self, rate: int, speed: float, pace: Pace) -> None:
        self.marks: deque[Mark] = deque()
        self._rate, self._speed, self._pace = rate, speed, pace
        self._samples = 0.0  # of sound so far, at its speed
        self._marked = 0  # characters
        self._at = 0.0  # the sample at which the next word starts
        self._voiced: tuple[float, float] | None = None  # the piece's first and last audible samples
        self.begin_segment(0)

    def begin_segment(self, start: int) -> None:
        self._began, self._piece, self._piece_start = self._samples, 0, start

    def hear(self, text: str, stream: AsyncStream, chunk: Chunk, seconds_ahead: float) -> None:
        """The listener has `seconds_ahead` of earlier sound still to play."""
        if stream.finish_reason is None:  # else the chunk is the last piece's tail, which a resampler held back
            self.end_pieces(text, stream)
        heard, audible = self._samples - seconds_ahead * self._rate, np.flatnonzero(np.abs(chunk.audio) > AUDIBLE)
        if len(audible):
            first, last = (self._samples + int(audible[index]) / self._speed for index in (0, -1))
            self._at = self._at if self._voiced else first
            self._voiced = (self._voiced[0] if self._voiced else first, last)
        self._samples += len(chunk.audio) / self._speed
        stop = len(text[: self._piece_stop(text, stream)].rstrip())
        self._estimate(text, stop - 1, heard + LEAD_SECONDS * self._rate)  # the last word waits for its exact end

    def end_pieces(self, text: str, stream: AsyncStream) -> None:
        """Those that the stream has finished."""
        for piece in stream.pieces[self._piece :]:
            stop = self._piece_stop(text, stream)
            if piece.finish_reason == "end":
                self._spread(text[:stop])
                if self._voiced:
                    seconds = (self._voiced[1] - self._voiced[0]) * self._speed / self._rate
                    self._pace.learn(text[self._piece_start : stop], seconds)
            else:  # it was cut, so its last words may not have been said
                self._estimate(text, stop, self._samples)
            self._marked = max(self._marked, len(text[:stop].rstrip()))
            self._piece, self._piece_start = self._piece + 1, stop
            self._at, self._voiced = self._samples, None

    def end(self, text: str, is_whole: bool) -> None:
        """No more sound will come."""
        if is_whole:
            self._spread(text)
        else:
            self._estimate(text, len(text), self._samples)

    def _piece_stop(self, text: str, stream: AsyncStream) -> int:
        if self._piece >= len(stream.piece_texts):
            return len(text)
        piece = stream.piece_texts[self._piece].strip()
        return text.index(piece, self._piece_start) + len(piece)

    def _estimate(self, text: str, stop: int, before: float) -> None:
        """The words of `text[:stop]` that would start in the sound so far, and `before` that sample."""
        before = min(before, self._samples)
        while self._voiced and self._at < before and (word := WORD.match(text, self._marked)) and word.end() <= stop:
            self._mark(word[0], self._at + self._pace(word[0]) * self._rate / self._speed, False)

    def _spread(self, text: str) -> None:
        if not (words := WORD.findall(text.rstrip(), self._marked)):
            return
        seconds, self._at = list(map(speaking_seconds, words)), min(self._at, self._samples)
        stretch = max((self._voiced[1] if self._voiced else self._samples) - self._at, 0) / sum(seconds)
        for word, each in zip(words[:-1], seconds, strict=False):
            self._mark(word, self._at + each * stretch, False)
        self._mark(words[-1], self._samples, True)

    def _mark(self, text: str, end: float, exact: bool) -> None:
        self.marks.append(Mark(text, round(self._at), round(end), exact))
        self._marked, self._at = self._marked + len(text), end


class TimedMarker(Marker):
    """For a model whose chunks say where each word begins. A mark runs up to the next word, with any tags between."""

    def hear(self, text: str, stream: AsyncStream, chunk: Chunk, seconds_ahead: float) -> None:
        self._samples += len(chunk.audio) / self._speed
        for word, seconds in chunk.timestamps:
            if (place := text.replace("’", "'").find(word, self._piece_start)) >= 0:
                sample = min(max(self._began + seconds * self._rate / self._speed, self._at), self._samples)
                self._mark_up_to(text[:place], sample)
                self._at, self._piece_start = sample, place + len(word)

    def end_pieces(self, text: str, stream: AsyncStream) -> None:
        self._mark_up_to(text if stream.finish_reason == "end" else text[: self._piece_start], self._samples)
        self._marked = len(text.rstrip())

    def _mark_up_to(self, text: str, sample: float) -> None:
        if unmarked := text[self._marked :].rstrip():
            self._mark(unmarked, sample, True)
