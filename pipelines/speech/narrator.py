"""What a model offers so that a long text can be spoken as separate requests, which are stored and made again."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ...components.text.breaks import BREAK
from ...components.text.pace import speaking_seconds
from ...components.text.prose import PARAGRAPH_BREAK
from ...components.text.sentences import Break, breaks_in, split
from ..model import Setup
from ..request import Generation

RUN_PIECES = 4  # on average, between two cuts of a long paragraph that depend on their own sentence alone
OPENING_SECONDS, OPENING_CHOICES = 4, 20  # a title is too short to take a voice from


class Span(NamedTuple):
    """One piece of a text."""

    start: int
    end: int
    text: str  # as a request takes it
    changes: Mapping[str, Any] = MappingProxyType({})  # to the other fields of that request


@runtime_checkable
class Narrator(Protocol):
    def spans_of(self, text: str, chapters: Sequence[int], request: Any, setup: Setup) -> list[Span]:
        """Of `text`, in place of the request's own. None holds a chapter's start inside it."""

    def opening_of(self, request: Any, spans: Sequence[Span]) -> int | None:
        """If the model makes up its voices: the piece that the others take them from."""

    def cloner(self) -> str | None:
        """The checkpoint that speaks those others, if this one can't."""

    def following(self, opening: Any, speech: Generation, setup: Setup) -> Any:
        """The request `opening`, but in the voices of its `speech`."""


def spans_of_prose(text: str, longest: int, chapters: Sequence[int] = ()) -> list[Span]:
    """No piece crosses a paragraph's end or a break, so an edit changes only the pieces near it."""
    gaps = [found.span() for pattern in (PARAGRAPH_BREAK, BREAK) for found in pattern.finditer(text)]
    spans, start = [], 0
    for end, following in sorted([*gaps, *((offset, offset) for offset in (*chapters, len(text)))]):
        for run in _runs(text[start:end], longest):
            cursor = 0
            for piece in split(run.strip(), longest):
                cursor = run.index(piece, cursor) + len(piece)
                spans.append(Span(start + cursor - len(piece), start + cursor, piece))
            start += len(run)
        start = max(start, following)
    return spans


def _runs(paragraph: str, longest: int) -> Iterator[str]:
    """Packing a long one from its start would let an edit move every later cut. So a sentence's hash may end a run."""
    cuts, usual = [0], RUN_PIECES * longest
    breaks = breaks_in(paragraph) if len(paragraph) > usual else {}
    for start, end in pairwise([0, *sorted(at for at, kind in breaks.items() if kind == Break.SENTENCE)]):
        if zlib.crc32(paragraph[start:end].strip().encode()) % usual < end - start:
            cuts.append(end)
    return (paragraph[start:end] for start, end in pairwise([*cuts, len(paragraph)]))


def first_long_enough(spans: Sequence[Span]) -> int:
    seconds = [min(speaking_seconds(span.text), OPENING_SECONDS) for span in spans[:OPENING_CHOICES]]
    return seconds.index(max(seconds))
