"""A song's way through its phases, as the engine's sequences."""

import logging
from collections import abc
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from ....components.codecs.oobleck import SIDES
from ....components.errors import GenerationError
from ....components.kernels.base import tensors_of
from ....components.sampling.state import Guidance
from ...contract.prompt import Prompt
from ...contract.results import Chunk, Phase
from ...contract.sequence import Hooks, Limit, LoadedModel, OwnCache, Rendering, Sequence
from .acoustic_decoder import AcousticDecoder, DrawnSong
from .config import FIRST_CODE, MUSIC_END
from .plan import SongPlan

log = logging.getLogger(__name__)

CUT_WARNINGS = {
    "score": "The score was cut at its budget of %d tokens, so the song may leave out lyrics. Raise score.max_tokens.",
    "semantic": "The song was cut at its budget of %d frames, before its end. Raise max_frames, or shorten the lyrics.",
}


class SongSequences(Hooks):
    """Yields a song's sequences, and is their hooks. Random weights never end, so with those it `warns` of no cut."""

    def __init__(
        self,
        plan: SongPlan,
        decode: Callable[[abc.Sequence[int]], str],
        sample_rate: int,
        low_memory: bool,
        warns: bool,
    ) -> None:
        self._plan = plan
        self._decode = decode
        self._sample_rate = sample_rate
        self._low_memory = low_memory
        self._warns = warns
        self._tokens: list[int] = []  # of the score, as they are drawn
        self._draws: list[int] = []  # of the codes' head, whose first id is the song's end
        self._step_bytes = self._position_bytes = 0  # that the running phase reads: weights, and a branch's cache
        self._score = Phase("score", "tokens", plan.max_tokens, draws_tokens=True)
        self._semantic = Phase("semantic", "frames", plan.max_frames, draws_tokens=True)
        self._flow = Phase("flow", "steps", plan.request.flow_steps)
        self._vae = Phase("vae", "frames", plan.max_frames)
        self.phases = [self._score] * plan.writes_score + [self._semantic, self._flow, self._vae]

    def __iter__(self) -> Iterator[Sequence | None]:
        plan, request = self._plan, self._plan.request
        if plan.writes_score:
            fewest, limit = min(request.score_min_tokens, plan.max_tokens), Limit(plan.max_tokens, "budget")
            first = self._sequence([plan.prompts.for_score()], fewest, limit)
            first.is_first_stage = True
            yield from _until_done(first)
            self._close(first)
        score = self._tokens if plan.writes_score else plan.given_score or []
        prompts = [plan.prompts.for_codes(score), plan.prompts.for_guidance(score)][: plan.branches]
        limit = Limit(plan.max_frames, "budget" if request.max_frames is None else "max_frames")
        sequence = self._sequence(prompts, plan.min_frames, limit)
        if score:
            silence, codes = np.zeros((0, SIDES), np.float32), np.zeros((0, 1), np.int64)
            text = request.abc or self._decode(score)
            sequence.chunks.append(Chunk(silence, codes, self._sample_rate, text, abc_tokens=tuple(score)))
        yield from _until_done(sequence)
        if not sequence.frames:
            raise GenerationError("The model ended the song before its first frame. Raise min_frames.")

    def on_start(self, sequence: Sequence, model: LoadedModel) -> None:
        self._phase_of(sequence).begin()
        network = model.network
        heads = network.first_stage if sequence.is_first_stage else network.heads
        self._step_bytes = sum(weight.nbytes for weight in tensors_of([network.backbone, heads[0].linear]))
        self._position_bytes = model.cache.bytes_per_position
        if not sequence.is_first_stage:
            sequence.rendering = self._render(sequence, model)

    def after_step(self, sequence: Sequence, outputs: np.ndarray) -> None:
        self._phase_of(sequence).advance()
        (self._tokens if sequence.is_first_stage else self._draws).append(int(outputs[0]))

    def _sequence(self, prompts: list[np.ndarray], fewest: int, limit: Limit) -> Sequence:
        plan, prompt = self._plan, Prompt([ids[:, None] for ids in prompts])
        guidance = Guidance([plan.guidance_scale - 1])
        own_cache = OwnCache(plan.cache, plan.branches) if self._low_memory else None
        return Sequence(
            prompt, plan.sampling, plan.request.seed, fewest, limit, guidance, hooks=self, own_cache=own_cache
        )

    def _phase_of(self, sequence: Sequence) -> Phase:
        return self._score if sequence.is_first_stage else self._semantic

    def _close(self, sequence: Sequence) -> None:
        phase = self._phase_of(sequence)
        phase.end(sequence.halt_reason or "cancelled")
        positions = sum(len(ids) + phase.done / 2 for ids in sequence.prompt.ids)  # each branch's, at its mean length
        phase.bytes_read = phase.done * (self._step_bytes + positions * self._position_bytes)
        if sequence.halt_reason != "end" and self._warns:
            log.warning(CUT_WARNINGS[phase.name], phase.total)

    def _render(self, sequence: Sequence, model: LoadedModel) -> Rendering:
        self._close(sequence)
        if sequence.halt_reason == "end" and self._score.finish_reason == "budget":
            sequence.halt_reason = "budget"
        plan, prompt = self._plan, sequence.prompt.ids[0][:, 0]
        codes = np.array(self._draws, np.int64)[:, None] + MUSIC_END - FIRST_CODE
        noise, steps = plan.noise.first(len(codes)), plan.request.flow_steps
        song = DrawnSong(prompt, codes, noise, steps, plan.flow_context, self._flow, self._vae)
        yield from cast(AcousticDecoder, model.output).render(model, song)


def _until_done(sequence: Sequence) -> Iterator[Sequence | None]:
    yield sequence
    while not sequence.done:
        yield None
    if sequence.error is not None:
        raise sequence.error
