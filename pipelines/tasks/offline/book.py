"""A long text as pieces, each a request of its own, with the pauses between them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from ....components.text.breaks import BREAK
from ....components.text.pace import speaking_seconds
from ....components.text.prose import PARAGRAPH_BREAK, Heading, Prose, typed_prose
from ....components.validation import Validated, between
from ...contract.markers import Pause
from ...contract.request import SpokenRequest
from ...contract.sequence import UNBOUNDED
from ...engine.demand import Workload
from ...pipeline import Pipeline
from ...speech.narrator import Narrator, PieceWriter
from ...speech.shares import piece_bounds
from ...streams.prepared import PreparedRequest
from ...text.planner import Piece, TextPlanner, plan_whole_text
from .job_runner import KEPT_PLANS
from .keys import derived_seed

LONGEST_NOTE = 5000  # characters; no longer text is one piece
UNTITLED = "Opening"  # what comes before the first heading
OPENING_SECONDS, OPENING_CHOICES = 4, 20  # a title is too short to take a voice from

PauseSeconds = Annotated[float, between(0, 60)]


@dataclass(frozen=True)
class Pauses(Validated):
    """The seconds of silence that a book has where its text has no break."""

    key_prefix = "task."

    paragraph_pause: PauseSeconds = 0.5
    chapter_pause: PauseSeconds = 2.0


@dataclass(eq=False)
class BookPiece:
    """One piece of a book, and how its request differs from the book's."""

    piece: Piece
    fields: dict[str, Any]
    pause: float  # seconds, before it
    expected_frames: float = 0.0
    prepared: PreparedRequest | None = None  # its plan, if that was kept


class Book:
    """Making it checks every piece. `request` has all but the text, which is that of the `prose`.

    If it `may_stream` and is one piece with no pause, that piece is planned with the output's rate and trimming.
    Otherwise the pieces are made as the codec gives them, and the timeline sees to those.
    """

    def __init__(
        self, pipeline: Pipeline, request: SpokenRequest, prose: Prose, pauses: Pauses, may_stream: bool
    ) -> None:
        assert isinstance(pipeline.model, Narrator)
        self.request = request
        self.plain_request = replace(request, sample_rate=None, trim_silence=False)
        self.prose = prose
        self._model = pipeline.model
        self._pauses = pauses
        self._writer = self._model.piece_writer(request, pipeline.setup)

        items = self._cut()
        pieces = [item for item in items if isinstance(item, Piece)]
        self.chapters = self._chapters(pieces)
        breaks = _breaks_before_each(items)
        self.pieces = list(self._with_fields(pieces, breaks))
        self.last_pause = breaks[-1] or 0.0
        self.is_streamed = may_stream and len(pieces) == 1 and not self.pieces[0].pause and not self.last_pause

        self.workload = Workload(chooses_rows=True)
        self.kept_frames = self._writer.kept_frames
        for index, piece in enumerate(self.pieces):
            prepared = pipeline.prepare(self.request_of(index, request if self.is_streamed else self.plain_request))
            piece.expected_frames = prepared.outline.expected_frames
            piece.prepared = prepared if index < KEPT_PLANS else None
            self.workload = self.workload.plus(prepared.outline)
        self.opening = self.opening_among(range(len(pieces)), self._writer) if len(pieces) > 1 else None

    def request_of(self, index: int, of_book: SpokenRequest) -> SpokenRequest:
        """Return a piece's request, given the book's with any voices that it has gained."""
        request = self._model.for_later_piece(of_book) if index else of_book
        return replace(request, **self.pieces[index].fields)

    def opening_among(self, indices: Iterable[int], writer: PieceWriter) -> int | None:
        """Return the piece to speak first, if the model would make up voices that the others must then keep.

        It is the first that is long enough, of those that have the most such voices.
        """
        counts = {index: len(writer.made_up_voices(self.pieces[index].piece.text)) for index in indices}
        most = max(counts.values(), default=0)
        if not most:
            return None
        if writer.kept_frames and 0 in counts:  # its output opens with the recordings, so it must gain no other
            return 0
        choices = [index for index, voices in counts.items() if voices == most][:OPENING_CHOICES]
        return max(choices, key=lambda index: min(speaking_seconds(self.pieces[index].piece.text), OPENING_SECONDS))

    def _cut(self) -> list[Piece | Pause]:
        """Each piece's request respells its own text, so that an edit of the lexicon moves no cut."""
        prose = self.prose
        if self._is_note():
            text = self.request.whole_text
            self.prose = replace(typed_prose(text), title=prose.title, author=prose.author)
            return [Piece(text, 0, len(text))]
        planner = TextPlanner(self._writer.cutter(for_book=True), lexicon=None)
        return plan_whole_text(planner, prose.text, (heading.offset for heading in prose.chapters))

    def _is_note(self) -> bool:
        """Plain text that fits in one piece reaches the model as it is."""
        prose = self.prose
        is_plain = prose.unwrapped is not None and len(prose.chapters) < 2 and not BREAK.search(prose.text)
        if not is_plain or len(prose.text) > LONGEST_NOTE:
            return False
        planner = TextPlanner(self._writer.cutter(), self.request.lexicon)
        return len(plan_whole_text(planner, self.request.whole_text)) == 1

    def _chapters(self, pieces: list[Piece]) -> dict[int, str]:
        """Return the chapters' titles, by their first pieces."""
        headings = list(reversed(self.prose.chapters))
        if headings:
            headings.append(Heading(0, self.prose.title or UNTITLED))
        titles = {}
        for index, piece in enumerate(pieces):
            while headings and headings[-1].offset < piece.end:
                titles[index] = headings.pop().title
        return titles

    def _with_fields(self, pieces: list[Piece], breaks: list[float | None]) -> Iterator[BookPiece]:
        """A seed depends on its piece's words and not on its place, so that an edit leaves the other pieces alone."""
        bounds = piece_bounds(self.request, (speaking_seconds(piece.text) for piece in pieces))
        seen = Counter[str]()
        for index, piece in enumerate(pieces):
            seen[piece.text] += 1
            changes: dict[str, Any] = {"text": piece.text}
            if len(pieces) > 1:
                fewest, most = bounds[index]
                changes["seed"] = derived_seed(self.request.seed, piece.text, seen[piece.text])
                changes["min_frames"] = fewest or None
                changes["max_frames"] = None if most == UNBOUNDED else most
            pause = breaks[index]
            yield BookPiece(piece, changes, self._usual_pause(pieces, index) if pause is None else pause)

    def _usual_pause(self, pieces: list[Piece], index: int) -> float:
        if not index:
            return 0.0
        if index in self.chapters:
            return self._pauses.chapter_pause
        opens_paragraph = PARAGRAPH_BREAK.search(self.prose.text, pieces[index - 1].end, pieces[index].start)
        return self._pauses.paragraph_pause if opens_paragraph else 0.0


def _breaks_before_each(items: Iterable[Piece | Pause]) -> list[float | None]:
    """Return the seconds of the breaks before each piece, and of those after the last. None is for no break."""
    breaks: list[float | None] = [None]
    for item in items:
        if isinstance(item, Pause):
            breaks[-1] = (breaks[-1] or 0.0) + item.seconds
        else:
            breaks.append(None)
    return breaks
