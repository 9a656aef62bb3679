"""Decodes each sequence once, when it has ended, for a decoder whose every sample depends on all the frames."""

from collections.abc import Mapping

import numpy as np
import torch

from ..runtime.streams import CudaStream, to_device
from ..sampling.noise import noise_key
from .output import Chunks, Launch, Output, SlotOutput
from .torch_codec import ModuleDecoder

CHUNK_FRAMES = 64  # in which the finished sound is handed over


class WholeCodec(Output):
    """It looks ahead by all of a sequence's `most_frames`, so the engine gives it no frame before the last is there.

    Sequences differ in length, so each is decoded alone, and nothing is captured.
    """

    reads_device = True
    chunk_frames = CHUNK_FRAMES

    def __init__(self, decoder: ModuleDecoder, stream: CudaStream, most_frames: int) -> None:
        self.decoder = decoder
        self.stream = stream
        self.lookahead = self.window = most_frames
        self._contexts: dict[int, np.ndarray | None] = {}
        self._seeds: dict[int, int] = {}
        self._sounds: dict[int, SlotOutput] = {}  # of the slots whose last chunk has not been handed over

    def capture(self, ring: torch.Tensor) -> None:
        self._ring = ring

    def reset(self, contexts: Mapping[int, np.ndarray | None]) -> None:
        self._contexts |= contexts

    def seed(self, seeds: Mapping[int, int]) -> None:
        self._seeds |= seeds

    def launch(self, chunks: Chunks) -> Launch:
        rows = np.stack([chunks.slots, chunks.starts, chunks.counts, chunks.ends], 1)
        return Launch([self._chunk(*row) for row in rows.tolist()])

    def _chunk(self, slot: int, start: int, count: int, frames: int) -> SlotOutput:
        if start == 0:
            try:
                self._sounds[slot] = self._decode(slot, frames)
            except Exception as error:  # a user's module may refuse one length, which must fail that request alone
                self._sounds[slot] = error
        sound = self._sounds[slot] if start + count < frames else self._sounds.pop(slot)
        if not isinstance(sound, np.ndarray):
            return sound
        samples = self.decoder.option.samples_per_frame
        return sound[start * samples : (start + count) * samples].copy()

    def _decode(self, slot: int, frames: int) -> np.ndarray | None:
        """Return a slot's sound, clipped to full scale, or None if it is not finite."""
        context = self._contexts[slot]
        known = 0 if context is None else len(context)
        device = self._ring.device
        with self.stream.active():
            codes = self._ring[slot, :frames]
            if context is not None:
                codes = torch.cat([to_device(context, device, codes.dtype), codes])
            keys = to_device([noise_key(self._seeds[slot])], device)
            audio = self.decoder(codes[None], keys, to_device([-known], device))
            sound = audio[0, known * self.decoder.option.samples_per_frame :].squeeze(1).float().cpu().numpy()
        return sound.clip(-1, 1) if np.isfinite(sound).all() else None
