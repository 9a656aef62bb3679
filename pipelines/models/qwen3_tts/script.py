"""A request's text as jobs, one for each piece."""

import logging
import math
from collections.abc import Iterator
from itertools import count

from ....components.cache.options import Cache
from ....components.errors import InputError
from ....components.sampling.samplers import Sampler
from ....components.text.pace import speaking_seconds
from ....components.text.sentences import Splitter, has_speech, split
from ...engine.live_text import LiveText
from ...engine.sequence import Job
from ...pieces import piece_bounds, piece_seed
from ...request import EMPTY_TEXT
from .ending import LoopGuard, budget_seconds
from .model import Qwen3TTS
from .network import Admission
from .prompt import Prompt, PromptWriter, turn_tokens
from .request import SpeechRequest

log = logging.getLogger(__name__)

LONGEST_PIECE = 400  # characters
SHORTEST_LIVE_PIECE = 160  # this much is spoken before it is known where the piece ends: seconds of slack for a writer
DEFAULT_MIN_FRAMES = 2  # the original's
DRIFT_WARNING = (
    f"The text is longer than one piece of {LONGEST_PIECE} characters, and VoiceDesign can't hold a voice from piece "
    "to piece. For one voice, design a short clip, then clone it with a Base model (input.ref_audio, input.ref_text)."
)


class Script:
    def __init__(
        self, request: SpeechRequest, model: Qwen3TTS, sampler: Sampler, cache: Cache, frames_per_second: float
    ) -> None:
        self._request, self._model, self._cache, self._frames_per_second = request, model, cache, frames_per_second
        self._sampling = sampler.first_values(model.first_sampling), sampler.head_values("depth", model.depth_sampling)
        texts = split(request.text, LONGEST_PIECE) if isinstance(request.text, str) else []
        self._turns = [turn_tokens(text, model.tokenizer) for text in texts]
        self._seconds = [speaking_seconds(text) for text in texts]
        self.pieces = max(len(texts), 1)
        self.typical_frames = self._frames(sum(self._seconds)) if self.pieces > 1 else None

    def check(self, writer: PromptWriter) -> None:
        """That the longest piece fits the cache. Of live text, only the rest of the prompt is known."""
        self._prompt(writer, max(self._turns or [turn_tokens("a", self._model.tokenizer)], key=len), True)

    def jobs(self, writer: PromptWriter) -> Iterator[Job]:
        if self.pieces > 1:
            self._warn_of_drift()
        pieces = zip(self._turns, self._seconds, piece_bounds(self._request, self._seconds), strict=True)
        for index, (turn, seconds, bounds) in enumerate(pieces):
            prompt = self._prompt(writer, turn, True)
            assert prompt is not None
            job = self._new_job(index, prompt, writer, *bounds)
            job.is_last, job.is_paced = index == self.pieces - 1, self.pieces == 1
            self._complete(job, seconds)
            yield job

    def live_jobs(self, writer: PromptWriter, live: LiveText) -> Iterator[Job | None]:
        """A job is yielded as soon as it can start, and is then given its text as that comes."""
        splitter, ((fewest, most),) = Splitter(LONGEST_PIECE, SHORTEST_LIVE_PIECE), piece_bounds(self._request, [1])
        for index in count():
            job = None
            for text, complete in self._growing_piece(splitter, live):
                if not text:
                    yield None
                    continue
                prompt = self._prompt(writer, turn_tokens(text, self._model.tokenizer), complete)
                if prompt is None:
                    continue
                is_new = job is None
                if job is None:
                    job = self._new_job(index, prompt, writer, 0 if index else fewest, most)
                    job.is_last, job.is_paced = False, index == 0
                    if index == 1:
                        self._warn_of_drift()
                job.prompt, job.text_frames = Admission(prompt, *self._sampling), prompt.text_frames
                if complete:
                    job.is_last = splitter.ended and not splitter.waiting
                    self._complete(job, speaking_seconds(text))
                if is_new:
                    yield job
            if job is None:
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
            settled = known[: self._model.tokenizer.stable_length(known)]
            if len(settled) > given and has_speech(settled):
                given = len(settled)
                yield settled, False
            else:
                yield "", False
        yield piece, True

    def _prompt(self, writer: PromptWriter, turn: list[int], complete: bool) -> Prompt | None:
        prompt = writer.write(turn, complete)
        if prompt is not None:
            self._cache.check_fits(prompt.length, prompt.positions - prompt.length)
        return prompt

    def _new_job(self, index: int, prompt: Prompt, writer: PromptWriter, min_frames: int, max_frames: int) -> Job:
        request = self._request
        as_asked = request.min_frames is not None and index == 0 and self.pieces == 1
        job = Job(
            Admission(prompt, *self._sampling),
            prompt.length,
            seed=piece_seed(request, index),
            min_frames=min_frames if as_asked else max(min_frames, DEFAULT_MIN_FRAMES),
            max_frames=max_frames,
            context=writer.context,
            text_frames=prompt.text_frames,
            open=True,
            collate=LoopGuard().collate,
        )
        if request.max_frames is None:
            limit = max(self._model.frame_budget, job.min_frames)
            job.stop_at(limit, "budget", f"The speech was cut at the model's limit of {limit} frames. Set max_frames.")
        job.stop_within_cache(self._cache, "speech")
        return job

    def _complete(self, job: Job, seconds: float) -> None:
        """All of a piece's text is known, and takes `seconds` to say at an ordinary pace."""
        if self._request.max_frames is None:
            random = self._model.weights == "random"  # they have no reason ever to end, so they get the ordinary time
            fewest = max(job.min_frames, job.text_frames + 2)  # a live row may have read all its text already
            frames = max(self._frames(seconds if random else budget_seconds(seconds)), fewest)
            warning = (
                f"The model missed its end, so the speech was cut at its text's budget of {frames} frames. "
                "Try another seed; for very slow speech, set max_frames."
            )
            job.stop_at(frames, "budget", None if random else warning)
        job.open = False

    def _frames(self, seconds: float) -> int:
        return math.ceil(seconds * self._frames_per_second)

    def _warn_of_drift(self) -> None:
        if self._model.config.kind == "voice_design":
            log.warning(DRIFT_WARNING)
