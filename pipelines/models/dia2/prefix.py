"""Voice prefixes: recordings that a dialogue goes on from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ....components.audio.recording import read_recording
from ....components.audio.transcribing import Transcriber, find_whisper
from ....components.codecs.mimi_config import MimiConfig
from ....components.codecs.mimi_encoder import MimiEncoder
from ....components.errors import CheckpointUnavailableError, InputError
from ....components.loading.weights import WeightReader, WeightSource
from ....components.runtime.memory import free_unused_memory
from ....components.runtime.on_demand import OnDemand
from ....components.text.word_timings import TimedWord, read_word_timings
from .model import SPEAKER_TAGS, Dia2
from .request import DialogueRequest
from .script import Entry

LONGEST_SECONDS = 60
FIRST_SPEAKER_DELAY = 3  # steps by which the original holds back the first speaker's words
KEPT_TRANSCRIPTS = 16


@dataclass(frozen=True)
class Clip:
    """One speaker's checked recording, at the codec's rate."""

    audio: np.ndarray
    frames: int
    words: Sequence[TimedWord] | Path  # or the folder of the Whisper that is to find them


@dataclass(frozen=True)
class Prefix:
    codes: np.ndarray  # [frames, codebooks]; none, for a request with no prefix
    entries: Sequence[Entry]
    word_steps: frozenset[int]  # at which the next of them is to be taken


class PrefixMaker:
    def __init__(self, model: Dia2, codec: MimiConfig, codec_source: WeightSource, device: torch.device) -> None:
        self._model, self._codec, self._device = model, codec, device
        self.encoder = OnDemand(
            device, lambda: MimiEncoder(codec.encoder, WeightReader(codec_source, device, torch.float32))
        )
        self._transcripts: dict[tuple[Path, bytes], list[TimedWord]] = {}  # by Whisper and sound, oldest first
        self._held: tuple[list[Clip], Prefix] | None = None

    def hold(self, request: DialogueRequest) -> None:
        """Make this request's prefix now, and give it to every later one. The encoder is let go."""
        clips = self.read(request)
        self._held = clips, self.make(clips)
        self.encoder.release()

    def read(self, request: DialogueRequest) -> list[Clip]:
        """Check a request's recordings and timings, on the host alone."""
        if self._held is not None:
            return self._held[0]
        clips, rate = [], self._codec.sample_rate
        for n in (1, 2):
            recording, timings = getattr(request, f"prefix_audio_{n}"), getattr(request, f"prefix_words_{n}")
            if recording is None:
                break
            audio = read_recording(f"input.prefix_audio_{n}", recording, rate, LONGEST_SECONDS)
            key = f"input.prefix_words_{n}"
            words = _whisper(request, key) if timings is None else read_word_timings(key, timings, len(audio) / rate)
            clips.append(Clip(audio, -(-len(audio) // self._codec.samples_per_frame), words))
        return clips

    def make(self, clips: Sequence[Clip]) -> Prefix:
        if self._held is not None:
            return self._held[1]
        codes, entries, steps = [np.zeros((0, self._model.config.codebooks), np.int64)], [], set()
        for clip, tag, first_step in zip(self._timed(clips), SPEAKER_TAGS, _first_steps(clips), strict=False):
            with self.encoder.use() as encoder:
                codes.append(encoder.encode(torch.from_numpy(clip.audio).to(self._device)).cpu().numpy())
            assert not isinstance(clip.words, Path)
            last = 0
            following = [*(word.start for word in clip.words[1:]), clip.words[-1].end]
            for word, until in zip(clip.words, following, strict=True):
                tokens = tuple(self._model.tokenizer.encode(word.text if last else f"{tag} {word.text}"))
                start = max(last + 1, self._frame_at(word.start))
                last = start + len(tokens)
                entries.append(Entry(word.text, tokens, max(last + 1, self._frame_at(until)) - start - 1))
                steps.add(first_step + start - 1)
        return Prefix(np.concatenate(codes), entries, frozenset(steps))

    def _frame_at(self, seconds: float) -> int:
        return round(seconds * self._codec.frames_per_second)

    def _timed(self, clips: Sequence[Clip]) -> list[Clip]:
        """Whisper is as large as the model, so it is let go at once, and what it heard is kept instead."""
        timed, transcriber = [], None
        for n, clip in enumerate(clips, 1):
            if isinstance(clip.words, Path):
                key = clip.words, hashlib.sha256(clip.audio.tobytes()).digest()
                words = self._transcripts.get(key)
                if words is None:
                    transcriber = transcriber or Transcriber(clip.words, self._device)
                    words = transcriber(clip.audio, self._codec.sample_rate)
                    self._transcripts = dict([*self._transcripts.items(), (key, words)][-KEPT_TRANSCRIPTS:])
                if not words:
                    raise InputError(
                        f"Whisper heard no word in input.prefix_audio_{n}. "
                        f"Give clear English speech, or its timings in input.prefix_words_{n}."
                    )
                clip = replace(clip, words=words)
            timed.append(clip)
        if transcriber is not None:
            del transcriber
            free_unused_memory()
        return timed


def _first_steps(clips: Sequence[Clip]) -> list[int]:
    return [FIRST_SPEAKER_DELAY, *(clip.frames for clip in clips[:1])]


def _whisper(request: DialogueRequest, timings_key: str) -> Path:
    try:
        return find_whisper("input.whisper", request.whisper)
    except CheckpointUnavailableError as error:
        raise InputError(f"{timings_key} is not set, so Whisper must time the words, but {error}") from None
