"""The sizes and tensors of the decoder of YuE2's VAE, an Oobleck."""

import math

from ..loading.config import RawConfig
from ..loading.weights import Shapes
from .convolution import snake_shapes

LAYERS, UNUSED_TENSORS = "decoder.layers", r"encoder\."
SIDES, TAPS, DILATIONS = 2, 7, (1, 3, 9)
DECODER_DEFAULTS = {"latent_dim": 64, "channels": 64, "c_mults": [1, 2, 4, 8, 16, 32], "strides": [2, 2, 4, 4, 5, 6]}


class OobleckConfig:
    def __init__(self, raw: RawConfig) -> None:
        raw.expect("model_type", "yue2_vae")
        supported = {"out_channels": SIDES, "use_snake": True, "snake_type": "vanilla", "use_filter": False}
        raw = raw.with_defaults(sample_rate=48000, decoder_config={"final_tanh": False})
        decoder = raw.section("decoder_config").with_defaults(**supported, **DECODER_DEFAULTS)
        for key, value in supported.items():
            decoder.expect(key, value)
        self.sample_rate, self.latent_width = raw.size("sample_rate"), decoder.size("latent_dim")
        self.strides = decoder.sizes("strides", 2)[::-1]  # in decoding order, as are the widths
        self._widths = [decoder.size("channels") * factor for factor in [1, *decoder.sizes("c_mults")]][::-1]
        if len(self._widths) != len(self.strides) + 1:
            raise decoder.fault("c_mults", f"a list of {len(self.strides)} numbers, one for each stride")
        self.samples_per_frame, self.final_tanh = math.prod(self.strides), bool(decoder.get("final_tanh", True))

    @property
    def receptive_field(self) -> int:
        """A sample depends on no frame further away, on either side."""
        frames, stretch = float(TAPS // 2), 1
        for stride in self.strides:
            frames += (1 + TAPS // 2 * sum(DILATIONS) / stride) / stretch
            stretch *= stride
        return math.ceil(frames + TAPS // 2 / stretch)

    def shapes(self) -> Shapes:
        widths, last = self._widths, len(self.strides) + 1
        shapes = _conv_shapes(f"{LAYERS}.0", (widths[0], self.latent_width, TAPS), widths[0])
        for n, stride in enumerate(self.strides, 1):
            block, width = f"{LAYERS}.{n}.layers", widths[n]
            shapes |= snake_shapes(f"{block}.0", widths[n - 1])
            shapes |= _conv_shapes(f"{block}.1", (widths[n - 1], width, 2 * stride), width)
            for unit in range(2, 2 + len(DILATIONS)):
                for part, taps in ((0, TAPS), (2, 1)):
                    shapes |= snake_shapes(f"{block}.{unit}.layers.{part}", width)
                    shapes |= _conv_shapes(f"{block}.{unit}.layers.{part + 1}", (width, width, taps), width)
        shapes |= snake_shapes(f"{LAYERS}.{last}", widths[-1])
        return shapes | _conv_shapes(f"{LAYERS}.{last + 1}", (SIDES, widths[-1], TAPS), None)


def _conv_shapes(name: str, shape: tuple[int, int, int], biases: int | None) -> Shapes:
    shapes: Shapes = {f"{name}.weight_v": shape, f"{name}.weight_g": (shape[0], 1, 1)}
    return shapes if biases is None else shapes | {f"{name}.bias": (biases,)}
