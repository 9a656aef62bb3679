"""Giving a text's own words the times of the words that were heard, which may be spelled otherwise or be wrong."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from .pace import speaking_seconds
from .scripts import HAN, KANA
from .sentences import has_words
from .spoken_words import UNSPOKEN_TAG
from .word_timings import TimedWord

# A run of letters with its punctuation. In Chinese and Japanese, it is a single character with that.
WORD = re.compile(rf"(?P<space>\s*+)(?P<text>[{HAN}{KANA}][^\w\s]*+|[^\s{HAN}{KANA}]++)")
SHORTEST_SECONDS = 0.02  # of a word, so that no cue is empty

Span = tuple[float, float]  # seconds


class SpokenWord(NamedTuple):
    """A word as its text spells it, with its punctuation, and when it is said."""

    text: str
    start: float  # seconds
    end: float
    space: str = " "  # before it; a script with no spaces has none

    def moved(self, seconds: float, speed: float = 1.0) -> "SpokenWord":
        """Return the word in a sound that has so many more seconds before it, and is then set to this speed."""
        start, end = (round((time + seconds) / speed, 3) for time in (self.start, self.end))
        return SpokenWord(self.text, start, end, self.space)


def align_words(text: str, heard: Sequence[TimedWord], seconds: float) -> list[SpokenWord]:
    """Return every word of a text with no tags, in order and inside a sound that is so many `seconds` long.

    Words that were heard otherwise share the time of what was heard there, by their lengths. Words that were not
    heard at all share the time of the word before them, with any silence after it.
    """
    written = _words_of(UNSPOKEN_TAG.sub(" ", text))
    texts = [word for _, word in written]
    heard_parts = [part for word in heard for part in _parts_of(word)]
    matcher = SequenceMatcher(None, list(map(_sound_of, texts)), [_sound_of(part.text) for part in heard_parts], False)
    spans: list[Span] = []
    for kind, first, stop, heard_first, heard_stop in matcher.get_opcodes():
        parts = heard_parts[heard_first:heard_stop]
        if kind == "equal" or (kind == "replace" and len(parts) == stop - first):
            spans += [(part.start, part.end) for part in parts]
        elif kind == "replace":
            spans += _shared(texts[first:stop], parts[0].start, parts[-1].end)
        elif kind == "delete":
            start = spans.pop()[0] if spans else 0.0
            end = heard_parts[heard_stop].start if heard_stop < len(heard_parts) else seconds
            spans += _shared(texts[len(spans) : stop], start, end)
    in_order = _in_order(spans, seconds)
    return [SpokenWord(word, *span, space) for (space, word), span in zip(written, in_order, strict=True)]


def _words_of(text: str) -> list[tuple[str, str]]:
    """Return each word with the space before it. A mark that stands alone joins the word before it, or the first."""
    words: list[tuple[str, str]] = []
    for found in WORD.finditer(text.rstrip()):
        space = " " if found["space"] else ""
        if words and not (has_words(found["text"]) and has_words(words[-1][1])):
            words[-1] = words[-1][0], words[-1][1] + space + found["text"]
        else:
            words.append((space, found["text"]))
    return words


def _parts_of(word: TimedWord) -> Iterator[TimedWord]:
    """Whisper may give several Chinese characters as one word."""
    texts = [text for _, text in _words_of(word.text)]
    return (TimedWord(text, *span) for text, span in zip(texts, _shared(texts, word.start, word.end), strict=True))


def _sound_of(word: str) -> str:
    return re.sub(r"[\W_]+", "", word).casefold()


def _shared(words: Iterable[str], start: float, end: float) -> list[Span]:
    edges = list(accumulate(map(speaking_seconds, words), initial=0.0))
    return list(pairwise(start + (end - start) * edge / (edges[-1] or 1) for edge in edges))


def _in_order(spans: Sequence[Span], seconds: float) -> Iterator[Span]:
    """Move the spans as little as it takes for each to have a length, and to follow the one before it."""
    shortest = min(SHORTEST_SECONDS, seconds / max(len(spans), 1))
    earliest = 0.0
    for index, (start, end) in enumerate(spans):
        latest = seconds - shortest * (len(spans) - index - 1)  # the words after it need the rest
        start = min(max(start, earliest), latest - shortest)
        earliest = min(max(end, start + shortest), latest)
        yield start, earliest
