"""`utterances.json`: each prompt of an evaluation, its place in `audio.wav`, and what was heard there."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

FORMAT_VERSION = 1


@dataclass(eq=False)
class Utterance:
    text: str
    language: str = ""
    start: float = 0.0  # seconds
    seconds: float = 0.0
    finish_reason: str = "failed"
    error: str | None = None
    transcript: str = ""
    errors: int = 0
    words: int = 1  # characters, in Chinese and Japanese
    speaker_similarity: float | None = None


def encode_utterances(utterances: Sequence[Utterance]) -> bytes:
    content = {"format_version": FORMAT_VERSION, "utterances": list(map(asdict, utterances))}
    return json.dumps(content, indent=1, ensure_ascii=False).encode(errors="backslashreplace")


def read_utterances(path: Path) -> list[Utterance]:
    """Raises `ValueError` for a file that is damaged, or of a later release."""
    from pydantic import TypeAdapter

    content = json.loads(path.read_bytes())
    if not isinstance(content, dict) or content.get("format_version") != FORMAT_VERSION:
        raise ValueError(f"its format is not {FORMAT_VERSION}")
    return TypeAdapter(list[Utterance]).validate_python(content.get("utterances"))


def clip_of(audio: Path, start: float, seconds: float) -> tuple[np.ndarray, int]:
    """Float32 `[samples, channels]`, and their rate."""
    import soundfile

    with soundfile.SoundFile(audio) as file:
        file.seek(min(round(start * file.samplerate), file.frames))
        return file.read(round(seconds * file.samplerate), dtype="float32", always_2d=True), file.samplerate
