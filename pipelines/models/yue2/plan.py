"""A checked request for a song: its prompts, its bounds, and whether they fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np

from ....components.cache.options import Cache
from ....components.errors import InputError
from ....components.sampling.samplers import Greedy
from ....components.validation import between, validate
from ...contract.setup import Setup
from .acoustic_decoder import chunk_frames
from .config import ABC_END, ABC_START, MUSIC_START, OPENING, YuE2Config
from .noise import Noise
from .request import SongRequest

INSTRUCTIONS = {  # by `score.mode`; the model was trained on these very words
    "full": "Generate a chord-annotated ABC transcription, then generate music with codec tokens from the given conditions.",  # noqa: E501
    "melody": (
        "Generate a melody-only ABC transcription without chord symbols, "
        "then generate music with codec tokens from the given conditions."
    ),
    "none": "Generate music with codec tokens from the given conditions.",
}

SCORE_BUDGET, MIN_FRAMES, FRAME_BUDGET, SCORELESS_GUIDANCE = 4096, 200, 9000, 1.01
RANDOM_WEIGHTS_TOKENS, RANDOM_WEIGHTS_FRAMES = 48, 125  # random weights have no reason ever to end


class Prompts:
    def __init__(self, encode: Callable[[str], list[int]], mode: str, style: str, lyrics: str) -> None:
        self._has_score, self._instruction = mode != "none", encode(INSTRUCTIONS[mode])
        self._text = encode(f"{INSTRUCTIONS[mode]}\n[Tags]\n{style}\n[Lyrics]\n{lyrics}\n")  # tokens span the joints

    def for_score(self) -> np.ndarray:
        return np.array([OPENING, *self._text, ABC_START], np.int64)

    def for_codes(self, score: Sequence[int]) -> np.ndarray:
        return np.array([OPENING, *self._text, ABC_START, *score, ABC_END, MUSIC_START], np.int64)

    def for_guidance(self, score: Sequence[int]) -> np.ndarray:
        """With no style and no lyrics."""
        marked = [ABC_START, *score, ABC_END] if self._has_score else []
        return np.array([OPENING, *self._instruction, *marked, MUSIC_START], np.int64)


class SongPlan:
    """Making it checks a request. `encode` is the tokenizer's, and `is_random` says that the weights are."""

    def __init__(
        self,
        request: SongRequest,
        config: YuE2Config,
        encode: Callable[[str], list[int]],
        is_random: bool,
        setup: Setup,
    ) -> None:
        self.request = request
        self.prompts = Prompts(encode, request.score_mode, request.style, request.lyrics)
        self.given_score = None if request.abc is None else encode(request.abc)
        self.writes_score = request.abc is None and request.score_mode != "none"

        tokens, frames = SCORE_BUDGET, FRAME_BUDGET
        if is_random:
            tokens = max(RANDOM_WEIGHTS_TOKENS, request.score_min_tokens)
            frames = max(RANDOM_WEIGHTS_FRAMES, request.min_frames or 0)
        self.max_tokens = request.score_max_tokens or tokens
        self.max_frames = request.max_frames or frames
        self.min_frames = min(MIN_FRAMES if request.min_frames is None else request.min_frames, self.max_frames)

        self.sampling = setup.sampling_for(request) | {"score": request.score_sampling}
        if isinstance(request.sampler or setup.sampler, Greedy):
            self.sampling["score"] = replace(request.score_sampling, temperature=0.0)
        own_scale = SCORELESS_GUIDANCE if request.score_mode == "none" else 1.0
        self.guidance_scale = own_scale if request.guidance_scale is None else float(request.guidance_scale)

        self.branches = 1 if self.guidance_scale == 1 else 2

        contexts = Annotated[int, between(1, config.context)]
        self.flow_context = validate("flow.context", request.flow_context or config.context, contexts)
        self.cache = setup.cache.within(self._checked_positions(config.context, setup.cache))
        self.noise = Noise(request.noise, request.seed, config.latent_width, self.max_frames)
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
