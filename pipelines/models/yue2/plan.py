"""A checked request for a song: its prompts, its bounds, and whether they fit."""

from dataclasses import replace

from ....components.cache.options import Cache
from ....components.errors import InputError, check_integer
from ....components.sampling.samplers import Greedy, Sampler, SamplingValues
from .acoustic_decoder import chunk_frames
from .model import YuE2
from .network import CacheSize
from .noise import Noise
from .prompt import Prompts
from .request import SongRequest

# The original's own. It reads them from no file.
SAMPLING = SamplingValues(temperature=1.0, top_k=100, top_p=0.95, repetition_penalty=1.2, penalty_window=50)
SCORE_BUDGET, MIN_FRAMES, FRAME_BUDGET, SCORELESS_GUIDANCE = 4096, 200, 9000, 1.01
RANDOM_WEIGHTS_TOKENS, RANDOM_WEIGHTS_FRAMES = 48, 125  # random weights have no reason ever to end


class SongPlan:
    def __init__(self, request: SongRequest, model: YuE2, sampler: Sampler, cache: Cache) -> None:
        self.request, encode, config = request, model.tokenizer.encode, model.config
        self.prompts = Prompts(encode, request.score_mode, request.style, request.lyrics)
        self.given_score = None if request.abc is None else encode(request.abc)
        self.writes_score = request.abc is None and request.score_mode != "none"

        tokens, frames = SCORE_BUDGET, FRAME_BUDGET
        if model.weights == "random":
            tokens = max(RANDOM_WEIGHTS_TOKENS, request.score_min_tokens)
            frames = max(RANDOM_WEIGHTS_FRAMES, request.min_frames or 0)
        self.max_tokens, self.max_frames = int(request.score_max_tokens or tokens), int(request.max_frames or frames)
        self.min_frames = min(int(MIN_FRAMES if request.min_frames is None else request.min_frames), self.max_frames)

        self.sampling, self.score_sampling = sampler.first_values(SAMPLING), SamplingValues(**request._score_values())
        if isinstance(sampler, Greedy):
            self.score_sampling = replace(self.score_sampling, temperature=0.0)
        own_scale = SCORELESS_GUIDANCE if request.score_mode == "none" else 1.0
        self.guidance_scale = own_scale if request.guidance_scale is None else float(request.guidance_scale)

        self.flow_context = int(request.flow_context or config.context)
        check_integer("flow.context", self.flow_context, 1, config.context)
        self.positions = self._checked_positions(config.context, cache)
        self.room = CacheSize(cache.within(self.positions), 1 if self.guidance_scale == 1 else 2)
        self.noise = Noise(request.noise, int(request.seed), config.latent_width, self.max_frames)
        self.noise.check_covers(max(self.min_frames, 1))

    def _checked_positions(self, context: int, cache: Cache) -> int:
        """The most that a branch can reach."""
        words = len(self.prompts.for_codes([]))
        score = self.max_tokens if self.writes_score else len(self.given_score or ())
        needs = f"The style and lyrics take {words} positions, the score {'up to ' * self.writes_score}{score}"
        fewer = f"shorten the lyrics, or lower {'score.max_tokens or ' * self.writes_score}max_frames"
        if words + score + self.max_frames > context:
            raise InputError(
                f"{needs} and the song up to {self.max_frames}, which is over the model's context of {context}. "
                f"{fewer.capitalize()}."
            )
        if chunk_frames(self.flow_context, words + score) < 1:
            raise InputError(
                f"{needs}, which leaves the song no room in flow.context of {self.flow_context}. "
                f"Raise it to {words + score + 5} at the least, or shorten the lyrics."
            )
        positions, (key, size) = min(words + score + self.max_frames + 1, context), cache.size
        if positions > size:
            raise InputError(
                f"{needs} and the song up to {self.max_frames}, so it could outgrow cache.{key} of {size}, and every "
                f"position is needed to its end. Raise cache.{key} to {positions}, {fewer}."
            )
        return positions
