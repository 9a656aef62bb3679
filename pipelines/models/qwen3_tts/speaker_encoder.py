"""Qwen3-TTS's speaker encoder, an ECAPA-TDNN without batch norms. Activations are `[steps, channels]`."""

import torch
import torch.nn.functional as F

from ....components.codecs.convolution import convolve_clip, read_taps
from ....components.loading.checkpoint import RawConfig
from ....components.loading.weights import Shapes, WeightReader, biased_shapes
from ....components.runtime.installation import import_torchaudio

PREFIX = "speaker_encoder"
FFT_SIZE, HOP, HIGHEST_HZ = 1024, 256, 12000  # constants of the model, in no config
DEFAULTS = {  # the official configs leave these out
    "enc_dim": 1024,
    "sample_rate": 24000,
    "mel_dim": 128,
    "enc_channels": [512, 512, 512, 512, 1536],
    "enc_kernel_sizes": [5, 3, 3, 3, 1],
    "enc_dilations": [1, 2, 3, 4, 1],
    "enc_attention_channels": 128,
    "enc_res2net_scale": 8,
    "enc_se_channels": 128,
}


class SpeakerEncoderConfig:
    """`width` is the talker's, which an embedding must have."""

    def __init__(self, raw: RawConfig, width: int) -> None:
        raw = raw.with_defaults(**DEFAULTS)
        raw.expect("enc_dim", width)
        self.sample_rate, self.bands = raw.size("sample_rate"), raw.size("mel_dim")
        self.parts = raw.size("enc_res2net_scale")
        channels, taps, dilations = (raw.sizes(f"enc_{key}") for key in ("channels", "kernel_sizes", "dilations"))
        if not 3 <= len(channels) == len(taps) == len(dilations):
            raise raw.fault("enc_channels", "as long as enc_kernel_sizes and enc_dilations, with three or more")
        self.blocks = [f"blocks.{n}" for n in range(1, len(channels) - 1)]
        joined, squeezed, attention = channels[-1], raw.size("enc_se_channels"), raw.size("enc_attention_channels")
        self.convs = {  # outputs, inputs, taps, dilation
            "blocks.0.conv": (channels[0], self.bands, taps[0], dilations[0]),
            "mfa.conv": (joined, sum(channels[1:-1]), taps[-1], dilations[-1]),
            "asp.tdnn.conv": (attention, 3 * joined, 1, 1),
            "asp.conv": (joined, attention, 1, 1),
            "fc": (width, 2 * joined, 1, 1),
        }
        for n, block in enumerate(self.blocks, 1):
            wide, part = channels[n], channels[n] // self.parts
            self.convs |= {
                f"{block}.tdnn1.conv": (wide, channels[n - 1], 1, 1),
                f"{block}.tdnn2.conv": (wide, wide, 1, 1),
                f"{block}.se_block.conv1": (squeezed, wide, 1, 1),
                f"{block}.se_block.conv2": (wide, squeezed, 1, 1),
            }
            for index in range(self.parts - 1):
                self.convs[f"{block}.res2net_block.blocks.{index}.conv"] = (part, part, taps[n], dilations[n])

    def shapes(self) -> Shapes:
        layers = (biased_shapes(f"{PREFIX}.{name}", *sizes[:3]) for name, sizes in self.convs.items())
        return {name: shape for layer in layers for name, shape in layer.items()}


class SpeakerEncoder:
    """It runs once for a voice, so it is plain PyTorch in float32 and never captured."""

    def __init__(self, config: SpeakerEncoderConfig, reader: WeightReader) -> None:
        self._config = config
        self._convs = {name: read_taps(reader, f"{PREFIX}.{name}", sizes[3]) for name, sizes in config.convs.items()}
        filters = import_torchaudio().functional.melscale_fbanks(
            FFT_SIZE // 2 + 1, 0, HIGHEST_HZ, config.bands, config.sample_rate, "slaney", "slaney"
        )
        self._mel_filters = filters.to(reader.device)
        windowed_impulses = torch.hann_window(FFT_SIZE, dtype=torch.float64, device="cpu").diag()
        basis = torch.view_as_real(torch.fft.rfft(windowed_impulses))  # [samples, frequencies, 2]
        self._fourier_basis = basis.flatten(1).float().to(reader.device)

    def embed(self, audio: torch.Tensor) -> torch.Tensor:
        """From `[samples]` on the host to `[width]`."""
        outputs = [self._conv("blocks.0.conv", self._log_mel(audio)).relu()]
        for block in self._config.blocks:
            outputs.append(outputs[-1] + self._block(block, outputs[-1]))
        x = self._conv("mfa.conv", torch.cat(outputs[1:], 1)).relu()
        context = torch.cat([x, _moments(x, 1 / len(x)).expand(len(x), -1)], 1)
        weights = self._conv("asp.conv", self._conv("asp.tdnn.conv", context).relu().tanh()).softmax(0)
        return self._conv("fc", _moments(x, weights))[0]

    def _log_mel(self, audio: torch.Tensor) -> torch.Tensor:
        """The Fourier transform is a product, since cuFFT would make a plan for each new length."""
        margin = (FFT_SIZE - HOP) // 2
        padded = F.pad(audio.to(self._mel_filters.device)[None], (margin, margin), "reflect")[0]
        parts = (padded.unfold(0, FFT_SIZE, HOP) @ self._fourier_basis).unflatten(1, (-1, 2))
        magnitude = (parts.square().sum(2) + 1e-9).sqrt()
        return (magnitude @ self._mel_filters).clamp(min=1e-5).log()

    def _block(self, block: str, x: torch.Tensor) -> torch.Tensor:
        parts = list(self._conv(f"{block}.tdnn1.conv", x).relu().chunk(self._config.parts, 1))
        for index in range(1, len(parts)):
            part = parts[index] if index == 1 else parts[index] + parts[index - 1]
            parts[index] = self._conv(f"{block}.res2net_block.blocks.{index - 1}.conv", part).relu()
        x = self._conv(f"{block}.tdnn2.conv", torch.cat(parts, 1)).relu()
        squeezed = self._conv(f"{block}.se_block.conv1", x.mean(0, keepdim=True)).relu()
        return x * self._conv(f"{block}.se_block.conv2", squeezed).sigmoid()

    def _conv(self, name: str, x: torch.Tensor) -> torch.Tensor:
        linear = self._convs[name]
        if context := linear.left_context:
            x = F.pad(x[None], (0, 0, context // 2, context - context // 2), "reflect")[0]
        return convolve_clip(x, linear)


def _moments(x: torch.Tensor, weights: torch.Tensor | float) -> torch.Tensor:
    """The weighted mean over time beside the weighted deviation, `[1, 2 * channels]`."""
    mean = (weights * x).sum(0, keepdim=True)
    variance = (weights * (x - mean).square()).sum(0, keepdim=True)
    return torch.cat([mean, variance.clamp(min=1e-12).sqrt()], 1)
