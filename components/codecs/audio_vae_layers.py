"""Reading the layers that the AudioVAE's encoder and decoder both have."""

from ..kernels.base import Snake
from ..loading.weights import WeightReader
from .audio_vae_config import DILATIONS
from .convolution import CausalConv, read_conv, read_depthwise_conv, tied_snake


def read_tied_snake(reader: WeightReader, name: str) -> Snake:
    """Read a snake whose amplitude is one over its frequency."""
    return tied_snake(reader.exact(f"{name}.alpha"))


def read_units(reader: WeightReader, block: str, first: int) -> list[tuple[CausalConv, CausalConv]]:
    """Read a block's residual units, which are its layers from number `first` on."""
    units = []
    for number, dilation in enumerate(DILATIONS, first):
        unit = f"{block}.{number}.block"
        over_time = read_depthwise_conv(reader, f"{unit}.1", read_tied_snake(reader, f"{unit}.0"), dilation)
        over_channels = read_conv(reader, f"{unit}.3", read_tied_snake(reader, f"{unit}.2"))
        units.append((over_time, over_channels))
    return units
