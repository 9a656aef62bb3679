"""A song's words, its score, and how each phase works."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ....components.errors import InputError, check_choice, check_integer, check_number, check_text
from ....components.sampling.samplers import SamplingValues, check_sampling_value
from ...request import SoundRequest
from .prompt import INSTRUCTIONS

MAX_CHARACTERS = 200_000  # of each text: more than any context holds
MAX_GUIDANCE, MAX_FLOW_STEPS = 20, 1000
SAMPLING_KEYS = tuple(SamplingValues.__dataclass_fields__)


@dataclass(frozen=True)
class SongRequest(SoundRequest):
    """`abc` is a score of your own, and `noise` the flow's start, `[frames, 64]`. None is the model's own value."""

    style: str
    lyrics: str
    _: KW_ONLY
    abc: str | None = None
    noise: np.ndarray | str | os.PathLike | None = None
    score_mode: str = "full"
    score_min_tokens: int = 32
    score_max_tokens: int | None = None
    score_temperature: float = 0.7
    score_top_k: int = 30
    score_top_p: float = 0.9
    score_repetition_penalty: float = 1.005
    score_penalty_window: int | None = 100  # None is all
    guidance_scale: float | None = None
    flow_steps: int = 32
    flow_context: int | None = None
    _maximum_wins: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_words("input.style", self.style, "Describe the song, as in 'English, pop, piano, soft voice, 90 BPM'.")
        _check_words("input.lyrics", self.lyrics, "Give lines to sing under tags such as [Verse], or tags alone.")
        check_choice("score.mode", self.score_mode, INSTRUCTIONS)
        if self.abc is not None:
            _check_words("input.abc", self.abc, "Give a score in ABC notation, or leave it out.")
            if self.score_mode == "none":
                raise InputError("A score is given, and score.mode is 'none'. Choose full or melody, or leave it out.")
        check_integer("score.min_tokens", self.score_min_tokens, 0)
        for key, value in self._score_values().items():
            if (key, value) != ("penalty_window", None):
                check_sampling_value(f"score.{key}", value)
        check_integer("flow.steps", self.flow_steps, 1, MAX_FLOW_STEPS)
        for key, value in (("score.max_tokens", self.score_max_tokens), ("flow.context", self.flow_context)):
            if value is not None:
                check_integer(key, value, 1)
        if self.guidance_scale is not None:
            check_number("guidance.scale", self.guidance_scale, 0, MAX_GUIDANCE)

    def _score_values(self) -> dict[str, Any]:
        return {key: getattr(self, f"score_{key}") for key in SAMPLING_KEYS}

    def _cut_short(self, most_frames: int) -> Self:
        """A profile's stages are then those of the song's codes."""
        return replace(super()._cut_short(most_frames), score_max_tokens=1)


def _check_words(key: str, text: Any, remedy: str) -> None:
    if isinstance(text, str) and len(text) > MAX_CHARACTERS:
        raise InputError(f"{key} has {len(text)} characters, over the limit of {MAX_CHARACTERS}. Shorten it.")
    if text is None or (isinstance(text, str) and not text.strip()):
        raise InputError(f"{key} is empty. {remedy}")
    check_text(key, text)
