"""VoxCPM2's prompt: any recording to take the voice from, the text, and any recording to go on from."""

from collections.abc import Callable

import numpy as np

from ...contract.prompt import Prompt
from ...speech.voice import Voice
from .config import AUDIO_START, REFERENCE_END, REFERENCE_START
from .network import FIRST_TEXT_ID

CONTEXT_FRAMES = 3  # of a recording that the speech goes on from, which the codec decodes first

Part = list[int] | np.ndarray  # text tokens, or frames of latents


class VoxCPM2Prompter:
    """Writes the prompts of one request. A frame has so many `values`."""

    def __init__(
        self, encode: Callable[[str], list[int]], values: int, voice: Voice | None, instruction: str | None
    ) -> None:
        self._encode = encode
        self._values = values
        self._reference: list[Part] = []
        self._opening = ""  # of the text
        self._continued: np.ndarray | None = None  # the frames that say that opening
        if voice is not None and voice.codes is not None:
            self._reference = [[REFERENCE_START], voice.codes, [REFERENCE_END]]
        if instruction and instruction.strip():  # the model can't follow one while it goes on from a recording
            self._opening = f"({_on_one_line(instruction)})"
        elif voice is not None and voice.text is not None:
            self._opening = voice.text
            self._continued = voice.codes

    def __call__(self, text: str, is_complete: bool) -> Prompt:
        parts = [*self._reference, [*self._encode(self._opening + _on_one_line(text)), AUDIO_START]]
        if self._continued is not None:
            parts.append(self._continued)
        return Prompt(
            [np.concatenate(list(map(self._ids_of, parts)))[:, None]],
            latents=np.concatenate(list(map(self._latents_of, parts))),
            codec_context=None if self._continued is None else self._continued[-CONTEXT_FRAMES:],
            shared=sum(map(len, self._reference)),
        )

    def _ids_of(self, part: Part) -> np.ndarray:
        return np.array(part, np.int64) + FIRST_TEXT_ID if isinstance(part, list) else np.zeros(len(part), np.int64)

    def _latents_of(self, part: Part) -> np.ndarray:
        return np.zeros((len(part), self._values), np.float32) if isinstance(part, list) else part


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
