"""A request for speech as the engine's sequences: one for each piece, in its voice, with pauses between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import cast

from ...components.errors import InputError, brief
from ...components.text.pace import speaking_seconds
from ..contract.live_text import TextInbox
from ..contract.markers import Flush, Notice
from ..contract.plan import Plan, PlanItem
from ..contract.request import EMPTY_TEXT, SpokenRequest
from ..contract.results import Generation
from ..contract.sequence import UNBOUNDED, Sequence
from ..contract.setup import Setup
from ..text.cutters import WholePassages
from ..text.markup import ignored_tags_notice
from ..text.planner import Piece, TextItem, TextPlanner, plan_whole_text
from .cast import Role
from .narrator import Narrator, PieceWriter, Take, chosen_grammar
from .request import SpeechRequest, grammar_of, language_of
from .shares import piece_bounds, piece_seed, within_bounds
from .unread import Mender

VOICE_CHANGES = (
    "The voice changes after each break, flush or piece of live text, since this checkpoint makes one up each time. "
    "For one voice, design a short clip and clone it with a checkpoint that clones."
)
NO_GRAMMAR = "input.normalize knows English, Chinese and Japanese, so the numbers of a text in {} stay as written."


def plan_speech(model: Narrator, request: SpokenRequest, setup: Setup) -> Plan:
    """Check a `Narrator`'s request, and return its `Plan`. Each piece of a whole text is checked at once too."""
    return SpeechPlanner(model, request, setup).plan()


@dataclass
class _Performer:
    """One voice of a text. Its `request` gains the voices that the model makes up."""

    request: SpokenRequest
    writer: PieceWriter
    sample: tuple[Sequence, str] | None = None  # its last piece, which may have a made-up voice, and the text of that


