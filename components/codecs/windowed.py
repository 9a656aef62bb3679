"""Streams a decoder that carries no state, by decoding each chunk with the frames around it.

A decoder pads its own layers at both ends, which no made-up codes would imitate. So a window never begins before its
stream's first frame or, once that is known, ends after the last. A stream shorter than a window is decoded whole.

A lone frame, such as a stream's first, takes a short window of its own.
"""

from collections.abc import Mapping

import numpy as np
import torch

from ..graph.runner import Runner
from ..graph.step import GraphPolicy, Segment, Stage, Step
from ..runtime.device import dtype_name
from ..runtime.rows import bucket_for, doubling
from ..runtime.streams import CudaStream, upload
from ..sampling.noise import noise_key
from .output import Chunks, Launch, Output
from .sound_buffer import MOST_LAUNCHES, SoundBuffer
from .torch_codec import ModuleDecoder


class WindowedCodec(Output):
    """Its chunks join to the sound of one pass, clipped to full scale. A pass takes up to `pass_rows` of them."""

    reads_device = True
    most_launches = MOST_LAUNCHES

    def __init__(
        self, decoder: ModuleDecoder, policy: GraphPolicy, stream: CudaStream, slots: int, pass_rows: int
    ) -> None:
        self.decoder = decoder
        self.stream = stream
        self.chunk_frames = decoder.option.chunk_frames
        self.lookahead = decoder.option.lookahead
        self.window = decoder.option.window
        self._short_window = self.window - self.chunk_frames + 1
        self._policy = policy
        self._sizes = doubling(1, min(slots, pass_rows))
        self._keys = np.zeros(slots, np.int64)
        self._earliest = np.zeros(slots, np.int64)  # frames; those of a context are below 0
        self._passes: dict[tuple[int, int], Runner] = {}  # by rows and frames

    def capture(self, ring: torch.Tensor) -> None:
        option, most = self.decoder.option, self._sizes[-1]
        self._ring = ring
        with self.stream.active():
            sizes = most, most * self.chunk_frames, option.samples_per_frame, option.channels
            self._sound = SoundBuffer(*sizes, ring.device)
            # For each row: its slot and noise key, its window's first frame, and the window's frames that are its own
            # and that come before the chunk.
            self._table = ring.new_zeros(5, most, dtype=torch.int64)
            shapes = {(rows, frames) for rows in self._sizes for frames in (self.window, self._short_window)}
            shapes |= {(1, frames) for frames in range(1, self.window)}
            for rows, frames in sorted(shapes, key=np.prod, reverse=True):  # so the others fit in its scratch memory
                self._passes[rows, frames] = Runner(self._step(rows, frames), self._policy, self.stream)
        self.bytes_per_frame = self._passes[1, self.window].step.bytes_read / self.chunk_frames

    def _step(self, rows: int, frames: int) -> Step:
        ring, audio = self._ring, self._sound.audio(rows, self.chunk_frames)
        slots, keys, firsts, own, before = self._table[:, :rows]
        places, chunk, each = (torch.arange(size, device=ring.device) for size in (frames, self.chunk_frames, rows))

        def decode() -> None:
            codes = ring[slots[:, None], (firsts[:, None] + places) % ring.shape[1]]
            codes = codes * (places < own[:, None])[:, :, None]  # what lies beyond may be no code
            sound = self.decoder(codes, keys, firsts).unflatten(1, (frames, -1))
            audio.copy_(sound[each[:, None], (before[:, None] + chunk).clamp(max=frames - 1)].flatten(1, 2))

        return Step("codec", [Stage("decode", [Segment(decode, self.decoder.weights)]), self._sound.finish(audio)])

    def lengths(self, slots: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        windows = np.where(counts == 1, self._short_window, self.window)
        return np.minimum(ends - self._earliest[slots], windows)

    def most_rows(self, length: int) -> int:
        return self._sizes[-1] if length in (self.window, self._short_window) else 1

    def reset(self, contexts: Mapping[int, np.ndarray | None]) -> None:
        for slot, context in contexts.items():
            frames = 0 if context is None else min(len(context), self.window)
            self._earliest[slot] = -frames
            if context is not None and frames:
                with self.stream.active():
                    newest = np.ascontiguousarray(context[-frames:], dtype_name(self._ring.dtype))
                    upload(self._ring[slot, -frames:], newest)

    def seed(self, seeds: Mapping[int, int]) -> None:
        self._keys[list(seeds)] = list(map(noise_key, seeds.values()))

    def launch(self, chunks: Chunks) -> Launch:
        slots, starts, length = chunks.slots, chunks.starts, chunks.length
        firsts = np.minimum(starts - self.decoder.option.context, chunks.ends - length)
        firsts = np.maximum(firsts, self._earliest[slots])
        own = np.minimum(starts + chunks.counts + self.lookahead, chunks.ends) - firsts
        table = np.zeros(self._table.shape, np.int64)
        table[:, : len(slots)] = slots, self._keys[slots], firsts, own, starts - firsts
        with self.stream.active():
            upload(self._table, table)
            self._passes[bucket_for(len(slots), self._sizes), length]()
            return self._sound.read(chunks.counts, self.chunk_frames)

    def release(self) -> None:
        while self._passes:
            self._passes.popitem()[1].release()
