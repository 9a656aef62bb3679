"""The pieces of a model that writes one prompt for each, as every `SpeechModel` does."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...components.errors import InputError
from ...components.text.pace import speaking_seconds
from ...components.text.sentences import has_words
from ..contract.live_text import LiveText
from ..contract.patterns import Delayed, Parallel
from ..contract.prompt import Prompt
from ..contract.sequence import Hooks, Limit, Sequence
from ..contract.setup import Setup
from ..text.cutters import Cutter, ParagraphCutter, SentenceCutter
from ..text.planner import Piece
from .narrator import PieceWriter, Take
from .request import SpeechRequest

Prompter = Callable[[str, bool], Prompt | None]
"""A prompter is a function from a piece's text, and whether that text is complete, to the piece's `Prompt`.

It returns None if the model can't begin on so little text.
"""

SLOWEST_PACE = 2.5  # times as long as ordinary speech; a piece that takes longer has missed its end
SPARE_SECONDS = 3.0  # for the silence before and after
UNCUT_PACE = 1.25  # times as long as ordinary speech, for which a text that must stay one piece needs room


def budget_seconds(ordinary_seconds: float) -> float:
    return SLOWEST_PACE * ordinary_seconds + SPARE_SECONDS


class LoopGuard(Hooks):
    """Has the engine halt a sequence that is stuck in a loop."""

    halts_loops = True


class PieceRules(NamedTuple):
    """What a model says of its pieces. Each field is the `SpeechModel`'s member of that name."""

    longest_piece: int
    shortest_live_piece: int
    stable_length: Callable[[str], int]
    pattern: Parallel | Delayed
    frame_budget: int
    max_positions: int | None
    weights: str


class PromptedPieces(PieceWriter):
    """Writes the sequences of one request with `prompter`.

    If the request has a recording, that prompter has only a voice of the right size, and `encode` returns the real one.
    """

    def __init__(
        self,
        request: SpeechRequest,
        setup: Setup,
        rules: PieceRules,
        prompter: Prompter,
        encode: Callable[[], Prompter] | None,
        makes_up_voice: bool,
    ) -> None:
        self._request = request
        self._cache = setup.cache
        self._frames_per_second = setup.codec.frames_per_second
        self._sampling = setup.sampling_for(request)
        self._rules = rules
        self._prompter = prompter
        self._encode = encode
        self._makes_up_voice = makes_up_voice
        self._checked: tuple[str, Prompt | None] = "", None  # the last whole piece that was checked, and its prompt

    def cutter(self, for_book: bool = False) -> Cutter:
        rules = self._rules
        text = self._request.text
        if for_book:
            return ParagraphCutter(rules.longest_piece)
        if not isinstance(text, LiveText):
            return SentenceCutter(rules.longest_piece)
        by_sentence = text.by_sentence and self._request.stream_text is not False
        can_begin = self._can_begin if by_sentence else None
        return SentenceCutter(rules.longest_piece, rules.shortest_live_piece, rules.stable_length, can_begin)

    def check(self, text: str) -> int | None:
        prompt = self._prompt(text, is_complete=True)
        self._checked = text, prompt
        return None if prompt is None or self._encode is not None else prompt.prefill_tokens

    def check_uncut(self, text: str) -> None:
        if len(text) <= self._rules.longest_piece:
            return
        frames = self._frames(UNCUT_PACE * speaking_seconds(text))
        fits = frames <= self._rules.frame_budget
        if fits and self._cache.limit is not None:
            prompt = self._prompter(text, True)
            assert prompt is not None
            frames = min(frames, self._request.max_frames or frames)
            fits = prompt.positions + frames * self._rules.pattern.passes <= self._cache.limit
        if not fits:
            raise InputError(
                f"input.text has {len(text)} characters with no break, and this checkpoint holds a voice for only one "
                f"piece, of at most {self._rules.frame_budget} frames within cache.capacity of {self._cache.capacity}. "
                "Shorten the text, raise cache.capacity, or use task=generate, which keeps the voice by cloning it."
            )

    def made_up_voices(self, text: str) -> frozenset[str]:
        return frozenset(["the speaker"] if self._makes_up_voice else [])

    def encode_recordings(self) -> None:
        if self._encode is not None:
            self._prompter = self._encode()
            self._checked = "", None

    def begin(self, piece: Piece, take: Take) -> Sequence | None:
        prompt = self._prompt(piece.text, piece.is_complete)
        if prompt is None:
            return None
        rules = self._rules
        limit = Limit(take.max_frames)
        sequence = Sequence(prompt, self._sampling, take.seed, take.min_frames, limit, pattern=rules.pattern, open=True)
        sequence.hooks = LoopGuard()
        if self._request.max_frames is None:
            most = max(rules.frame_budget, take.min_frames)
            warning = f"The speech was cut at the model's limit of {most} frames. Set max_frames."
            sequence.stop_at(most, "budget", warning)
        sequence.stop_within_cache(self._cache, "speech")
        if rules.max_positions is not None:
            sequence.stop_within(rules.max_positions, "speech", "the model's context", "Shorten the text.")
        if piece.is_complete:
            self._close(sequence, piece.text)
        return sequence

    def extend(self, sequence: Sequence, piece: Piece) -> None:
        sequence.prompt = self._prompt(piece.text, piece.is_complete) or sequence.prompt
        if piece.is_complete:
            self._close(sequence, piece.text)

    def has_read(self, text: str, frames: int) -> bool:
        prompt = self._prompter(text, True)
        return prompt is not None and not prompt.unread_after(frames)

    def _can_begin(self, text: str) -> bool:
        stable = text[: self._rules.stable_length(text)]
        return has_words(stable) and self._prompter(stable, False) is not None

    def _prompt(self, text: str, is_complete: bool) -> Prompt | None:
        checked_text, checked_prompt = self._checked
        if is_complete and text == checked_text:
            return checked_prompt
        prompt = self._prompter(text, is_complete)
        if prompt is not None:
            self._cache.check_fits(prompt.positions, prompt.fed_steps)
        return prompt

    def _close(self, sequence: Sequence, text: str) -> None:
        """All of a piece's text is known, so the time that it may take is too."""
        sequence.open = False
        if self._request.max_frames is not None:
            return
        is_random = self._rules.weights == "random"  # they have no reason ever to end, so they get the ordinary time
        seconds = speaking_seconds(text) if is_random else budget_seconds(speaking_seconds(text))
        fewest = max(sequence.min_frames, sequence.prompt.fed_steps + 1, 2)  # a live row may have read all its text
        frames = max(self._frames(seconds), fewest)
        warning = (
            f"The model missed its end, so the speech was cut at its text's budget of {frames} frames. "
            "Try another seed; for very slow speech, set max_frames."
        )
        sequence.stop_at(frames, "budget", None if is_random else warning)

    def _frames(self, seconds: float) -> int:
        return math.ceil(seconds * self._frames_per_second)
