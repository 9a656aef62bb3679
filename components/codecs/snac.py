"""SNAC, from its makers' `snac` package, as an option of the `codec` group."""

import math
import os
import pickle
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import parametrize

from ..errors import CheckpointError, InputError, first_line
from ..kernels.base import Kernels
from ..loading.checkpoint import CONFIG, Checkpoint, RawConfig
from ..loading.content_ids import id_of_files, id_of_values
from .base import CodecSpec
from .snac_decoder import FusedSNACDecoder
from .torch_codec import TorchCodec

PUBLISHED_SNAC, WEIGHTS = "hubertsiuzdak/snac_24khz", "pytorch_model.bin"
EDGE_REACH, UNITS_REACH = 3, 39  # steps: of the first and the last convolution, and of a block's three residual units


class SNAC(TorchCodec):
    """The codec of `Orpheus`, which needs the `snac` extra. Its arguments are the command's `codec.*` keys.

    A frame is one code of the coarsest level, and after each code come those of the next level that it spans.
    """

    def __init__(self, checkpoint: str | os.PathLike | None = None, *, chunk_frames: int = 8, **options: Any) -> None:
        super().__init__(checkpoint, chunk_frames=chunk_frames, **options)  # at 8, over half of each window is kept
        _snac_type()  # before any model is downloaded

    def configure(self, spec: CodecSpec) -> None:
        raw, self._weights = self._files(spec)
        if not raw.is_null("attn_window_size"):
            raise raw.fault("attn_window_size", "null, as in the one for speech")
        sizes = ["sampling_rate", "encoder_dim", "decoder_dim", "codebook_size", "codebook_dim"]
        self._config: dict[str, Any] = {key: raw.size(key) for key in sizes + ["latent_dim"] * ("latent_dim" in raw)}
        self._config |= {key: raw.sizes(key) for key in ("encoder_rates", "decoder_rates", "vq_strides")}
        self._config |= {key: bool(raw.get(key, True)) for key in ("noise", "depthwise")}
        strides, rates = self._config["vq_strides"], self._config["decoder_rates"]
        found = len(list(_levels_of(strides))), raw.size("codebook_size")
        if found != (spec.codebooks, spec.codebook_size):
            raise CheckpointError(
                f"A frame of {raw.origin} has {found[0]} codes of {found[1]}, and the model's has {spec.codebooks} of "
                f"{spec.codebook_size}. Choose the model's own codec."
            )
        self.sample_rate, self.samples_per_frame = raw.size("sampling_rate"), strides[0] * math.prod(rates)
        self.context = self.lookahead = math.ceil(_reach(rates) / strides[0])

    def _files(self, spec: CodecSpec) -> tuple[RawConfig, Path | None]:
        is_random = self.checkpoint is None and spec.random
        if is_random and self._dummy:
            return RawConfig(self._dummy, "codec.dummy"), None
        origin = Checkpoint("codec.checkpoint", self.checkpoint or PUBLISHED_SNAC, self.revision)
        folder = origin.find(CONFIG, *[WEIGHTS] * (not is_random))
        return RawConfig.read(folder / CONFIG), None if is_random else folder / WEIGHTS

    def content_id(self, spec: CodecSpec) -> str:
        return id_of_values(self._config, self._weights and id_of_files([self._weights]))

    def build(self, spec: CodecSpec) -> torch.nn.Module:
        with torch.random.fork_rng([]):  # random weights are the same every time, and the caller's generator is spared
            torch.default_generator.manual_seed(0)
            snac = _snac_type()(**self._config, attn_window_size=None)
        if self._weights is not None:
            try:
                snac.load_state_dict(torch.load(self._weights, map_location="cpu", weights_only=True))
            except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
                raise CheckpointError(
                    f"{self._weights} is damaged, or is not its config's ({first_line(error)}). Download both again."
                ) from None
        del snac.encoder
        for module in list(snac.modules()):
            if parametrize.is_parametrized(module):  # or each pass would normalize the weights again
                parametrize.remove_parametrizations(module, "weight")
        return _FrameDecoder(snac)

    def _fuse(self, module: Any, kernels: Kernels) -> None:
        if kernels.name == "triton" and self._config["depthwise"]:
            module.snac.decoder = FusedSNACDecoder(module.snac.decoder, kernels)


class _FrameDecoder(torch.nn.Module):
    def __init__(self, snac: Any) -> None:
        super().__init__()
        self.snac = snac
        self._levels = list(_levels_of(snac.vq_strides))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        levels: list[list[torch.Tensor]] = [[] for _ in self.snac.vq_strides]
        for level, codes in zip(self._levels, frames.unbind(2), strict=True):
            levels[level].append(codes)
        return self.snac.decode([torch.stack(codes, 2).flatten(1) for codes in levels])


def _levels_of(strides: Sequence[int], level: int = 0) -> Iterator[int]:
    """Of a frame's codes, in order."""
    yield level
    for _ in range(strides[level] // strides[level + 1] if level + 1 < len(strides) else 0):
        yield from _levels_of(strides, level + 1)


def _reach(rates: Sequence[int]) -> float:
    """How far to either side a sample depends on the latents, in latents. An upsampling reads one step further."""
    reach, step = float(EDGE_REACH), 1.0
    for rate in rates:
        reach += step + UNITS_REACH * step / rate
        step /= rate
    return reach + EDGE_REACH * step


def _snac_type() -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's, that the package uses TorchScript
            import snac
    except ImportError:
        raise InputError("codec=snac needs the snac package. Install it: `pip install snac`.") from None
    return snac.SNAC
