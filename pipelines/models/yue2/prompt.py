"""The prompts of YuE2's protocol."""

from collections.abc import Callable, Sequence

import numpy as np

from .config import ABC_END, ABC_START, MUSIC_START, OPENING

INSTRUCTIONS = {  # by `score.mode`; the model was trained on these very words
    "full": "Generate a chord-annotated ABC transcription, then generate music with codec tokens from the given conditions.",  # noqa: E501
    "melody": (
        "Generate a melody-only ABC transcription without chord symbols, "
        "then generate music with codec tokens from the given conditions."
    ),
    "none": "Generate music with codec tokens from the given conditions.",
}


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
