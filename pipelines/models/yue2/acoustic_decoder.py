"""From all of a song's codes to its sound: the flow, then the VAE."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ....components.codecs.oobleck import Oobleck
from ....components.errors import GenerationError
from ....components.kernels.base import Kernels
from ....components.kernels.operands import bytes_of
from ....components.runtime.memory import free_unused_memory
from ....components.runtime.streams import CudaStream
from ...engine.phases import Phase
from ...engine.sequence import Rendering
from ...parts import NoRenderer
from .config import FIRST_CODE, MUSIC_END
from .flow import MARGINS, Flow
from .network import SongFrames

WARM_UP_FRAMES = 300  # enough for the kernels of a long pass


def chunk_frames(context: int, prompt: int) -> int:
    """A chunk's frames take a position as codes and one as latents, beside the prompt, the end and the margins."""
    return (context - prompt - 1 - MARGINS) // 2


@dataclass(frozen=True)
class DrawnSong:
    """A song whose codes have just been drawn, so that the cache still holds all but the last."""

    prompt: np.ndarray
    codes: np.ndarray  # [frames, 1]
    noise: np.ndarray
    steps: int
    context: int
    flow: Phase
    vae: Phase


class AcousticDecoder(NoRenderer):
    """Unless its weights are `resident`, each phase loads its own, and lets go of them when it ends."""

    def __init__(
        self,
        load_flow: Callable[[], Flow],
        load_vae: Callable[[], Oobleck],
        resident: bool,
        tile_frames: int,
        kernels: Kernels,
        cuda_stream: CudaStream,
    ) -> None:
        super().__init__(cuda_stream)
        self._load_flow, self._load_vae, self._tile_frames, self._kernels = load_flow, load_vae, tile_frames, kernels
        self._flow = load_flow() if resident else None
        self._vae = load_vae() if resident else None
        self.resident_bytes = bytes_of([self._flow, self._vae])
        if cuda_stream.handle is not None and self._flow is not None and self._vae is not None:
            self._warm_up(self._flow, self._vae)

    def release(self) -> None:
        self._flow = self._vae = None

    def render(self, frames: SongFrames, song: DrawnSong) -> Rendering:
        latents = torch.from_numpy(song.noise).to(self.stream.device)
        try:
            yield from self._run_flow(frames, song, latents)
            yield from self._run_vae(frames, song, latents)
        finally:
            if frames.moves:
                free_unused_memory()

    def _run_flow(self, frames: SongFrames, song: DrawnSong, latents: torch.Tensor) -> Iterator[None]:
        phase, prompt, length = song.flow, song.prompt, chunk_frames(song.context, len(song.prompt))
        starts = range(0, len(latents), length)
        phase.total, phase._operations = len(starts) * song.steps, 0
        phase._begin()
        for start in starts:
            codes = song.codes[start : start + length, 0]
            ids = np.concatenate([prompt, codes + FIRST_CODE, [MUSIC_END]])
            frames.prefill(ids, len(prompt) if start else len(ids) - 2)
            if frames.moves:
                frames.take_off(keep_cache=True)
            flow, known = self._flow or self._load_flow(), frames.cache.storage[:, :, 0, :, : len(ids)]
            phase._operations += flow.operations(len(codes), len(ids), song.steps)
            for _ in flow.solve(self._kernels, latents[start : start + length], known, song.steps):
                self.stream.synchronize()
                phase._advance()
                yield
            del flow, known
        if not latents.isfinite().all():
            raise GenerationError(
                "The flow produced NaN or infinity. Check that the checkpoint is intact; if it is, try dtype=float32."
            )
        phase._end()

    def _run_vae(self, frames: SongFrames, song: DrawnSong, latents: torch.Tensor) -> Rendering:
        phase = song.vae
        phase.total = len(latents)
        phase._begin()
        if frames.moves:
            frames.take_off(keep_cache=False)
        for sound in (self._vae or self._load_vae()).tiles(self._kernels, latents, self._tile_frames):
            codes, audio = song.codes[phase.done :][: self._tile_frames], sound.cpu().numpy()
            phase._advance(len(codes))
            if phase.done == phase.total:
                phase._end()
            yield codes, audio

    def _warm_up(self, flow: Flow, vae: Oobleck) -> None:
        """So that the first song waits for no compiler and no library."""
        latents = torch.zeros(WARM_UP_FRAMES, flow.way_in.inputs, device=self.stream.device)
        known = flow.decoder.new_cache(1, WARM_UP_FRAMES).storage[:, :, 0]
        next(flow.solve(self._kernels, latents, known, 1))
        next(vae.tiles(self._kernels, latents, 1))
