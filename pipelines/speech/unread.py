"""Mending a piece whose model ended by itself before it had read all of its streamed text."""

from dataclasses import dataclass, replace

from ...components.sampling.samplers import MAX_SEED
from ...components.text.pace import speaking_seconds
from ...components.text.sentences import Break, breaks_in, has_words
from ..contract.sequence import Retry, Sequence
from ..text.planner import Piece, TextPlanner
from .narrator import PieceWriter, Take

MOST_RETRIES = 3  # of one piece
SEED_STRIDE = 0x632B_E59B_D9B4_E019  # between the takes of a piece; it is far from any other piece's seed
WENT_ON = (
    "The model ended with {} tokens of its text unread, so the speech went on from the last sentence that it had "
    "reached. A few words may be heard twice."
)
GAVE_UP = "The model ended with {} tokens of its text unread. Try another seed, or input.stream_text=false."


@dataclass(frozen=True)
class Mender:
    """Is a sequence's `retry`. It knows the complete `piece` and the `take` that made the sequence."""

    writer: PieceWriter
    text_planner: TextPlanner
    frames_per_second: float
    piece: Piece
    take: Take
    retries: int = 0  # so far

    def __call__(self, ended: Sequence, was_sent: bool) -> Retry | None:
        unread = ended.prompt.unread_after(ended.frames) if ended.halt_reason == "end" else 0
        if not unread:
            return None
        retry = self._retry(ended, was_sent) if self.retries < MOST_RETRIES else None
        if retry is None:
            ended.halt_reason = "text_unread"
            ended.fault = GAVE_UP.format(unread)
        elif not retry.replaces:
            ended.fault = WENT_ON.format(unread)
            ended.span = self.piece.start, retry.sequence.span[0]
            ended.is_last = False
        return retry

    def _retry(self, ended: Sequence, was_sent: bool) -> Retry | None:
        is_sampled = any(values.temperature for values in ended.sampling.values())
        take = self.take._replace(seed=(self.take.seed + SEED_STRIDE) & MAX_SEED)
        if is_sampled and not was_sent:
            return Retry(self._sequence(self.piece, take, ended), replaces=True)

        reached = self._last_sentence_reached(ended.frames)
        if ended.frames >= take.max_frames or not (reached or is_sampled):  # a greedy draw would end there again
            return None
        take = Take(take.seed, max(take.min_frames - ended.frames, 0), take.max_frames - ended.frames, is_first=False)
        return Retry(self._sequence(self.text_planner.rest_of(self.piece, reached), take, ended), replaces=False)

    def _last_sentence_reached(self, frames: int) -> int:
        """Return where that sentence starts. A model reads far faster than it speaks, so the sound's length decides."""
        text = self.piece.text
        reached = 0
        for start in sorted(place for place, kind in breaks_in(text).items() if kind >= Break.BEFORE_LOWERCASE):
            before = text[:start].rstrip()
            if speaking_seconds(before) * self.frames_per_second > frames or not self.writer.has_read(before, frames):
                break
            if has_words(text[start:]):
                reached = start
        return reached

    def _sequence(self, piece: Piece, take: Take, ended: Sequence) -> Sequence:
        sequence = self.writer.begin(piece, take)
        assert sequence is not None  # the piece is complete
        sequence.span = piece.start, piece.end
        sequence.is_last = ended.is_last
        sequence.retry = replace(self, piece=piece, take=take, retries=self.retries + 1)
        return sequence
