"""An utterance's text as it comes, and its cutting into segments.

A segment is one request to the pipeline. It begins only once its text can be spoken, and ends at a flush or a pause,
so an utterance that waits for text holds neither a row nor a place in the queue.
"""

import asyncio
import time
import unicodedata
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

from ...components.text.sentences import Break, breaks_in, has_words
from ...components.validation import Text, validate
from ..engine.live_text import SurrogateJoiner
from .errors import APIError

# With no text and no sound: after a sentence or while others wait for a row, and otherwise.
SHORT_PAUSE_SECONDS, LONG_PAUSE_SECONDS = 0.4, 2.0
SEARCHED_CHARACTERS = 1000  # for a segment's start: more than any model's piece
INSIDE_WORDS = "'’-"


@dataclass(frozen=True)
class Segment:
    start: int  # in the utterance's text
    stop: int | None  # None while it is still being written


class Utterance:
    """One task writes it, and another takes its segments."""

    def __init__(self, name: str) -> None:
        self.id, self.text = name, ""
        self.taken = 0  # characters that have gone to the model
        self.is_ended = False
        self.error: Exception | None = None  # with which it ended
        self.active_at = time.perf_counter()  # when it last had text or sound
        self.joiner = SurrogateJoiner()
        self._flushes: deque[int] = deque()  # places in the text
        self._changed = asyncio.Event()

    def add(self, fragment: str) -> None:
        if fragment and not self.is_ended:
            self.text += fragment
            self.active_at = time.perf_counter()
            self._changed.set()

    def flush(self) -> None:
        if not self.is_ended:
            self._flushes.append(len(self.text))
            self._changed.set()

    @property
    def open_flushes(self) -> int:
        return len(self._flushes)

    def end(self) -> None:
        validate("text", self.text + self.joiner.half, Text)
        self.is_ended = True
        self._changed.set()

    def fail(self, error: Exception) -> None:
        """What has come is still spoken, and later text is dropped."""
        if not self.is_ended:
            self.error, self.is_ended = error, True
            self._changed.set()

    def take_flush(self) -> bool:
        """Whether all text before the oldest flush has been taken. That flush is then over."""
        if is_due := bool(self._flushes) and self._flushes[0] <= self.taken:
            self._flushes.popleft()
        return is_due

    @property
    def is_taken(self) -> bool:
        return self.is_ended and not self._flushes and self.taken == len(self.text)

    async def next_segment(self, can_begin: Callable[[str], bool], by_sentence: bool, idle_seconds: float) -> Segment:
        """`can_begin` says if the model can start on a text that will go on. Where it can't start within the first
        sentence, that is a segment `by_sentence`. The segment may be empty.
        """
        start = self.taken
        while True:
            self._changed.clear()
            stop, paused = self._stop, time.perf_counter() - self.active_at
            text = self.text[start:stop][:SEARCHED_CHARACTERS]
            if by_sentence and (cut := min(_sentence_breaks(text), default=0)) and not can_begin(text[:cut]):
                return Segment(start, start + cut)
            if stop is not None:
                return Segment(start, stop)
            if can_begin(self.text[start : self._last_word(start)][:SEARCHED_CHARACTERS]):
                return Segment(start, None)
            if by_sentence and paused >= SHORT_PAUSE_SECONDS and _ends_sentence(text):
                return Segment(start, len(self.text))
            if not has_words(self.text[start:]):
                await self._changed.wait()
            elif paused >= idle_seconds:
                raise APIError(408, "timeout", f"No text came for {idle_seconds:g} s. Send flush or end after it.")
            else:
                await self._change_within(
                    (SHORT_PAUSE_SECONDS if paused < SHORT_PAUSE_SECONDS else idle_seconds) - paused
                )

    def take(self, stop: int) -> str:
        text, self.taken = self.text[self.taken : stop], stop
        return text

    async def fragments(self, segment: Segment, others_wait: Callable[[], bool]) -> AsyncIterator[str]:
        """A segment's text, as it comes. A half-written word stays behind, so that no pause ends a segment in one."""
        while True:
            self._changed.clear()
            stop = self._stop if segment.stop is None else segment.stop
            if (known := self._last_word(self.taken) if stop is None else stop) > self.taken:
                yield self.take(known)
                continue
            paused = time.perf_counter() - self.active_at
            if stop is not None or paused >= LONG_PAUSE_SECONDS:
                return
            if paused >= SHORT_PAUSE_SECONDS and (others_wait() or _ends_sentence(self.text[segment.start :])):
                return
            await self._change_within(max(SHORT_PAUSE_SECONDS - paused, SHORT_PAUSE_SECONDS / 4))

    @property
    def _stop(self) -> int | None:
        return self._flushes[0] if self._flushes else len(self.text) if self.is_ended else None

    def _last_word(self, start: int) -> int:
        """Where a word begins that may yet grow, or else the text's end."""
        for index in range(len(self.text), start, -1):
            last = self.text[index - 1]
            if last.isspace() or (unicodedata.category(last).startswith("P") and last not in INSIDE_WORDS):
                return index
        return start

    async def _change_within(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()


def _sentence_breaks(text: str) -> list[int]:
    return [place for place, kind in breaks_in(text).items() if kind is Break.SENTENCE]


def _ends_sentence(text: str) -> bool:
    text = text[-SEARCHED_CHARACTERS:] + " "
    return len(text) in _sentence_breaks(text + "A")
