"""A codec that decodes chunk by chunk, captured, on a lane of its own."""

from collections.abc import Mapping

import numpy as np
import torch

from stepgraph.components.codecs.base import CodecDecoder
from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.graph.runner import Runner
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.runtime.lane import Lane, Readback, upload
from stepgraph.components.runtime.rows import HostSpan, bucket_for, buckets


class _ChunkPass:
    """The buffers and the graph for one batch size and chunk length."""

    def __init__(
        self, decoder: CodecDecoder, kernels: Kernels, policy: GraphPolicy, lane: Lane, rows: int, frames: int
    ) -> None:
        self.span = HostSpan(rows, lane.device)
        self.codes = torch.zeros(rows, frames, decoder.codebooks, dtype=torch.int64, device=lane.device)
        audio = torch.zeros(rows, frames * decoder.samples_per_frame, 1, dtype=torch.float32, device=lane.device)
        self.audio = Readback(audio)
        step = decoder.step(kernels, self.codes, self.span, audio)
        self.bytes_read = step.bytes_read
        self.run = Runner(step, policy, lane)


class StreamingCodec:
    """Chunks of any length up to `chunk_frames` join to the sound of one pass. One launch is in flight at a time."""

    def __init__(
        self, decoder: CodecDecoder, kernels: Kernels, policy: GraphPolicy, lane: Lane, slots: int, chunk_frames: int
    ) -> None:
        self.chunk_frames = chunk_frames
        self._decoder, self.lane = decoder, lane
        self._decoded = [0] * slots  # frames
        self._batch_sizes = buckets(1, slots)
        self._lengths = sorted({1, chunk_frames})  # a lone frame is the way to first audio; others are padded
        self._launched: tuple[_ChunkPass, dict[int, int]] | None = None
        with lane.active():
            self._passes = {
                (rows, frames): _ChunkPass(decoder, kernels, policy, lane, rows, frames)
                for rows in reversed(self._batch_sizes)
                for frames in reversed(self._lengths)
            }

    @property
    def bytes_per_frame(self) -> float:
        """The weights read for a frame of a full chunk."""
        return self._passes[1, self.chunk_frames].bytes_read / self.chunk_frames

    def reset(self, slot: int) -> None:
        self._decoded[slot] = 0
        with self.lane.active():
            self._decoder.reset(slot)

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        """Start on each slot's next codes, `[frames, codebooks]`."""
        lengths = {slot: len(codes) for slot, codes in chunks.items()}
        chunk_pass = self._passes[
            bucket_for(len(chunks), self._batch_sizes), bucket_for(max(lengths.values()), self._lengths)
        ]
        padded = np.zeros(chunk_pass.codes.shape, dtype=np.int64)
        for row, codes in enumerate(chunks.values()):
            padded[row, : len(codes)] = codes
        with self.lane.active():
            upload(chunk_pass.codes, padded)
            chunk_pass.span.assign({slot: (self._decoded[slot], frames) for slot, frames in lengths.items()})
            chunk_pass.run()
            chunk_pass.audio.request()
        for slot, frames in lengths.items():
            self._decoded[slot] += frames
        self._launched = chunk_pass, lengths

    def collect(self) -> dict[int, np.ndarray]:
        """Wait for the last launch, and return each slot's samples, not yet clipped."""
        if self._launched is None:
            return {}
        (chunk_pass, lengths), self._launched = self._launched, None
        audio = chunk_pass.audio.wait()
        return {
            slot: audio[row, : frames * self._decoder.samples_per_frame, 0].copy()
            for row, (slot, frames) in enumerate(lengths.items())
        }

    def release(self) -> None:
        for chunk_pass in self._passes.values():
            chunk_pass.run.release()
        self._passes, self._launched = {}, None
