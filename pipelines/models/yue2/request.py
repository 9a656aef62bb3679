"""A song's words, its score, and how each phase works."""

import os
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Annotated, Literal, Self

import numpy as np

from ....components.errors import InputError
from ....components.loading.text_file import read_exact_text
from ....components.sampling.samplers import Nucleus, Penalty, SamplingValues, Temperature
from ....components.validation import UNCHECKED, Count, Positive, Text, between, longest
from ...contract.request import FromFile, Mark, SoundRequest
from .lyrics import plain_lyrics

MOST_CHARACTERS = 200_000  # more than any context holds
Words = Annotated[Text, longest(MOST_CHARACTERS, "Shorten it."), Mark.TEXT]
REMEDIES = {  # for an empty one
    "style": "Describe the song, as in 'English, pop, piano, soft voice, 90 BPM'.",
    "lyrics": "Give lines to sing under tags such as [Verse], or tags alone.",
    "abc": "Give a score in ABC notation, or leave it out.",
}


@dataclass(frozen=True)
class SongRequest(SoundRequest):
    """`abc` is a score of your own, and `noise` the flow's start, `[frames, 64]`. None is the model's own value."""

    groups = ("guidance", "score", "flow")
    maximum_wins = True
    example = "style, lyrics"

    style: Words
    lyrics: Annotated[Words, FromFile(read_exact_text)]
    _: KW_ONLY
    abc: Annotated[Words | None, FromFile(read_exact_text)] = None
    noise: Annotated[np.ndarray | str | os.PathLike | None, Mark.FILE, UNCHECKED] = None
    score_mode: Literal["full", "melody", "none"] = "full"
    score_min_tokens: Count = 32
    score_max_tokens: Positive | None = None
    score_temperature: Temperature = 0.7
    score_top_k: Count = 30
    score_top_p: Nucleus = 0.9
    score_repetition_penalty: Penalty = 1.005
    score_penalty_window: Positive | None = 100  # None is all
    guidance_scale: Annotated[float, between(0, 20)] | None = None
    flow_steps: Annotated[int, between(1, 1000)] = 32
    flow_context: Positive | None = None

    def __post_init__(self) -> None:
        if isinstance(self.lyrics, str) and len(self.lyrics) <= MOST_CHARACTERS:
            object.__setattr__(self, "lyrics", plain_lyrics(self.lyrics))
        for key, remedy in REMEDIES.items():
            text = getattr(self, key)
            if (text is None and key != "abc") or (isinstance(text, str) and not text.strip()):
                raise InputError(f"input.{key} is empty. {remedy}")
        super().__post_init__()
        if self.abc is not None and self.score_mode == "none":
            raise InputError("A score is given, and score.mode is 'none'. Choose full or melody, or leave it out.")

    @property
    def score_sampling(self) -> SamplingValues:
        return SamplingValues(**{field.name: getattr(self, f"score_{field.name}") for field in fields(SamplingValues)})

    def cut_short(self, most_frames: int) -> Self:
        """A profile's stages are then those of the song's codes."""
        return replace(super().cut_short(most_frames), score_max_tokens=1)
