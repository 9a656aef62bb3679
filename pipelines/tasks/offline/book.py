"""A long text as pieces, each a request of its own, with the pauses between them.

The whole text is always cut, and only then are the chapters chosen. So a piece has the same number, seed and voice in
any choice of chapters, and what one run has stored serves the next.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import cast

from ....components.errors import InputError, brief
from ....components.text.chapters import BookChapter, chapters_of, chapters_to_read
from ....components.text.lexicon import open_lexicon
from ....components.text.pace import speaking_seconds
from ....components.text.prose import SCENE_BREAK, Prose, typed_prose
from ....components.text.ssml import has_tags
from ...contract.markers import Pause
from ...contract.request import EMPTY_TEXT, SpokenRequest
from ...contract.sequence import UNBOUNDED
from ...engine.demand import Workload
from ...pipeline import Pipeline
from ...speech.cast import Role
from ...speech.narrator import Narrator, PieceWriter, chosen_grammar
from ...speech.request import SpeechRequest
from ...speech.shares import piece_bounds
from ...streams.prepared import PreparedRequest
from ...text.planner import Piece, TextPlanner, plan_whole_text
from .job_runner import KEPT_PLANS
from .keys import derived_seed
from .pauses import Pauses, breaks_before_each
from .places import Place, places_of
from .takes import TakeCount, Takes, seed_of_take

LONGEST_NOTE = 5000  # characters; no longer text is one piece
OPENING_SECONDS = 4  # a title is too short to take a voice from
OPENING_CHOICES = 20  # pieces


@dataclass(eq=False)
class BookPiece:
    """One piece of a book, and how its request differs from the book's."""

    number: int  # from 1, in the whole book
    piece: Piece
    chapter: BookChapter
    place: Place
    seed: int  # of its first take
    min_frames: int | None
    max_frames: int | None
    pause: float = 0.0  # seconds, before it
    role: Role | None = None  # None is the book's own voice
    takes: TakeCount = TakeCount()  # noqa: RUF009 (it is immutable)
    expected_frames: float = 0.0
    prepared: PreparedRequest | None = None  # its plan, if that was kept

    def in_take(self, take: int) -> "BookPiece":
        """Return the piece as this take of it, which is the piece itself if that is its chosen one."""
        if take == self.takes.chosen:
            return self
        return replace(self, takes=self.takes._replace(chosen=take), prepared=None)


