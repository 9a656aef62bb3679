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
    """A request to a `Song`. The style, the lyrics and the score can each have 200,000 characters."""

    groups = ("guidance", "score", "flow")
    maximum_wins = True
    example = "style, lyrics"

    style: Words
    """The style names the language, genre, voice, instruments and tempo, with commas between."""

    lyrics: Annotated[Words, FromFile(read_exact_text)]
    """The lyrics have tags such as `[Verse]` on lines of their own."""

    _: KW_ONLY

    abc: Annotated[Words | None, FromFile(read_exact_text)] = None
    """This score of your own, in ABC notation, takes the place of the one that the model would write."""

    noise: Annotated[np.ndarray | str | os.PathLike | None, Mark.FILE, UNCHECKED] = None
    """The flow starts from this `[frames, 64]` array, or `.npy` file. None draws the noise from the seed."""

    score_mode: Literal["full", "melody", "none"] = "full"
    """The model first writes a `"full"` score of melody and chords, only a `"melody"`, or `"none"`."""

    score_min_tokens: Count = 32
    """The score has at least this many tokens, unless its maximum is lower."""

    score_max_tokens: Positive | None = None
    """The score has at most this many tokens. None is a budget of 4,096."""

    score_temperature: Temperature = 0.7
    """The score is drawn at this temperature."""

    score_top_k: Count = 30
    """Each token of the score is drawn from this many of the likeliest. 0 keeps all."""

    score_top_p: Nucleus = 0.9
    """Each token of the score is drawn from the likeliest whose probabilities reach this sum."""

    score_repetition_penalty: Penalty = 1.005
    """A token of the score is penalised by this factor for each time that it is in the window."""

    score_penalty_window: Positive | None = 100
    """The score's penalty looks back over this many tokens. None looks over all."""

    guidance_scale: Annotated[float, between(0, 20)] | None = None
    """The scale of guidance is from 0 to 20, and any but 1 adds a row. None is 1, or 1.01 with no score."""

    flow_steps: Annotated[int, between(1, 1000)] = 32
    """The flow that turns the codes into latents takes this many steps, up to 1,000."""

    flow_context: Positive | None = None
    """The flow sees this many positions at once. None is the model's 24,576, and less changes the sound."""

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
