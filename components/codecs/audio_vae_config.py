"""The sizes of VoxCPM2's AudioVAE, and the names and shapes of its tensors."""

import math
from bisect import bisect_left
from typing import Any

from ..loading.checkpoint import RawConfig
from ..loading.weights import Shapes, weight_normed_shapes

ENCODER, DECODER, CONDITIONS = "encoder.block", "decoder.model", "decoder.sr_cond_model"
MEAN = "encoder.fc_mu"
UNUSED_TENSORS = r"encoder\.fc_logvar\.|decoder\.sr_bin_boundaries$"  # one is for training, and one is in the config
FIRST_BLOCK = 2  # of the decoder's layers, after its two opening convolutions
TAPS, MEAN_TAPS = 7, 3
DILATIONS = (1, 3, 9)  # of a block's three residual units
SUPPORTED: dict[str, Any] = {
    "depthwise": True,
    "use_noise_block": False,
    "cond_type": "scale_bias",
    "cond_out_layer": False,
}
DEFAULTS: dict[str, Any] = {  # the makers', which are the published sizes
    "encoder_dim": 128,
    "encoder_rates": [2, 5, 8, 8],
    "latent_dim": 64,
    "decoder_dim": 2048,
    "decoder_rates": [8, 6, 5, 2, 2, 2],
    "sample_rate": 16_000,
    "out_sample_rate": 48_000,
    "sr_bin_boundaries": [20_000, 30_000, 40_000],
}


class AudioVAEConfig:
    """Reads the `audio_vae_config` of a model's config."""

    def __init__(self, raw: RawConfig) -> None:
        raw = raw.with_defaults(**SUPPORTED, **DEFAULTS)
        for key, value in SUPPORTED.items():
            raw.expect(key, value)
        self.latent_width = raw.size("latent_dim")
        self.encoder_rate = raw.size("sample_rate")
        self.sample_rate = raw.size("out_sample_rate")
        self.encoder_strides = raw.sizes("encoder_rates", 2)
        self.decoder_strides = raw.sizes("decoder_rates", 2)
        self.samples_read = math.prod(self.encoder_strides)  # for one latent
        self.samples_made = math.prod(self.decoder_strides)
        if self.samples_read * self.sample_rate != self.samples_made * self.encoder_rate:
            raise raw.fault("decoder_rates", "strides that make a latent last as long as encoder_rates do")
        self._encoder_width = raw.size("encoder_dim")
        self._decoder_width = raw.size("decoder_dim", 2 ** len(self.decoder_strides))
        boundaries = raw.sizes("sr_bin_boundaries")
        self._bands = len(boundaries) + 1
        self.band = bisect_left(boundaries, self.sample_rate)  # the decoder is told which bandwidth to make

    def shapes(self) -> Shapes:
        """Return the shapes of all the tensors that are read."""
        return self._encoder_shapes() | self._decoder_shapes()

    def _encoder_shapes(self) -> Shapes:
        width = self._encoder_width
        shapes = _conv_shapes(f"{ENCODER}.0", width, 1, TAPS)
        for number, stride in enumerate(self.encoder_strides, 1):
            block = f"{ENCODER}.{number}.block"
            for unit in range(len(DILATIONS)):
                shapes |= _unit_shapes(f"{block}.{unit}.block", width)
            shapes[f"{block}.3.alpha"] = (1, width, 1)
            shapes |= _conv_shapes(f"{block}.4", 2 * width, width, 2 * stride)
            width *= 2
        return shapes | _conv_shapes(MEAN, self.latent_width, width, MEAN_TAPS)

    def _decoder_shapes(self) -> Shapes:
        width = self._decoder_width
        shapes = _conv_shapes(f"{DECODER}.0", self.latent_width, 1, TAPS)
        shapes |= _conv_shapes(f"{DECODER}.1", width, self.latent_width, 1)
        for number, stride in enumerate(self.decoder_strides, FIRST_BLOCK):
            block = f"{DECODER}.{number}.block"
            shapes[f"{CONDITIONS}.{number}.scale_embed.weight"] = (self._bands, width)
            shapes[f"{CONDITIONS}.{number}.bias_embed.weight"] = (self._bands, width)
            shapes[f"{block}.0.alpha"] = (1, width, 1)
            shapes |= weight_normed_shapes(f"{block}.1", (width, width // 2, 2 * stride), width // 2)
            width //= 2
            for unit in range(2, 2 + len(DILATIONS)):
                shapes |= _unit_shapes(f"{block}.{unit}.block", width)
        last = FIRST_BLOCK + len(self.decoder_strides)
        shapes[f"{DECODER}.{last}.alpha"] = (1, width, 1)
        return shapes | _conv_shapes(f"{DECODER}.{last + 1}", 1, width, TAPS)


def _unit_shapes(name: str, width: int) -> Shapes:
    snakes: Shapes = {f"{name}.0.alpha": (1, width, 1), f"{name}.2.alpha": (1, width, 1)}
    return snakes | _conv_shapes(f"{name}.1", width, 1, TAPS) | _conv_shapes(f"{name}.3", width, width, 1)


def _conv_shapes(name: str, outputs: int, inputs: int, taps: int) -> Shapes:
    return weight_normed_shapes(name, (outputs, inputs, taps), outputs)
