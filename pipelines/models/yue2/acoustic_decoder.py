"""From all of a song's codes to its sound: the flow, then the VAE."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from ....components.codecs.oobleck import Oobleck
from ....components.codecs.output import Output
from ....components.errors import GenerationError
from ....components.kernels.base import Kernels, Linear, bytes_of
from ....components.layers.decoder import Decoder
from ....components.loading.weights import WeightReader
from ....components.runtime.memory import free_unused_memory
from ....components.runtime.streams import CudaStream
from ...contract.results import Phase
from ...contract.sequence import LoadedModel, Rendering
from ...contract.setup import Setup
from .config import FIRST_CODE, MUSIC_END, POSITIONS, TIME_FEATURES, TIME_LAYERS, YuE2Config

MARGINS = 2  # a row of zeros before the frames, and one after
LONGEST_PERIOD = 10_000
FLOW_WARM_UP_FRAMES = 300  # enough for the kernels of a long pass


@dataclass(frozen=True)
class Flow:
    """From noise to the latents of a whole chunk at once, given the token path's keys and values."""

    way_in: Linear
    time_layers: Sequence[Linear]
    time_shift: float
    positions: torch.Tensor  # [rows, width]; later rows all take the last
    decoder: Decoder
    way_out: Linear

    @classmethod
    def read(cls, config: YuE2Config, reader: WeightReader) -> "Flow":
        return cls(
            way_in=reader.linear("vae2llm"),
            time_layers=[reader.linear(name) for name in TIME_LAYERS],
            time_shift=config.time_shift,
            positions=reader.read(POSITIONS),
            decoder=config.flow.load(reader),
            way_out=reader.linear("llm2vae"),
        )

    def solve(self, kernels: Kernels, x: torch.Tensor, known: torch.Tensor, steps: int) -> Iterator[None]:
        """Midpoint steps from time 1 to 0, on float32 `x`, `[frames, latent]`, in place. It yields after each."""
        rows = torch.arange(len(x) + MARGINS, device=x.device).clamp(max=len(self.positions) - 1)
        positions = self.positions[rows]
        for step in range(steps):
            times = self._embed_times(kernels, 1 - (step + torch.arange(2, device=x.device) / 2) / steps)
            middle = x - self._velocity(kernels, x, positions + times[0], known) / (2 * steps)
            x -= self._velocity(kernels, middle, positions + times[1], known) / steps
            yield

    def operations(self, frames: int, known: int, steps: int) -> int:
        """The multiplications and additions of the layers' products and attention."""
        layer, rows = self.decoder.layers[0], frames + MARGINS
        weights = sum(linear.weight.numel() for linear in (layer.qkv, layer.attention_out, layer.up, layer.down))
        attention = 2 * (known + rows) * layer.attention.heads * layer.attention.head_dim
        return 2 * steps * len(self.decoder.layers) * 2 * rows * (weights + attention)

    def _embed_times(self, kernels: Kernels, times: torch.Tensor) -> torch.Tensor:
        shifted, half = self.time_shift * times / (1 + (self.time_shift - 1) * times), TIME_FEATURES // 2
        angles = shifted[:, None] * LONGEST_PERIOD ** (-torch.arange(half, device=times.device) / half)
        features = torch.cat([angles.cos(), angles.sin()], 1).to(self.positions.dtype)[None]
        first, second = self.time_layers
        return kernels.project(kernels.project(features, first, activation="silu"), second)[0]

    def _velocity(self, kernels: Kernels, x: torch.Tensor, hidden: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        """`hidden` holds each row's position and the time, and is used up."""
        rows, hidden = F.pad(x, (0, 0, 1, 1))[None], hidden[None]
        kernels.project(rows.to(hidden.dtype), self.way_in, out=hidden, accumulate=True)
        self.decoder.run_bidirectional(kernels, hidden, known)
        return kernels.project(hidden, self.way_out, norm=self.decoder.norm, out=torch.empty_like(rows))[0, 1:-1]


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


class AcousticDecoder(Output):
    """It streams nothing. With `low_memory`, each phase loads its weights and lets go of them."""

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

    def release(self) -> None:
        self._flow = self._vae = None

    def render(self, model: LoadedModel, song: DrawnSong) -> Rendering:
        latents = torch.from_numpy(song.noise).to(self.stream.device)
        try:
            yield from self._run_flow(model, song, latents)
            yield from self._run_vae(model, song, latents)
        finally:
            if self.low_memory:
                free_unused_memory()

    def _run_flow(self, model: LoadedModel, song: DrawnSong, latents: torch.Tensor) -> Iterator[None]:
        phase, prompt, length = song.flow, song.prompt, chunk_frames(song.context, len(song.prompt))
        starts = range(0, len(latents), length)
        phase.total = len(starts) * song.steps
        phase.operations = 0
        phase.begin()
        yield  # so that the caller hears of this phase before its first step, which may take seconds
        for start in starts:
            codes = song.codes[start : start + length, 0]
            ids = np.concatenate([prompt, codes + FIRST_CODE, [MUSIC_END]])
            model.prefill(ids[:, None], len(prompt) if start else len(ids) - 2)
            if self.low_memory:
                model.unload(keep_cache=True)
            flow, known = self._flow or self._load_flow(), model.cache.read(0, len(ids))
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

    def _run_vae(self, model: LoadedModel, song: DrawnSong, latents: torch.Tensor) -> Rendering:
        phase = song.vae
        phase.total = len(latents)
        phase.begin()
        if self.low_memory:
            model.unload(keep_cache=False)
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
