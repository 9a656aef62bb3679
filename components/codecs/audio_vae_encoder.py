"""The AudioVAE's encoder: a whole clip to latents. It runs once for a voice, so it is never captured."""

import numpy as np
import torch
import torch.nn.functional as F

from ..kernels.plain import PlainKernels
from ..loading.weights import WeightReader
from ..runtime.rows import HostBatch
from .audio_vae_config import ENCODER, MEAN, AudioVAEConfig
from .audio_vae_layers import read_tied_snake, read_units
from .convolution import CausalConv, convolve_clip, read_conv

TILE_FRAMES = 32  # at a time; a whole minute would take gigabytes


class AudioVAEEncoder:
    """Gives the means of the latents, `patch_size` of them to a frame."""

    def __init__(self, config: AudioVAEConfig, patch_size: int, reader: WeightReader) -> None:
        self.samples_per_frame = patch_size * config.samples_read
        self._kernels = PlainKernels()
        self._no_rows = HostBatch(1, reader.device)
        self._entry = read_conv(reader, f"{ENCODER}.0")
        self._blocks = []  # each one's units, its downsampling, and the stride of that
        for number, stride in enumerate(config.encoder_strides, 1):
            block = f"{ENCODER}.{number}.block"
            downsample = read_conv(reader, f"{block}.4", read_tied_snake(reader, f"{block}.3"))
            self._blocks.append((read_units(reader, block, first=0), downsample, stride))
        self._mean = read_conv(reader, MEAN)

    def encode(self, audio: np.ndarray) -> np.ndarray:
        """From `[samples]` to float32 `[frames, values]`. Silence completes the last frame."""
        padded = np.pad(audio, (0, -len(audio) % self.samples_per_frame))
        frames = torch.from_numpy(padded).to(self._entry.linear.weight).view(-1, self.samples_per_frame)
        halo = -(-self._receptive_field() // self.samples_per_frame)
        tiles = []
        for start in range(0, len(frames), TILE_FRAMES):
            first = max(start - halo, 0)
            tile = frames[first : start + TILE_FRAMES]
            tiles.append(self._latents(tile.flatten()).view(len(tile), -1)[start - first :])
        return torch.cat(tiles).cpu().numpy()

    def _receptive_field(self) -> int:
        """Return a number of samples beyond which no earlier one affects a latent."""
        samples = self._entry.linear.left_context
        step = 1  # samples
        for units, downsample, stride in self._blocks:
            samples += step * (sum(first.linear.left_context for first, _ in units) + downsample.linear.left_context)
            step *= stride
        return samples + step * self._mean.linear.left_context

    def _latents(self, audio: torch.Tensor) -> torch.Tensor:
        x = self._convolve(self._entry, audio[:, None])
        for units, downsample, stride in self._blocks:
            for first, second in units:
                x += self._convolve(second, self._convolve(first, x))
            x = self._convolve(downsample, x, stride)
        return self._convolve(self._mean, x)

    def _convolve(self, conv: CausalConv, x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        """Run a convolution over `[steps, channels]`, with silence before it."""
        activated = self._kernels.extend(x[None], None, self._no_rows, 1, conv.before)
        padded = F.pad(activated, (0, 0, conv.linear.left_context + 1 - stride, 0))
        if not conv.depthwise:
            return convolve_clip(padded[0], conv.linear, stride)
        mixed = torch.empty_like(activated)
        self._kernels.convolve_depthwise(padded, conv.linear, None, mixed)
        return mixed[0]