class SpeechPlanner:
    """Plans one request, whose `text` is a string or `LiveText`."""

    def __init__(self, model: Narrator, request: SpokenRequest, setup: Setup) -> None:
        self._model = model
        self._request = request
        self._setup = setup
        self._own = _Performer(request, model.piece_writer(request, setup))
        self._by_name: dict[str | None, _Performer] = {None: self._own}
        self._by_role: dict[Role | None, _Performer] = {None: self._own}  # several names may have one voice
        self._is_whole = isinstance(request.text, str)
        keeps_whole = self._is_whole and model.needs_cloner  # each further piece would have another voice
        cutter = WholePassages() if keeps_whole else self._own.writer.cutter()
        self._text_planner = TextPlanner(cutter, request.lexicon, chosen_grammar(model, request))
        self._tags_reported = 0  # of those that the text's planner has ignored
        self._bounds: list[tuple[int, int]] = []  # of each piece of a whole text
        self._begun = 0  # pieces
        self._open: tuple[Sequence, Take] | None = None  # of the piece whose text is not complete

    def plan(self) -> Plan:
        if self._is_whole:
            return self._plan_whole_text()
        self._own.writer.check(self._model.warm_up_text)
        inbox = TextInbox()
        start = partial(self._start, self._arriving(inbox))
        return Plan(start, kept_frames=self._own.writer.kept_frames, warnings=self._request_warnings(), inbox=inbox)

    def _plan_whole_text(self) -> Plan:
        items = plan_whole_text(self._text_planner, self._request.whole_text)
        pieces = [item for item in items if isinstance(item, Piece)]
        for piece in reversed(pieces):  # a writer keeps its last prompt, which is then the first that it needs
            writer = self._performer_of(piece).writer
            if self._model.needs_cloner:
                writer.check_uncut(piece.text)
            prefill_tokens = writer.check(piece.text)
        seconds = [speaking_seconds(piece.text) for piece in pieces]
        self._bounds = piece_bounds(self._request, seconds)
        warnings = [VOICE_CHANGES] if self._model.needs_cloner and len(pieces) > 1 else []
        if self._text_planner.ignored_tags:
            warnings.append(ignored_tags_notice(self._text_planner.ignored_tags))
        return Plan(
            partial(self._start, items),
            pieces=len(pieces),
            expected_frames=within_bounds(sum(seconds) * self._setup.codec.frames_per_second, self._request),
            kept_frames=self._own.writer.kept_frames,
            prefill_tokens=prefill_tokens if len(pieces) == 1 else None,
            warnings=(*warnings, *self._request_warnings()),
        )

    def _request_warnings(self) -> tuple[str, ...]:
        """Return the warnings that do not depend on the text."""
        if self._request.normalize and grammar_of(self._request) is None:
            return (NO_GRAMMAR.format(brief(language_of(self._request))),)
        return ()

    def _arriving(self, inbox: TextInbox) -> Iterator[TextItem | None]:
        """Yield live text's items, and a piece's opening each time that it grows. None means that nothing is new.

        More text is taken from the inbox only when all before it is planned, which is what holds a fast writer back.
        """
        planner = self._text_planner
        opening = None
        while True:
            item = planner.pop()
            if item is not None:
                opening = None
                yield item
            elif planner.is_ended:
                return
            elif not _take_text(inbox, planner):
                grown = planner.growing_piece()
                is_longer = grown is not None and (opening is None or len(grown.text) > len(opening.text))
                opening = grown if is_longer else opening
                yield grown if is_longer else None

    def _start(self, items: Iterable[TextItem | None]) -> Iterator[PlanItem]:
        self._own.writer.encode_recordings()  # here, and not in the generator, which runs on the loop's thread
        return self._sequences(items)

    def _sequences(self, items: Iterable[TextItem | None]) -> Iterator[PlanItem]:
        for item in items:
            ignored = self._text_planner.ignored_tags
            if len(ignored) > self._tags_reported:
                yield Notice(ignored_tags_notice(ignored[self._tags_reported :]))
                self._tags_reported = len(ignored)
            if not isinstance(item, Piece):
                yield item
            elif self._open is not None:
                sequence, take = self._open
                self._performer_of(item).writer.extend(sequence, item)
                self._note(sequence, item, take)
            else:
                yield from self._begin(item)
        if not self._begun:
            raise InputError(EMPTY_TEXT)

    def _begin(self, piece: Piece) -> Iterator[PlanItem]:
        performer = self._performer_of(piece)
        yield from self._keep_voices(performer)
        take = self._next_take()
        sequence = performer.writer.begin(piece, take)
        if sequence is None:
            return
        if self._begun and self._model.needs_cloner:
            yield Notice(VOICE_CHANGES)
        self._begun += 1
        self._note(sequence, piece, take)
        if not sequence.is_last and not self._model.needs_cloner and performer.writer.made_up_voices(piece.text):
            sequence.kept_chunks = []
        yield sequence

    def _note(self, sequence: Sequence, piece: Piece, take: Take) -> None:
        """Bring a sequence up to date with the text that it has now been given."""
        sequence.span = piece.start, piece.end
        if not piece.is_complete:
            sequence.is_last = False
            self._open = sequence, take
            return
        self._open = None
        sequence.is_last = (
            self._begun == len(self._bounds) if self._is_whole else not self._text_planner.has_more_pieces
        )
        performer = self._performer_of(piece)
        sequence.retry = Mender(performer.writer, self._text_planner, self._setup.codec.frames_per_second, piece, take)
        performer.sample = sequence, piece.text

    def _performer_of(self, piece: Piece) -> _Performer:
        """A named voice is a speaker or a saved voice, so its writer has no recording to encode."""
        name = piece.voice
        if name is not None and name not in self._by_name:
            role = self._model.role_named(self._request, name)
            if role is not None and role not in self._by_role:
                request = role.applied_to(cast(SpeechRequest, self._request))
                self._by_role[role] = _Performer(request, self._model.piece_writer(request, self._setup))
            self._by_name[name] = self._by_role[role]
        return self._by_name[name]

    def _next_take(self) -> Take:
        request = self._request
        is_first = not self._begun
        if self._is_whole:
            fewest, most = self._bounds[self._begun]
        else:
            fewest = (request.min_frames or 0) if is_first else 0
            most = request.max_frames or UNBOUNDED
        is_only_piece = is_first and len(self._bounds) <= 1
        if request.min_frames is None or not is_only_piece:
            fewest = max(fewest, self._model.min_frames)
        return Take(piece_seed(request.seed, self._begun), fewest, most, is_first)

    def _keep_voices(self, performer: _Performer) -> Iterator[None]:
        """If the model made up a voice for the performer's last piece, wait for that piece, and go on in its voice."""
        if performer.sample is None:
            return
        sequence, text = performer.sample
        performer.sample = None
        if sequence.kept_chunks is None:
            return
        while not sequence.done:
            yield None
        if sequence.error is not None or not sequence.kept_chunks:
            return
        speech = Generation.join(sequence.kept_chunks, self._setup.codec.sample_rate, self._model.codebooks, "end")
        request = performer.request if self._begun == 1 else self._model.for_later_piece(performer.request)
        performer.request = self._model.following(request, text, speech, self._setup)
        performer.writer = self._model.piece_writer(performer.request, self._setup)
        performer.writer.encode_recordings()


def _take_text(inbox: TextInbox, planner: TextPlanner) -> bool:
    """Give the planner all that has come, and return whether there was anything."""
    items = inbox.take()
    for is_text, group in groupby(items, lambda item: isinstance(item, str)):
        if is_text:
            planner.add("".join(map(str, group)))
        else:
            for flush in group:
                planner.flush(cast(Flush, flush))
    if inbox.is_ended:
        planner.end()
    return bool(items) or inbox.is_ended
