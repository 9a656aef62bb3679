"""From all of a song's codes to its sound: the flow, then the VAE."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from ....components.codecs.oobleck import Oobleck
from ....components.errors import GenerationError
from ....components.kernels.base import Kernels
from ....components.kernels.operands import bytes_of
from ....components.runtime.memory import free_unused_memory
from ....components.runtime.streams import CudaStream
from ...engine.prefill import Extent
from ...engine.runner import ModelRunner
from ...engine.sequence import Rendering
from ...engine.setup import Setup
from ...request import Phase
from .config import FIRST_CODE, MUSIC_END
from .flow import MARGINS, Flow

FLOW_WARM_UP_FRAMES = 300  # enough for the kernels of a long pass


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


class AcousticDecoder:
    """An `Output` that streams nothing. With `low_memory`, each phase loads its weights and lets go of them."""

    chunk_frames, bytes_per_frame = 1, 0.0

    def __init__(self, load_flow: Callable[[], Flow], setup: Setup, kernels: Kernels, stream: CudaStream) -> None:
        self.stream = stream
        self.low_memory = setup.low_memory
        self._load_flow = load_flow
        self._load_vae = partial(setup.codec.read_decoder, setup.codec.reader(setup.device, setup.dtype), 1)
        self._kernels = kernels
        self._flow = None if self.low_memory else self._load_flow()
        self._vae: Oobleck | None = None if self.low_memory else self._load_vae()
        self.resident_bytes = bytes_of([self._flow, self._vae])
        if stream.handle is not None and self._flow is not None and self._vae is not None:
            self._warm_up(self._flow, self._vae)

    def reset(self, slot: int, context: np.ndarray | None = None) -> None: ...

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        raise TypeError("A song is rendered whole.")

    def collect(self) -> Mapping[int, np.ndarray]:
        return {}

    def release(self) -> None:
        self._flow = self._vae = None

    def render(self, runner: ModelRunner, song: DrawnSong) -> Rendering:
        latents = torch.from_numpy(song.noise).to(self.stream.device)
        try:
            yield from self._run_flow(runner, song, latents)
            yield from self._run_vae(runner, song, latents)
        finally:
            if self.low_memory:
                free_unused_memory()

    def _run_flow(self, runner: ModelRunner, song: DrawnSong, latents: torch.Tensor) -> Iterator[None]:
        phase, prompt, length = song.flow, song.prompt, chunk_frames(song.context, len(song.prompt))
        starts = range(0, len(latents), length)
        phase.total = len(starts) * song.steps
        phase.operations = 0
        phase.begin()
        for start in starts:
            codes = song.codes[start : start + length, 0]
            ids = np.concatenate([prompt, codes + FIRST_CODE, [MUSIC_END]])
            runner.prefill([Extent(0, ids[:, None], len(prompt) if start else len(ids) - 2)])
            if self.low_memory:
                runner.unload(keep_cache=True)
            flow, known = self._flow or self._load_flow(), runner.cache.storage[:, :, 0, :, : len(ids)]
            phase.operations += flow.operations(len(codes), len(ids), song.steps)
            for _ in flow.solve(self._kernels, latents[start : start + length], known, song.steps):
                self.stream.synchronize()
                phase.advance()
                yield
            del flow, known
        if not latents.isfinite().all():
            raise GenerationError(
                "The flow produced NaN or infinity. Check that the checkpoint is intact; if it is, try dtype=float32."
            )
        phase.end()

    def _run_vae(self, runner: ModelRunner, song: DrawnSong, latents: torch.Tensor) -> Rendering:
        phase = song.vae
        phase.total = len(latents)
        phase.begin()
        if self.low_memory:
            runner.unload(keep_cache=False)
        vae = self._vae or self._load_vae()
        for sound in vae.tiles(self._kernels, latents):
            codes, audio = song.codes[phase.done :][: vae.tile_frames], sound.cpu().numpy()
            phase.advance(len(codes))
            if phase.done == phase.total:
                phase.end()
            yield codes, audio

    def _warm_up(self, flow: Flow, vae: Oobleck) -> None:
        """So that the first song waits for no compiler and no library."""
        latents = torch.zeros(FLOW_WARM_UP_FRAMES, flow.way_in.inputs, device=self.stream.device)
        known = flow.decoder.new_cache(1, FLOW_WARM_UP_FRAMES).storage[:, :, 0]
        next(flow.solve(self._kernels, latents, known, 1))
        next(replace(vae, tile_frames=1).tiles(self._kernels, latents))
