"""A codec that decodes chunk by chunk, captured, on a stream of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ..graph.runner import Runner
from ..graph.step import GraphPolicy
from ..kernels.base import Kernels
from ..runtime.rows import HostBatch, bucket_for, buckets
from ..runtime.streams import CudaStream, Readback, upload
from .base import WARM_UP_FRAMES, CodecDecoder


class Output:
    """What turns codes into output, a chunk at a time: a codec's decoder, or a detokenizer. By default, nothing."""

    stream: CudaStream
    chunk_frames: int = 1
    bytes_per_frame: float = 0.0  # of weights

    def reset(self, slot: int, context: np.ndarray | None = None) -> None:
        """Begin anew, or as if just after the codes of `context`."""

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        """Start on each slot's next codes, `[frames, codebooks]`."""

    def collect(self) -> Mapping[int, np.ndarray | str]:
        """Wait for the last launch, and return each slot's samples or text."""
        return {}

    def release(self) -> None:
        """Free any graphs and weights."""


@dataclass(frozen=True)
class _ChunkPass:
    """The buffers and the graph for one batch size and chunk length."""

    batch: HostBatch
    codes: torch.Tensor
    audio: Readback
    run: Runner


class StreamingCodec(Output):
    """Chunks of any length up to `chunk_frames` join to the sound of one pass. One launch is in flight at a time.

    With `takes_context`, a stream can begin where other codes left off.
    """

    def __init__(
        self,
        decoder: CodecDecoder,
        kernels: Kernels,
        policy: GraphPolicy,
        stream: CudaStream,
        slots: int,
        chunk_frames: int,
        takes_context: bool = False,
    ) -> None:
        self.chunk_frames = chunk_frames
        self.stream = stream
        self.decoder = decoder
        self._decoded = [0] * slots  # frames
        self._batch_sizes = buckets(1, slots)
        self._lengths = sorted({1, chunk_frames})  # a lone frame is the way to first audio; others are padded
        self._launched: tuple[_ChunkPass, dict[int, int]] | None = None

        def capture(rows: int, frames: int, sounds: bool = True) -> _ChunkPass:
            batch, samples = HostBatch(rows, stream.device), frames * decoder.samples_per_frame * sounds
            codes = batch.slots.new_zeros(rows, frames, decoder.codebooks)
            audio = codes.new_zeros(rows, samples, decoder.channels, dtype=torch.float32)
            step = decoder.step(kernels, codes, batch, audio if sounds else None)
            return _ChunkPass(batch, codes, Readback(audio), Runner(step, policy, stream))

        with stream.active():
            self._passes = {
                (rows, frames): capture(rows, frames)
                for rows in reversed(self._batch_sizes)
                for frames in reversed(self._lengths)
            }
            self._warm_up = capture(1, WARM_UP_FRAMES, sounds=False) if takes_context else None
            decoder.reset(0)  # CUDA loads a kernel at its first launch, which no request should wait for
        self.bytes_per_frame = self._passes[1, chunk_frames].run.step.bytes_read / chunk_frames  # of a full chunk

    def reset(self, slot: int, context: np.ndarray | None = None) -> None:
        self._decoded[slot] = 0
        with self.stream.active():
            self.decoder.reset(slot)
            if context is None:
                return
            assert self._warm_up is not None
            # Upsampling is most of the work, and only the newest frames leave a trace in it.
            parts = np.split(context, [max(len(context) - self.decoder.upsampling_context, 0)])
            for codes, chunk_pass in zip(parts, (self._warm_up, self._passes[1, self.chunk_frames]), strict=True):
                frames = chunk_pass.codes.shape[1]
                for start in range(0, len(codes), frames):
                    self._decode(chunk_pass, {slot: codes[start : start + frames]})

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        lengths = {slot: len(codes) for slot, codes in chunks.items()}
        rows, frames = bucket_for(len(chunks), self._batch_sizes), bucket_for(max(lengths.values()), self._lengths)
        chunk_pass = self._passes[rows, frames]
        with self.stream.active():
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
        chunk_pass.batch.assign(ranges)
        chunk_pass.run()

    def collect(self) -> dict[int, np.ndarray]:
        if self._launched is None:
            return {}
        (chunk_pass, lengths), self._launched = self._launched, None
        audio = chunk_pass.audio.wait()
        audio = audio[:, :, 0] if self.decoder.channels == 1 else audio
        samples = self.decoder.samples_per_frame
        return {slot: audio[row, : frames * samples].copy() for row, (slot, frames) in enumerate(lengths.items())}

    def release(self) -> None:
        for chunk_pass in filter(None, (*self._passes.values(), self._warm_up)):
            chunk_pass.run.release()
        self._passes, self._warm_up, self._launched = {}, None, None
