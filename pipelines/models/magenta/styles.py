"""A style as people give it, and the tokens that it comes to."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from ....components.audio.recording import read_recording
from ....components.errors import InputError, brief
from ....components.loading.checkpoint import Checkpoint
from ....components.loading.content_ids import id_of_folder
from ....components.text.sentences import has_speech
from ....components.validation import Text, between, validate
from . import musiccoca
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
    validate(key, text, Text)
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
        weight = validate(f"{name}.weight", part.get("weight", 1.0), Annotated[float, between(1e-9, 1e9)])
        is_text = "text" in part
        if is_text:
            parts.append(text_part(f"{name}.text", part["text"], weight))
        else:
            parts.append(Part(f"{name}.audio", None, part["audio"], weight))
    return parts


class StyleEncoder:
    """MusicCoCa is fetched with the first prompt, and runs on the CPU in its caller's thread."""

    def __init__(self, origin: Checkpoint, random: bool) -> None:
        self._origin = origin
        self._lock = threading.Lock()
        self._encoder: MusicCoCa | DummyMusicCoCa | None = DummyMusicCoCa() if random else None
        self._texts: dict[str, np.ndarray] = {}  # so that moving a blend's weights costs only the quantizer

    def content_id(self) -> str:
        """Returns the id of MusicCoCa's files. It fetches them, or the id would change with the first prompt."""
        is_random = isinstance(self._encoder, DummyMusicCoCa)
        return id_of_folder(None if is_random else self._origin.find(optional=musiccoca.FILES), musiccoca.FILES)

    def tokens_of(self, parts: list[Part]) -> list[int]:
        encoder = self.load()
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

    def load(self) -> MusicCoCa | DummyMusicCoCa:
        with self._lock:
            if self._encoder is None:
                musiccoca.require_runtime()
                self._encoder = MusicCoCa(self._origin.find(*musiccoca.FILES, remedy="give input.style_tokens"))
            return self._encoder
