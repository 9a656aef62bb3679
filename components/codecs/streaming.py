"""A codec that decodes chunk by chunk, captured, on a lane of its own."""

from collections.abc import Mapping

import numpy as np
import torch

from stepgraph.components.codecs.base import SKIM_FRAMES, CodecDecoder
from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.graph.runner import Runner
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.runtime.lane import Lane, Readback, upload
from stepgraph.components.runtime.rows import HostSpan, bucket_for, buckets


class _ChunkPass:
    """The buffers and the graph for one batch size and chunk length."""

    def __init__(
        self,
        decoder: CodecDecoder,
        kernels: Kernels,
        policy: GraphPolicy,
        lane: Lane,
        rows: int,
        frames: int,
        skims: bool = False,
    ) -> None:
        self.span = HostSpan(rows, lane.device)
        self.codes = torch.zeros(rows, frames, decoder.codebooks, dtype=torch.int64, device=lane.device)
        samples = 0 if skims else frames * decoder.samples_per_frame
        audio = torch.zeros(rows, samples, decoder.channels, dtype=torch.float32, device=lane.device)
        self.audio = Readback(audio)
        step = decoder.step(kernels, self.codes, self.span, None if skims else audio)
        self.bytes_read = step.bytes_read
        self.run = Runner(step, policy, lane)


class StreamingCodec:
    """Chunks of any length up to `chunk_frames` join to the sound of one pass. One launch is in flight at a time.

    With `takes_context`, a stream can begin where other codes left off.
    """

    def __init__(
        self,
        decoder: CodecDecoder,
        kernels: Kernels,
        policy: GraphPolicy,
        lane: Lane,
        slots: int,
        chunk_frames: int,
        takes_context: bool = False,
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
            self._skim = _ChunkPass(decoder, kernels, policy, lane, 1, SKIM_FRAMES, True) if takes_context else None
            decoder.reset(0)  # CUDA loads a kernel at its first launch, which no request should wait for

    @property
    def bytes_per_frame(self) -> float:
        """The weights read for a frame of a full chunk."""
        return self._passes[1, self.chunk_frames].bytes_read / self.chunk_frames

    def reset(self, slot: int, context: np.ndarray | None = None) -> None:
        """Make a slot's state blank, or what decoding the codes of `context` would leave."""
        self._decoded[slot] = 0
        with self.lane.active():
            self._decoder.reset(slot)
            if context is None:
                return
            assert self._skim is not None
            # Upsampling is most of the work, and only the newest frames leave a trace in it.
            parts = np.split(context, [max(len(context) - self._decoder.upsampling_reach, 0)])
            for codes, chunk_pass in zip(parts, (self._skim, self._passes[1, self.chunk_frames]), strict=True):
                frames = chunk_pass.codes.shape[1]
                for start in range(0, len(codes), frames):
                    self._decode(chunk_pass, {slot: codes[start : start + frames]})

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        """Start on each slot's next codes, `[frames, codebooks]`."""
        lengths = {slot: len(codes) for slot, codes in chunks.items()}
        chunk_pass = self._passes[
            bucket_for(len(chunks), self._batch_sizes), bucket_for(max(lengths.values()), self._lengths)
        ]
        with self.lane.active():
            self._decode(chunk_pass, chunks)
            chunk_pass.audio.request()
        self._launched = chunk_pass, lengths

    def _decode(self, chunk_pass: _ChunkPass, chunks: Mapping[int, np.ndarray]) -> None:
        padded, ranges = np.zeros(chunk_pass.codes.shape, dtype=np.int64), {}
        for row, (slot, codes) in enumerate(chunks.items()):
            padded[row, : len(codes)] = codes
            ranges[slot] = self._decoded[slot], len(codes)
            self._decoded[slot] += len(codes)
        upload(chunk_pass.codes, padded)
        chunk_pass.span.assign(ranges)
        chunk_pass.run()

    def collect(self) -> dict[int, np.ndarray]:
        """Wait for the last launch, and return each slot's samples, not yet clipped."""
        if self._launched is None:
            return {}
        (chunk_pass, lengths), self._launched = self._launched, None
        audio = chunk_pass.audio.wait()
        audio = audio[:, :, 0] if self._decoder.channels == 1 else audio
        return {
            slot: audio[row, : frames * self._decoder.samples_per_frame].copy()
            for row, (slot, frames) in enumerate(lengths.items())
        }

    def release(self) -> None:
        for chunk_pass in filter(None, (*self._passes.values(), self._skim)):
            chunk_pass.run.release()
        self._passes, self._skim, self._launched = {}, None, None
