"""What a request can ask to have done to its sound. The codes stay as they are."""

from dataclasses import replace

import numpy as np

from ...components.audio.resampling import Resampler
from ...components.audio.silence import SILENT, levels
from ..contract.results import Chunk


class PostProcessor:
    """Withholds silent opening frames, then resamples. Codes that have no sound yet go out with the next chunk."""

    def __init__(self, rate: int, new_rate: int, trim_silence: bool, channels: int = 1) -> None:
        self._old_rate = rate
        self._rate = new_rate
        self._channels = channels
        self._is_trimming = trim_silence
        self._withheld = 0  # samples
        self._resampler: Resampler | None = None  # of the piece, once that has any sound
        self._held: list[Chunk] = []  # with no sound of their own

    def __call__(self, chunk: Chunk) -> Chunk | None:
        audio = self._trimmed(chunk) if self._is_trimming else chunk.audio
        self._held.append(replace(chunk, audio=chunk.audio[:0]))
        if self._rate != self._old_rate:
            self._resampler = self._resampler or Resampler(self._old_rate, self._rate, self._channels)
            audio = self._resampler(audio).clip(-1, 1)
        return self._release(audio) if len(audio) else None

    def end_piece(self) -> Chunk | None:
        """Return all that is still held. Each piece is resampled by itself, so that its end waits for no later one."""
        if not self._held:
            return None
        audio = self._held[0].audio
        if self._resampler is not None:
            audio = self._resampler(audio, last=True).clip(-1, 1)
            self._resampler = None
        last = self._release(audio)
        self._held.clear()
        return last if len(last.audio) or len(last.codes) else None

    def _trimmed(self, chunk: Chunk) -> np.ndarray:
        frame_samples = len(chunk.audio) // len(chunk.codes)
        audible = np.flatnonzero(levels(chunk.audio, frame_samples) > SILENT)
        self._is_trimming = not len(audible)
        start = len(chunk.audio) if self._is_trimming else audible[0] * frame_samples
        self._withheld += start
        return chunk.audio[start:]

    def _release(self, audio: np.ndarray) -> Chunk:
        held = Chunk.join(self._held)
        self._held = [Chunk(held.audio, held.codes[:0], self._old_rate)]  # it keeps the shapes for the piece's end
        withheld = self._withheld / self._old_rate
        timestamps = tuple((word, max(round(seconds - withheld, 6), 0.0)) for word, seconds in held.timestamps)
        return replace(held, audio=audio, sample_rate=self._rate, timestamps=timestamps)
