"""A style as people give it, and the tokens that it comes to."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....components.audio.recording import read_recording
from ....components.errors import InputError, brief, check_number, check_text
from ....components.loading.checkpoint import find_checkpoint
from ....components.text.sentences import has_speech
from . import musiccoca
from .model import MagentaRT2
from .musiccoca import DummyMusicCoCa, MusicCoCa

LONGEST_SECONDS, MOST_CHARACTERS, MOST_PARTS = 600, 4000, 32
PART_FORM = "{text: ..., weight: ...} or {audio: PATH, weight: ...}"
KEPT_TEXTS = 256


@dataclass(frozen=True)
class Part:
    """Of a blend. A lone prompt is a blend of one."""

    key: str  # that names it
    text: str | None
    audio: Any
    weight: float = 1.0


def text_part(key: str, text: Any, weight: float = 1.0) -> Part:
    check_text(key, text)
    if len(text) > MOST_CHARACTERS or not has_speech(text):
        raise InputError(f"{key} is {brief(text)}. Give a few words, of up to {MOST_CHARACTERS} characters.")
    return Part(key, text, None, weight)


def blend_parts(key: str, blend: Any) -> list[Part]:
    if not isinstance(blend, list | tuple) or not 1 <= len(blend) <= MOST_PARTS:
        raise InputError(f"{key} is {brief(blend)}. Give a list of 1 to {MOST_PARTS} parts, each {PART_FORM}.")
    parts = []
    for index, part in enumerate(blend):
        name = f"{key}[{index}]"
        if not isinstance(part, Mapping) or part.keys() - {"weight"} not in ({"text"}, {"audio"}):
            raise InputError(f"{name} is {brief(part)}. Give {PART_FORM}.")
        weight = part.get("weight", 1.0)
        check_number(f"{name}.weight", weight, 1e-9, 1e9)
        is_text = "text" in part
        parts.append(
            text_part(f"{name}.text", part["text"], weight)
            if is_text
            else Part(f"{name}.audio", None, part["audio"], weight)
        )
    return parts


class StyleEncoder:
    """MusicCoCa is fetched with the first prompt, and runs on the CPU in its caller's thread."""

    def __init__(self, model: MagentaRT2) -> None:
        self._model, self._lock = model, threading.Lock()
        self._encoder: MusicCoCa | DummyMusicCoCa | None = DummyMusicCoCa() if model.weights == "random" else None
        self._texts: dict[str, np.ndarray] = {}  # so that moving a blend's weights costs only the quantizer

    def tokens_of(self, parts: list[Part]) -> list[int]:
        encoder = self._loaded()
        embeddings = [self._embed(encoder, part) for part in parts]
        return encoder.tokens_of(np.average(embeddings, 0, [part.weight for part in parts]))

    def _embed(self, encoder: MusicCoCa | DummyMusicCoCa, part: Part) -> np.ndarray:
        if part.text is None:
            return encoder.embed_audio(read_recording(part.key, part.audio, musiccoca.SAMPLE_RATE, LONGEST_SECONDS))
        embedding = self._texts.get(part.text)
        if embedding is None:
            embedding = encoder.embed_text(part.key, part.text)
            self._texts = dict([*self._texts.items(), (part.text, embedding)][-KEPT_TEXTS:])
        return embedding

    def _loaded(self) -> MusicCoCa | DummyMusicCoCa:
        with self._lock:
            if self._encoder is None:
                musiccoca.require_runtime()
                model, remedy = self._model, "give input.style_tokens"
                folder = find_checkpoint("model.checkpoint", model.checkpoint, model.revision, musiccoca.FILES, remedy)
                self._encoder = MusicCoCa(folder)
            return self._encoder
