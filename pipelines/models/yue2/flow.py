"""YuE2's flow: from noise to the latents of a whole chunk at once, given the token path's keys and values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ....components.kernels.base import Kernels
from ....components.kernels.operands import Linear
from ....components.layers.decoder import Decoder
from ....components.loading.weights import WeightReader
from .config import POSITIONS, TIME_FEATURES, TIME_LAYERS, YuE2Config

MARGINS = 2  # a row of zeros before the frames, and one after
LONGEST_PERIOD = 10_000


@dataclass(frozen=True)
class Flow:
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
