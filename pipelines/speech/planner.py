"""A request's text as sequences, one for each piece."""

import logging
import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from ...components.errors import InputError
from ...components.text.breaks import BREAK, between_breaks, check_breaks
from ...components.text.lexicon import respeller
from ...components.text.pace import speaking_seconds
from ...components.text.sentences import Splitter, has_speech, has_words
from ..engine.live_text import LiveText
from ..engine.sequence import Limit, Prompt, Sequence, piece_bounds, piece_seed
from ..model import Setup
from ..request import EMPTY_TEXT
from .ending import LoopGuard, budget_seconds
from .request import SpeechRequest
from .voice import Voice

if TYPE_CHECKING:
    from .model import SpeechModel

log = logging.getLogger(__name__)


class SpeechPlanner:
    """Making it checks that every piece can be said, and fits the cache. Of live text, only the rest is known."""

    def __init__(self, model: "SpeechModel", request: SpeechRequest, setup: Setup, voice: Voice | None) -> None:
        self._model = model
        self._request = request
        self._cache = setup.cache
        self._frames_per_second = setup.codec.frames_per_second
        self._sampling = setup.sampling_for(request)
        self._respell = respeller(request.lexicon)
        self._texts = self._split(request.text) if isinstance(request.text, str) else []
        self._seconds = [speaking_seconds(text) for text in self._texts]
        self.pieces = max(len(self._texts), 1)
        self.typical_frames = self._frames(sum(self._seconds)) if self.pieces > 1 else None
        self._continues = model.continues_voice and voice is None
        self._first: tuple[Sequence, LoopGuard] | None = None
        self.use_voice(voice)
        for text in reversed(self._texts or [model.warm_up_text]):
            first = self._prompt(text, True)
        self.prefill_tokens = first.prefill_tokens if first and len(self._texts) == 1 else None

    def _split(self, text: str) -> list[str]:
        """A stream has no pauses of its own, so a break only ends a piece."""
        check_breaks(text)
        text = self._respell(text)
        parts = [part.strip() for part in between_breaks(text)] if BREAK.search(text) else [text]
        if not (texts := [piece for part in filter(has_words, parts) for piece in self._model.split(part)]):
            raise InputError(EMPTY_TEXT)
        return texts

    def use_voice(self, voice: Voice | None) -> None:
        self._prompter = lru_cache(1)(self._model.prompter(self._request, voice))  # the first piece was checked last

    def sequences(self) -> Iterator[Sequence | None]:
        pieces = zip(self._texts, self._seconds, piece_bounds(self._request, self._seconds), strict=True)
        for index, (text, seconds, bounds) in enumerate(pieces):
            if index == 1:
                yield from self._keep_voice(self._texts[0])
            prompt = self._prompt(text, True)
            assert prompt is not None
            sequence = self._new_sequence(index, prompt, *bounds)
            sequence.is_last, sequence.is_paced = index == self.pieces - 1, self.pieces == 1
            self._complete(sequence, seconds)
            yield sequence

    def live_sequences(self, live: LiveText) -> Iterator[Sequence | None]:
        """Each is yielded as soon as it can start, and is then given its text as that comes."""
        splitter = Splitter(self._model.longest_piece, self._model.shortest_live_piece)
        ((fewest, most),), first_text = piece_bounds(self._request, [1]), ""
        for index in count():
            sequence = None
            for text, complete in self._growing_piece(splitter, live):
                if not text:
                    yield None
                    continue
                if index == 1 and first_text:
                    yield from self._keep_voice(first_text)
                first_text = "" if index else text
                if (prompt := self._prompt(text, complete)) is None:
                    continue
                is_new = sequence is None
                if sequence is None:
                    sequence = self._new_sequence(index, prompt, 0 if index else fewest, most)
                    sequence.is_last, sequence.is_paced = False, index == 0
                sequence.prompt = prompt
                if complete:
                    live.pieces.append(text)
                    sequence.is_last = splitter.ended and not splitter.waiting
                    self._complete(sequence, speaking_seconds(text))
                if is_new:
                    yield sequence
            if sequence is None:
                break
        if live.error is not None:
            raise live.error
        if index == 0:
            raise InputError(EMPTY_TEXT)

    def _growing_piece(self, splitter: Splitter, live: LiveText) -> Iterator[tuple[str, bool]]:
        """Ever more of one piece's text, each with whether it is complete; "" while there is nothing new."""
        given = 0
        while (piece := splitter.pop()) is None:
            if splitter.ended:
                return
            text, ended = live.take()
            splitter.add(text)
            if ended:
                splitter.end()
            if text or ended:
                continue
            known = splitter.known()
            stable = known[: self._model.stable_length(known)]
            if len(stable) > given and has_speech(stable) and self._request.lexicon is None:  # a phrase may go on
                given = len(stable)
                yield stable, False
            else:
                yield "", False
        yield self._respell(piece), True

    def _keep_voice(self, first_text: str) -> Iterator[None]:
        """Before the second piece. A model that made up a voice hears the first piece before each later one."""
        if self._model.drift_warning:
            log.warning(self._model.drift_warning)
        if self._first is not None:
            first, guard = self._first
            while not first.done:
                yield None
            if guard.frames:
                self.use_voice(Voice(None, np.stack(guard.frames), first_text))

    def _prompt(self, text: str, complete: bool) -> Prompt | None:
        prompt = self._prompter(text, complete)
        if prompt is not None:
            self._cache.check_fits(prompt.positions, prompt.fed_steps)
        return prompt

    def _new_sequence(self, index: int, prompt: Prompt, min_frames: int, max_frames: int) -> Sequence:
        request, guard = self._request, LoopGuard(keeps_frames=self._continues and index == 0)
        if request.min_frames is None or index or self.pieces > 1:
            min_frames = max(min_frames, self._model.min_frames)
        seed = piece_seed(request, index)
        sequence = Sequence(prompt, self._sampling, seed, min_frames, Limit(max_frames), hooks=guard, open=True)
        sequence.pattern = self._model.pattern
        if request.max_frames is None:
            most = max(self._model.frame_budget, min_frames)
            warning = f"The speech was cut at the model's limit of {most} frames. Set max_frames."
            sequence.stop_at(most, "budget", warning)
        sequence.stop_within_cache(self._cache, "speech")
        if self._model.max_positions is not None:
            sequence.stop_within(self._model.max_positions, "speech", "the model's context", "Shorten the text.")
        if guard.frames is not None:
            self._first = sequence, guard
        return sequence

    def _complete(self, sequence: Sequence, seconds: float) -> None:
        """All of a piece's text is known, and takes `seconds` to say at an ordinary pace."""
        if self._request.max_frames is None:
            random = self._model.weights == "random"  # they have no reason ever to end, so they get the ordinary time
            fewest = max(sequence.min_frames, sequence.prompt.fed_steps + 1, 2)  # a live row may have read all its text
            frames = max(self._frames(seconds if random else budget_seconds(seconds)), fewest)
            warning = (
                f"The model missed its end, so the speech was cut at its text's budget of {frames} frames. "
                "Try another seed; for very slow speech, set max_frames."
            )
            sequence.stop_at(frames, "budget", None if random else warning)
        sequence.open = False

    def _frames(self, seconds: float) -> int:
        return math.ceil(seconds * self._frames_per_second)