class Book:
    """Making it checks every piece of the chapters that `choice` names. `request` has all but the text of the `prose`.

    If it `may_stream` and is one piece with no pause, that piece is planned with the output's rate and trimming.
    Otherwise the pieces are made as the codec gives them, and the timeline sees to those.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        request: SpokenRequest,
        prose: Prose,
        choice: object,
        pauses: Pauses,
        takes: Takes,
        may_stream: bool,
    ) -> None:
        assert isinstance(pipeline.model, Narrator)
        self.request = request
        self.plain_request = replace(request, sample_rate=None, trim_silence=False)
        self.prose = prose
        self.ignored_tags: list[str] = []
        self._model = pipeline.model
        open_lexicon(request.lexicon)  # a fault in that is no chapter's
        self._writer = self._model.piece_writer(request, pipeline.setup)
        self.kept_frames = self._writer.kept_frames

        items = self._cut()
        self.all_chapters = chapters_of(self.prose)
        self._all_pieces = list(self._numbered([item for item in items if isinstance(item, Piece)], takes))
        self.pieces = self._choose(chapters_to_read(self.all_chapters, choice))
        self.chapters = list(dict.fromkeys(piece.chapter for piece in self.pieces))
        self.is_one_piece = len(self._all_pieces) == 1
        self.last_pause = self._set_pauses(pauses, breaks_before_each(items))
        self._set_roles()
        takes.follow_orders({piece.number: piece.place for piece in self.pieces})
        for piece in self.pieces:
            piece.takes = takes.of(piece.place)

        first = self.pieces[0]
        has_pause = bool(first.pause or self.last_pause)
        self.is_streamed = may_stream and self.is_one_piece and not has_pause and first.takes.total == 1
        self.workload = Workload(chooses_rows=True)
        for index, piece in enumerate(self.pieces):
            prepared = self._prepare(pipeline, piece)
            piece.prepared = prepared if index < KEPT_PLANS else None
        self.openings = self._first_openings(pipeline)

    def request_in(self, role: Role | None, of_book: SpokenRequest) -> SpokenRequest:
        """Return the book's request in the voice of this role."""
        return of_book if role is None else role.applied_to(cast(SpeechRequest, of_book))

    def request_of(self, piece: BookPiece, of_role: SpokenRequest | None = None) -> SpokenRequest:
        """Return a piece's request, given that of its role if that has gained any voices."""
        request = of_role or self.request_in(piece.role, self.request if self.is_streamed else self.plain_request)
        if piece.number != self.pieces[0].number:
            request = self._model.for_later_piece(request)
        seed = seed_of_take(piece.seed, piece.takes.chosen)
        return replace(
            request, text=piece.piece.text, seed=seed, min_frames=piece.min_frames, max_frames=piece.max_frames
        )

    def opening_of(self, role: Role | None, writer: PieceWriter, earlier: Sequence[BookPiece] = ()) -> BookPiece | None:
        """Return the piece to speak next, if the model would make up voices that the role's others must then keep.

        It is the first that is long enough, of those that have the most such voices and are not among the `earlier`
        openings. It may be in any chapter and is always a first take, so no choice and no retake changes the voice.
        """
        spoken = {piece.number for piece in earlier}
        pieces = [piece for piece in self._all_pieces if piece.role == role and piece.number not in spoken]
        counts = {piece: len(writer.made_up_voices(piece.piece.text)) for piece in pieces}
        most = max(counts.values(), default=0)
        if not most:
            return None
        if writer.kept_frames and self.pieces[0] in counts:  # its output opens with the recordings, and no other
            return self.pieces[0].in_take(1)
        choices = [piece for piece, voices in counts.items() if voices == most][:OPENING_CHOICES]
        return max(choices, key=lambda piece: min(speaking_seconds(piece.piece.text), OPENING_SECONDS)).in_take(1)

    def _cut(self) -> list[Piece | Pause]:
        """Each piece's request respells its own text, so that an edit of the lexicon moves no cut."""
        prose = self.prose
        if self._is_note():
            text = self.request.whole_text
            self.prose = replace(typed_prose(text), title=prose.title, author=prose.author)
            return [Piece(text, 0, len(text))]
        planner = TextPlanner(self._writer.cutter(for_book=True), lexicon=None)
        items = plan_whole_text(planner, prose.text, (heading.offset for heading in prose.chapters))
        self.ignored_tags = planner.ignored_tags
        return items

    def _is_note(self) -> bool:
        """Plain text that fits in one piece reaches the model as it is."""
        prose = self.prose
        if prose.unwrapped is None or len(prose.text) > LONGEST_NOTE or len(chapters_of(prose)) > 1:
            return False
        if has_tags(prose.text) or prose.scene_starts or SCENE_BREAK.search(prose.text):
            return False
        planner = TextPlanner(self._writer.cutter(), self.request.lexicon, chosen_grammar(self._model, self.request))
        return len(plan_whole_text(planner, self.request.whole_text)) == 1

    def _numbered(self, pieces: list[Piece], takes: Takes) -> Iterator[BookPiece]:
        """A seed depends on its piece's words and not on its place, so that an edit leaves the other pieces alone."""
        request = self.request
        starts = [chapter.start for chapter in self.all_chapters]
        places = places_of([piece.text for piece in pieces], takes.places)
        for number, (piece, place) in enumerate(zip(pieces, places, strict=True), 1):
            chapter = self.all_chapters[bisect_right(starts, piece.end - 1) - 1]
            if len(pieces) == 1:
                yield BookPiece(number, piece, chapter, place, request.seed, request.min_frames, request.max_frames)
            else:
                seed = derived_seed(request.seed, piece.text, place.copy)
                yield BookPiece(number, piece, chapter, place, seed, None, request.max_frames)

    def _choose(self, chapters: Sequence[BookChapter]) -> list[BookPiece]:
        """Return the pieces of these chapters, which share the request's bounds on the frames."""
        numbers = {chapter.number for chapter in chapters}
        pieces = [piece for piece in self._all_pieces if piece.chapter.number in numbers]
        if not pieces:
            raise InputError(EMPTY_TEXT)
        if len(self._all_pieces) > 1:
            bounds = piece_bounds(self.request, (speaking_seconds(piece.piece.text) for piece in pieces))
            for piece, (fewest, most) in zip(pieces, bounds, strict=True):
                piece.min_frames = fewest or None
                piece.max_frames = None if most == UNBOUNDED else most
        return pieces

    def _set_pauses(self, pauses: Pauses, breaks: list[float | None]) -> float:
        """Give each piece the pause before it, and return the one after the last. A break takes a pause's place."""
        first = self.pieces[0]
        first.pause = (breaks[0] or 0.0) if first.number == 1 else 0.0
        for before, piece in pairwise(self.pieces):
            written = breaks[piece.number - 1]
            if written is not None:
                piece.pause = written
            elif piece.chapter != before.chapter:
                piece.pause = pauses.chapter_pause
            else:
                piece.pause = pauses.between(self.prose, before.piece, piece.piece)
        return (breaks[-1] or 0.0) if self.pieces[-1] is self._all_pieces[-1] else 0.0

    def _set_roles(self) -> None:
        """A name that only the other chapters have needs no voice yet, and its pieces are forgotten."""
        role_named = cache(partial(self._model.role_named, self.request))
        chosen = set(self.pieces)
        known = []
        for piece in self._all_pieces:
            try:
                piece.role = None if piece.piece.voice is None else role_named(piece.piece.voice)
                known.append(piece)
            except InputError:
                if piece in chosen:
                    raise
        self._all_pieces = known

    def _first_openings(self, pipeline: Pipeline) -> list[BookPiece]:
        """Return the first opening piece of each role whose voice the model makes up."""
        openings = []
        for role in () if self.is_one_piece else dict.fromkeys(piece.role for piece in self.pieces):
            request = self.request_in(role, self.request)
            writer = self._writer if role is None else self._model.piece_writer(request, pipeline.setup)
            opening = self.opening_of(role, writer)
            if opening is not None:
                openings.append(opening)
                if opening not in self.pieces:
                    self._prepare(pipeline, opening)
        return openings

    def _prepare(self, pipeline: Pipeline, piece: BookPiece) -> PreparedRequest:
        try:
            prepared = pipeline.prepare(self.request_of(piece))
        except InputError as error:
            if len(self.all_chapters) == 1:
                raise
            raise InputError(f"In chapter {piece.chapter.number}, {brief(piece.chapter.title)}: {error}") from None
        piece.expected_frames = prepared.outline.expected_frames
        self.workload = self.workload.plus(prepared.outline)
        return prepared
