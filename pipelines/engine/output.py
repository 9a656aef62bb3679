"""What a request can ask to have done to its sound. The codes stay as they are."""

import numpy as np

from ...components.audio.resampling import Resampler
from ...components.audio.silence import SILENT, levels
from ..request import Chunk, Schedule, Timestamps


class PostProcessor:
    """Withholds silent opening frames, then resamples. Codes that have no sound yet go out with the next chunk."""

    def __init__(self, rate: int, new_rate: int, codebooks: int, trim_silence: bool, channels: int = 1) -> None:
        self._rate = new_rate
        self._trimming = trim_silence
        self._resampler = None if rate == new_rate else Resampler(rate, new_rate, channels)
        self._no_sound = np.zeros(0 if channels == 1 else (0, channels), np.float32)
        self._held = np.zeros((0, codebooks), np.int64)
        self._held_words: Timestamps = ()
        self._held_changes: Schedule = ()
        self._old_rate = rate
        self._withheld = 0  # samples

    def __call__(self, chunk: Chunk) -> Chunk | None:
        audio = chunk.audio
        if self._trimming:
            frame = len(audio) // len(chunk.codes)
            audible = np.flatnonzero(levels(audio, frame) > SILENT)
            self._trimming = not len(audible)
            audio = audio[:0] if self._trimming else audio[audible[0] * frame :]
            self._withheld += len(chunk.audio) - len(audio)
        self._held_words += chunk.timestamps
        self._held_changes += chunk.changes
        self._held = np.concatenate([self._held, chunk.codes])
        audio = self._resampled(audio, last=False)
        return self._release(audio) if len(audio) else None

    def flush(self) -> Chunk | None:
        audio = self._resampled(self._no_sound, last=True)
        return self._release(audio) if len(audio) or len(self._held) else None

    def _resampled(self, audio: np.ndarray, last: bool) -> np.ndarray:
        return audio if self._resampler is None else self._resampler(audio, last).clip(-1, 1)

    def _release(self, audio: np.ndarray) -> Chunk:
        codes, self._held = self._held, self._held[:0]
        words, self._held_words, cut = self._held_words, (), self._withheld / self._old_rate
        timestamps = tuple((word, max(round(seconds - cut, 6), 0.0)) for word, seconds in words)
        changes, self._held_changes = self._held_changes, ()
        return Chunk(audio, codes, self._rate, timestamps=timestamps, changes=changes)
