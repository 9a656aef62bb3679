"""A codec that decodes chunk by chunk, captured, on a stream of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ..graph.runner import Runner
from ..graph.step import GraphPolicy, Segment, Stage, Step
from ..kernels.base import Kernels
from ..runtime.device import dtype_name
from ..runtime.rows import HostBatch, bucket_for, buckets, doubling
from ..runtime.streams import CudaStream, to_device, upload
from .base import WARM_UP_FRAMES, CodecDecoder
from .output import LONG_CHUNK, Chunks, Launch, Output
from .sound_buffer import MOST_LAUNCHES, SoundBuffer

KEPT_CONTEXTS = 8  # each has a slot of the decoder's, after those of the sequences
FEWEST_LONG_ROWS = 16  # a server with smaller passes has too few listeners to gain from long chunks


@dataclass(frozen=True)
class _ChunkPass:
    """The buffers and the graph for one batch size and chunk length."""

    batch: HostBatch
    codes: torch.Tensor
    run: Runner


class StreamingCodec(Output):
    """Chunks of any length up to `chunk_frames` join to the sound of one pass, clipped to full scale.

    A pass takes up to `pass_rows` whole chunks, which bounds its scratch memory. At 1, no bit of a stream depends on
    the others. With `takes_context`, a stream can begin where other codes left off, and the decoder has
    `KEPT_CONTEXTS` more slots.
    """

    reads_device = True
    most_launches = MOST_LAUNCHES

    def __init__(
        self,
        decoder: CodecDecoder,
        kernels: Kernels,
        policy: GraphPolicy,
        stream: CudaStream,
        chunk_frames: int,
        pass_rows: int,
        takes_context: bool = False,
    ) -> None:
        self.chunk_frames = chunk_frames
        self.stream = stream
        self.decoder = decoder
        self._kernels = kernels
        self._policy = policy
        slots = len(decoder.state[0]) - KEPT_CONTEXTS * takes_context
        self._context_frames = np.zeros(slots, np.int64)
        self._spare_slots = list(range(slots, len(decoder.state[0])))
        self._kept: dict[bytes, int] = {}  # the slot that holds the state after each context, last used last
        # By chunk length. A lone frame is the way to first audio, and others are padded.
        self._sizes = {
            1: doubling(1, min(slots, pass_rows * chunk_frames if pass_rows > 1 else 1)),
            chunk_frames: buckets(min(slots, pass_rows)),
        }
        long_rows = min(slots, pass_rows) // LONG_CHUNK  # so that the pass needs no more memory
        if chunk_frames > 1 and FEWEST_LONG_ROWS <= long_rows < slots // LONG_CHUNK:
            self.long_rows = long_rows
            self._sizes[LONG_CHUNK * chunk_frames] = [long_rows]
        self._passes: dict[tuple[int, int], _ChunkPass] = {}
        self._context_passes: list[_ChunkPass] = []

    def capture(self, ring: torch.Tensor) -> None:
        decoder, most_frames = self.decoder, self.most_rows(self.chunk_frames) * self.chunk_frames
        self._code_dtype = ring.dtype
        with self.stream.active():
            sizes = self.most_rows(1), most_frames, decoder.samples_per_frame, decoder.channels
            self._sound = SoundBuffer(*sizes, ring.device)
            shapes = [(rows, frames) for frames, sizes in self._sizes.items() for rows in sizes]
            for rows, frames in sorted(shapes, key=np.prod, reverse=True):  # so the others fit in its scratch memory
                self._passes[rows, frames] = self._capture(rows, frames, ring)
            if self._spare_slots:
                skim = self._capture(1, WARM_UP_FRAMES, sounds=False)
                self._context_passes = [skim, self._capture(1, self.chunk_frames)]
                self._copy_state([0], self._spare_slots[0])
        self.reset({0: None})  # CUDA loads a kernel at its first launch, which no request should wait for
        self.bytes_per_frame = self._passes[1, self.chunk_frames].run.step.bytes_read / self.chunk_frames

    def _capture(self, rows: int, frames: int, ring: torch.Tensor | None = None, sounds: bool = True) -> _ChunkPass:
        """With no `ring`, the host fills in the codes."""
        decoder, batch = self.decoder, HostBatch(rows, self.stream.device)
        codes = batch.slots.new_zeros(rows, frames, decoder.codebooks, dtype=self._code_dtype)
        audio = self._sound.audio(rows, frames) if sounds else None
        stages = decoder.step(self._kernels, codes, batch, audio).stages
        if ring is not None and audio is not None:
            ages = torch.arange(frames, device=codes.device)

            def gather() -> None:
                frames = ring[batch.slots[:, None], (batch.offsets[:, None] + ages) % ring.shape[1]]
                is_own = ages < batch.count[:, None]  # what lies beyond may be no code
                torch.mul(frames, is_own[:, :, None], out=codes)

            stages = [Stage("gather", [Segment(gather)]), *stages, self._sound.finish(audio)]
        return _ChunkPass(batch, codes, Runner(Step("codec", stages), self._policy, self.stream))

    def most_rows(self, length: int) -> int:
        return self._sizes[length][-1]

    def reset(self, contexts: Mapping[int, np.ndarray | None]) -> None:
        groups: dict[bytes | None, list[int]] = {}
        for slot, context in contexts.items():
            groups.setdefault(None if context is None else context.tobytes(), []).append(slot)
            self._context_frames[slot] = 0 if context is None else len(context)
        with self.stream.active():
            for key, slots in groups.items():
                if key is None:
                    self._clear_state(slots)
                else:
                    self._copy_state(slots, self._slot_after(key, contexts[slots[0]]))

    def _clear_state(self, slots: list[int]) -> None:
        indices = to_device(slots, self.stream.device)
        for state in self.decoder.state:
            state.index_fill_(0, indices, 0)

    def _copy_state(self, slots: list[int], source: int) -> None:
        indices = to_device([source, *slots], self.stream.device)
        for state in self.decoder.state:
            state[indices[1:]] = state[indices[:1]]

    def _slot_after(self, key: bytes, context: np.ndarray | None) -> int:
        """One that holds the state after `context`, which is worked out once for all who share it."""
        assert context is not None
        slot = self._kept.pop(key, None)
        if slot is None:
            if len(self._kept) == len(self._spare_slots):
                del self._kept[next(iter(self._kept))]
            slot = min(set(self._spare_slots) - set(self._kept.values()))
            self._clear_state([slot])
            # Upsampling is most of the work, and only the newest frames leave a trace in it.
            bounds = 0, max(len(context) - self.decoder.upsampling_context, 0), len(context)
            for chunk_pass, first, end in zip(self._context_passes, bounds, bounds[1:], strict=False):
                frames = chunk_pass.codes.shape[1]
                for start in range(first, end, frames):
                    codes = np.ascontiguousarray(context[start:end][:frames], dtype_name(self._code_dtype))
                    upload(chunk_pass.codes[0, : len(codes)], codes)
                    chunk_pass.batch.assign([slot], start, len(codes))
                    chunk_pass.run()
        self._kept[key] = slot
        return slot

    def launch(self, chunks: Chunks) -> Launch:
        chunk_pass = self._passes[bucket_for(len(chunks.slots), self._sizes[chunks.length]), chunks.length]
        with self.stream.active():
            positions = self._context_frames[chunks.slots] + chunks.starts
            chunk_pass.batch.assign(chunks.slots, positions, chunks.counts, offsets=chunks.starts)
            chunk_pass.run()
            return self._sound.read(chunks.counts, chunks.length)

    def release(self) -> None:
        for chunk_pass in (*self._passes.values(), *self._context_passes):
            chunk_pass.run.release()
        self._passes, self._context_passes = {}, []
