"""Voice prefixes: recordings that a dialogue goes on from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ....components.audio.recording import Recording, read_recording
from ....components.audio.whisper import Whisper, clip_of, find_whisper
from ....components.codecs.base import Codec
from ....components.errors import CheckpointUnavailableError, InputError
from ....components.files import stamp_of
from ....components.runtime.memory import free_unused_memory
from ....components.text.word_timings import TimedWord, read_word_timings
from ...contract.setup import Setup
from ...speech.reference import LONGEST_RECORDING_SECONDS
from .request import DialogueRequest
from .script import SPEAKER_TAGS, AnyTokenizer, ScriptEntry

FIRST_SPEAKER_DELAY = 3  # steps by which the original holds back the first speaker's words
KEPT_CLIPS = 16


@dataclass(frozen=True)
class Clip:
    """One speaker's checked recording, at the codec's rate."""

    audio: np.ndarray
    frames: int
    words: Sequence[TimedWord] | Path  # or the folder of the Whisper that is to find them
    codes: np.ndarray | None = None  # once it is encoded; then a request can take it as its recording
    made_up_speakers: frozenset[str] = frozenset()  # who speak in it, if the model made it and it is not a recording


@dataclass(frozen=True)
class Prefix:
    codes: np.ndarray  # [frames, codebooks]; none, for a request with no prefix
    entries: Sequence[ScriptEntry]
    word_steps: frozenset[int]  # at which the next of them is to be taken


def read_clips(request: DialogueRequest, codec: Codec) -> list[Clip]:
    """Check a request's recordings and timings, on the host alone."""
    clips, rate = [], codec.sample_rate
    for n in (1, 2):
        recording, timings = getattr(request, f"prefix_audio_{n}"), getattr(request, f"prefix_words_{n}")
        if isinstance(recording, Clip):
            clips.append(recording)
        elif recording is not None:
            audio = _read_audio(f"input.prefix_audio_{n}", recording, rate)
            key = f"input.prefix_words_{n}"
            words = _whisper(request, key) if timings is None else read_word_timings(key, timings, len(audio) / rate)
            clips.append(Clip(audio, -(-len(audio) // codec.samples_per_frame), words))
    return clips


def _read_audio(key: str, recording: Recording, rate: int) -> np.ndarray:
    if (stamp := stamp_of(recording)) is None:
        return read_recording(key, recording, rate, LONGEST_RECORDING_SECONDS)
    return _read_file(key, str(recording), rate, stamp)


@lru_cache(KEPT_CLIPS)
def _read_file(key: str, path: str, rate: int, stamp: object) -> np.ndarray:
    """Once, for all the pieces of a book or the rows of a data set."""
    return read_recording(key, path, rate, LONGEST_RECORDING_SECONDS)


def voiced_speakers(clips: Sequence[Clip]) -> set[str]:
    """Return the speakers whose voices these clips give. The first recording is the first speaker's."""
    return {
        speaker for clip, tag in zip(clips, SPEAKER_TAGS, strict=False) for speaker in clip.made_up_speakers or [tag]
    }


def first_step_after(clips: Sequence[Clip]) -> int:
    """From which the words of the next one are timed."""
    return sum(clip.frames for clip in clips) or FIRST_SPEAKER_DELAY


def prefix_of(clips: Sequence[Clip], tokenizer: AnyTokenizer, codebooks: int, frames_per_second: float) -> Prefix:
    """Of encoded clips."""
    codes, entries, steps = [np.zeros((0, codebooks), np.int64)], [], set()
    for number, (clip, tag) in enumerate(zip(clips, SPEAKER_TAGS, strict=False)):
        assert clip.codes is not None
        assert not isinstance(clip.words, Path)
        codes.append(clip.codes)
        last, following = 0, [*(word.start for word in clip.words[1:]), clip.words[-1].end]
        for word, until in zip(clip.words, following, strict=True):
            is_tagged = word.text.startswith(SPEAKER_TAGS if number else tag)  # as an opening piece's words are
            tokens = tuple(tokenizer.encode(word.text if last or is_tagged else f"{tag} {word.text}"))
            start = max(last + 1, round(word.start * frames_per_second))
            last = start + len(tokens)
            entries.append(ScriptEntry(word.text, tokens, max(last + 1, round(until * frames_per_second)) - start - 1))
            steps.add(first_step_after(clips[:number]) + start - 1)
    return Prefix(np.concatenate(codes), entries, frozenset(steps))


class ClipEncoder:
    def __init__(self) -> None:
        self._transcripts: dict[tuple[Path, bytes], list[TimedWord]] = {}  # by Whisper and sound, oldest first
        self._codes: dict[tuple[Codec, bytes], np.ndarray] = {}  # likewise

    def __call__(self, clips: Sequence[Clip], setup: Setup) -> list[Clip]:
        encoded = []
        for clip in self._timed(clips, setup):
            if clip.codes is None:
                key = setup.codec, hashlib.sha256(clip.audio.tobytes()).digest()
                if (codes := self._codes.get(key)) is None:
                    with setup.encoders.use(setup.codec.load_encoder) as encoder:
                        codes = encoder.encode(clip.audio)
                    self._codes = dict([*self._codes.items(), (key, codes)][-KEPT_CLIPS:])
                clip = replace(clip, codes=codes)
            encoded.append(clip)
        return encoded

    def _timed(self, clips: Sequence[Clip], setup: Setup) -> list[Clip]:
        """Whisper is as large as the model, so it is let go at once, and what it heard is kept instead."""
        timed, whisper = [], None
        for n, clip in enumerate(clips, 1):
            if isinstance(clip.words, Path):
                key = clip.words, hashlib.sha256(clip.audio.tobytes()).digest()
                words = self._transcripts.get(key)
                if words is None:
                    whisper = whisper or Whisper(clip.words, setup.device)
                    words = whisper.time_words(clip_of(clip.audio, setup.codec.sample_rate), "en")
                    self._transcripts = dict([*self._transcripts.items(), (key, words)][-KEPT_CLIPS:])
                if not words:
                    raise InputError(
                        f"Whisper heard no word in input.prefix_audio_{n}. "
                        f"Give clear English speech, or its timings in input.prefix_words_{n}."
                    )
                clip = replace(clip, words=words)
            timed.append(clip)
        if whisper is not None:
            del whisper
            free_unused_memory()
        return timed


def _whisper(request: DialogueRequest, timings_key: str) -> Path:
    try:
        return find_whisper("input.whisper", request.whisper)
    except CheckpointUnavailableError as error:
        raise InputError(f"{timings_key} is not set, so Whisper must time the words, but {error}") from None
