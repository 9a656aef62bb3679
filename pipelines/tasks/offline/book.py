"""A long text as pieces, each a request of its own, with the pauses between them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from ....components.errors import InputError
from ....components.text.breaks import BREAK, check_breaks, seconds_of
from ....components.text.pace import speaking_seconds
from ....components.text.prose import PARAGRAPH_BREAK, Heading, Prose, typed_prose
from ....components.validation import Validated, between
from ...engine.sequence import UNBOUNDED, piece_bounds
from ...pipeline import Pipeline
from ...request import EMPTY_TEXT
from ...speech.narrator import Narrator, Span
from .fingerprints import derived_seed

LONGEST_NOTE = 5000  # characters; no longer text is one piece
UNTITLED = "Opening"  # what comes before the first heading

Pause = Annotated[float, between(0, 60)]


@dataclass(frozen=True)
class Pauses(Validated):
    """In seconds."""

    key_prefix = "task."

    paragraph_pause: Pause = 0.5
    chapter_pause: Pause = 2.0


@dataclass(frozen=True, eq=False)
class Piece:
    span: Span
    fields: dict[str, Any]  # in which its request differs from the book's
    frames: float  # at an ordinary pace
    pause: float  # seconds, before it

    def request(self, of_book: Any) -> Any:
        return replace(of_book, **self.fields)


class Book:
    """Making it checks every piece. `request` has all but the text, which is that of the `prose`."""

    def __init__(self, pipeline: Pipeline, request: Any, prose: Prose, pauses: Pauses) -> None:
        assert isinstance(pipeline.model, Narrator)
        self.request, self._pauses = request, pauses
        if self._is_note(pipeline, prose):
            self.prose = replace(typed_prose(request.text), title=prose.title, author=prose.author)
            spans = [Span(0, len(request.text), request.text)]
        else:
            check_breaks(prose.text)
            self.prose, starts = prose, [heading.offset for heading in prose.chapters]
            spans = pipeline.model.spans_of(prose.text, starts, request, pipeline.setup)
        if not spans:
            raise InputError(EMPTY_TEXT)
        self.chapters = self._chapters(spans)
        self.pieces = list(self._pieces(spans, pipeline.setup.codec.frames_per_second))
        self.last_pause = self._pause(spans[-1].end, len(self.prose.text), 0.0)
        self.kept_frames = sum(pipeline.plan(piece.request(request)).kept_frames for piece in self.pieces)
        self.opening = pipeline.model.opening_of(request, spans) if len(spans) > 1 else None

    @property
    def is_one_request(self) -> bool:
        return len(self.pieces) == 1 and not self.pieces[0].pause and not self.last_pause

    def _is_note(self, pipeline: Pipeline, prose: Prose) -> bool:
        """Plain text that fits in one piece reaches the model as it is."""
        is_plain = prose.unwrapped is not None and len(prose.chapters) < 2 and not BREAK.search(prose.text)
        return is_plain and len(prose.text) <= LONGEST_NOTE and pipeline.plan(self.request).pieces == 1

    def _chapters(self, spans: list[Span]) -> dict[int, str]:
        """Their titles, by their first pieces."""
        headings, titles = list(reversed(self.prose.chapters)), {}
        if headings:
            headings.append(Heading(0, self.prose.title or UNTITLED))
        for index, span in enumerate(spans):
            while headings and headings[-1].offset < span.end:
                titles[index] = headings.pop().title
        return titles

    def _pieces(self, spans: list[Span], frames_per_second: float) -> Iterator[Piece]:
        """A seed depends on its piece's words and not on its place, so that an edit leaves the other pieces alone."""
        request, seen, end = self.request, Counter[str](), 0
        seconds = [speaking_seconds(span.text) for span in spans]
        for index, (span, (fewest, most)) in enumerate(zip(spans, piece_bounds(request, seconds), strict=True)):
            seen[span.text] += 1
            fields = {"text": span.text, **span.changes}
            if len(spans) > 1:
                fields["seed"] = derived_seed(request.seed, span.text, seen[span.text])
                fields |= {"min_frames": fewest or None, "max_frames": None if most == UNBOUNDED else most}
            usual = self._pauses.paragraph_pause * bool(PARAGRAPH_BREAK.search(self.prose.text, end, span.start))
            usual = self._pauses.chapter_pause if index in self.chapters else usual
            pause, end = self._pause(end, span.start, usual if index else 0.0), span.end
            yield Piece(span, fields, min(max(seconds[index] * frames_per_second, fewest), most), pause)

    def _pause(self, start: int, end: int, usual: float) -> float:
        """Breaks take the place of the `usual` one."""
        breaks = list(map(seconds_of, BREAK.finditer(self.prose.text, start, end)))
        return sum(breaks) if breaks else usual
