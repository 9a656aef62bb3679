"""A request for speech as the engine's sequences: one for each piece, in one voice, with pauses between them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import cast

from ...components.errors import InputError
from ...components.text.pace import speaking_seconds
from ..contract.live_text import TextInbox
from ..contract.markers import Flush, Notice
from ..contract.plan import Plan, PlanItem
from ..contract.request import EMPTY_TEXT, SpokenRequest
from ..contract.results import Generation
from ..contract.sequence import UNBOUNDED, Sequence
from ..contract.setup import Setup
from ..text.cutters import WholePassages
from ..text.planner import Piece, TextItem, TextPlanner, plan_whole_text
from .narrator import Narrator, Take
from .shares import piece_bounds, piece_seed, within_bounds
from .unread import Mender

VOICE_CHANGES = (
    "The voice changes after each break, flush or piece of live text, since this checkpoint makes one up each time. "
    "For one voice, design a short clip and clone it with a checkpoint that clones."
)


def plan_speech(model: Narrator, request: SpokenRequest, setup: Setup) -> Plan:
    """Check a request for speech. Each piece of a whole text is checked too, and of live text only the rest."""
    return SpeechPlanner(model, request, setup).plan()


class SpeechPlanner:
    """Plans one request, whose `text` is a string or `LiveText`."""

    def __init__(self, model: Narrator, request: SpokenRequest, setup: Setup) -> None:
        self._model = model
        self._request = request  # it gains the voices that the model makes up
        self._setup = setup
        self._writer = model.piece_writer(request, setup)
        self._is_whole = isinstance(request.text, str)
        keeps_whole = self._is_whole and model.needs_cloner  # each further piece would have another voice
        self._text_planner = TextPlanner(WholePassages() if keeps_whole else self._writer.cutter(), request.lexicon)
        self._bounds: list[tuple[int, int]] = []  # of each piece of a whole text
        self._begun = 0  # pieces
        self._open: tuple[Sequence, Take] | None = None  # of the piece whose text is not complete
        self._voice_sample: tuple[Sequence, str] | None = None  # the last piece, if it has a made-up voice

    def plan(self) -> Plan:
        if self._is_whole:
            return self._plan_whole_text()
        self._writer.check(self._model.warm_up_text)
        inbox = TextInbox()
        start = partial(self._start, self._arriving(inbox))
        return Plan(start, kept_frames=self._writer.kept_frames, inbox=inbox)

    def _plan_whole_text(self) -> Plan:
        items = plan_whole_text(self._text_planner, self._request.whole_text)
        texts = [item.text for item in items if isinstance(item, Piece)]
        for text in reversed(texts):  # a writer keeps its last prompt, which is then the first that it needs
            if self._model.needs_cloner:
                self._writer.check_uncut(text)
            prefill_tokens = self._writer.check(text)
        seconds = [speaking_seconds(text) for text in texts]
        self._bounds = piece_bounds(self._request, seconds)
        return Plan(
            partial(self._start, items),
            pieces=len(texts),
            expected_frames=within_bounds(sum(seconds) * self._setup.codec.frames_per_second, self._request),
            kept_frames=self._writer.kept_frames,
            prefill_tokens=prefill_tokens if len(texts) == 1 else None,
            warnings=(VOICE_CHANGES,) if self._model.needs_cloner and len(texts) > 1 else (),
        )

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
        self._writer.encode_recordings()  # here, and not in the generator, which runs on the loop's thread
        return self._sequences(items)

    def _sequences(self, items: Iterable[TextItem | None]) -> Iterator[PlanItem]:
        for item in items:
            if not isinstance(item, Piece):
                yield item
            elif self._open is not None:
                sequence, take = self._open
                self._writer.extend(sequence, item)
                self._note(sequence, item, take)
            else:
                yield from self._begin(item)
        if not self._begun:
            raise InputError(EMPTY_TEXT)

    def _begin(self, piece: Piece) -> Iterator[PlanItem]:
        yield from self._keep_voices()
        take = self._next_take()
        sequence = self._writer.begin(piece, take)
        if sequence is None:
            return
        if self._begun and self._model.needs_cloner:
            yield Notice(VOICE_CHANGES)
        self._begun += 1
        self._note(sequence, piece, take)
        if not sequence.is_last and not self._model.needs_cloner and self._writer.made_up_voices(piece.text):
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
        sequence.retry = Mender(self._writer, self._text_planner, self._setup.codec.frames_per_second, piece, take)
        self._voice_sample = sequence, piece.text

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

    def _keep_voices(self) -> Iterator[None]:
        """If the model made up a voice for the last piece, wait for that piece, and go on in its voice."""
        if self._voice_sample is None:
            return
        sequence, text = self._voice_sample
        self._voice_sample = None
        if sequence.kept_chunks is None:
            return
        while not sequence.done:
            yield None
        if sequence.error is not None or not sequence.kept_chunks:
            return
        speech = Generation.join(sequence.kept_chunks, self._setup.codec.sample_rate, self._model.codebooks, "end")
        request = self._request if self._begun == 1 else self._model.for_later_piece(self._request)
        self._request = self._model.following(request, text, speech, self._setup)
        self._writer = self._model.piece_writer(self._request, self._setup)
        self._writer.encode_recordings()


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
