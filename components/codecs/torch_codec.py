"""A user's own PyTorch decoder as an option of the `codec` group."""

import math
import os
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch

from ..errors import InputError, brief
from ..loading.content_ids import id_of_own_module, id_of_values
from ..loading.weights import RandomWeights, WeightReader
from ..runtime.precision import without_tf32_convolutions
from ..validation import Positive, between, validate
from .base import Codec, CodecOption, CodecSpec
from .seeded_noise import SeededNoise

Frames = Annotated[int, between(0, 256)]
WholeSeconds = Annotated[float, between(0.001, 600)]
SIZES: dict[str, Any] = {"sample_rate": Positive, "samples_per_frame": Positive, "context": Frames, "lookahead": Frames}
SIZES |= {"channels": Annotated[int, between(1, 2)]}
SCRATCH_VALUES = 512  # for each sample of a window; a convolutional decoder has about 8 activations of 64 channels


class TorchCodec(CodecOption):
    """Subclass it: write `build`, and set the sizes, in the class or in `configure`.

    A frame's sound depends on no more than the `context` frames before it and the `lookahead` after it. A decoder
    that attends over all its frames sets `whole_seconds` instead. It then runs once for each piece, when that has
    ended, and a piece may last up to so many seconds.
    """

    sample_rate: int
    samples_per_frame: int
    context: int
    lookahead: int = 0
    channels: int = 1
    whole_seconds: float | None = None

    def __init__(
        self, checkpoint: str | os.PathLike | None = None, *, dtype: str | torch.dtype = "float32", **options: Any
    ) -> None:
        """Not every decoder bears the model's bfloat16, so that takes `dtype="auto"`."""
        super().__init__(checkpoint, dtype=dtype, **options)

    @property
    def window(self) -> int:
        """The frames that are decoded for a chunk."""
        return self.context + self.chunk_frames + self.lookahead

    def configure(self, spec: CodecSpec) -> None:
        """Check any files, and that they can decode what the model makes."""

    @abstractmethod
    def build(self, spec: CodecSpec) -> torch.nn.Module:
        """A new module on the CPU, from int64 `[rows, frames, codebooks]` to `[rows, channels, samples]`.

        A model's latents come in place of the codes, in the codec's dtype.
        """

    def encode(self, samples: np.ndarray) -> np.ndarray:
        """For a model that clones voices: from mono float32 samples to int64 `[frames, codebooks]`."""
        raise InputError(f"The codec {type(self).__name__} can't encode a recording. Give it an `encode`, or no voice.")

    def content_id(self, spec: CodecSpec) -> str:
        """Returns an id of its `checkpoint` if that is a file or a folder, and else of the tensors that it builds."""
        return id_of_own_module(self.checkpoint, partial(self.build, spec))

    def open(self, spec: CodecSpec) -> Codec:
        self.configure(spec)
        if self.whole_seconds is not None:
            validate(f"{type(self).__name__}.whole_seconds", self.whole_seconds, WholeSeconds)
            self.context = self.lookahead = 0
        for key, kind in SIZES.items():
            validate(f"{type(self).__name__}.{key}", getattr(self, key, None), kind)

        def decoder(reader: WeightReader, slots: int) -> ModuleDecoder:
            module = self.build(spec).eval().requires_grad_(False).to(reader.device, reader.dtype)
            return ModuleDecoder(module, self, spec.codebooks, reader.dtype)

        rate, frame = self.sample_rate, self.samples_per_frame
        sizes: dict[str, Any] = {
            "scratch_values": SCRATCH_VALUES * frame * self.window // self.chunk_frames,
            "state_values": 0,
        }
        if self.whole_seconds is not None:
            sizes["most_frames"] = math.ceil(self.whole_seconds * rate / frame)
        source = _ModuleWeights(self, spec)
        return Codec(self, source, rate, frame, decoder, lambda _: self, self.channels, **sizes)


class _ModuleWeights(RandomWeights):
    """A module loads its own tensors, so this source has none to fill. It only says which they are."""

    def __init__(self, option: TorchCodec, spec: CodecSpec) -> None:
        super().__init__({})
        self._option = option
        self._spec = spec

    def content_id(self) -> str:
        sizes = {key: getattr(self._option, key) for key in SIZES}
        return id_of_values(self._option.content_id(self._spec), sizes)


@dataclass(frozen=True)
class ModuleDecoder:
    module: torch.nn.Module
    option: TorchCodec
    codebooks: int
    dtype: torch.dtype

    @property
    def weights(self) -> list[torch.Tensor]:
        return [*self.module.parameters(), *self.module.buffers()]

    def __call__(self, codes: torch.Tensor, keys: torch.Tensor, firsts: torch.Tensor) -> torch.Tensor:
        """To `[rows, samples, channels]`. `keys` and the numbers of the rows' first frames decide the noise."""
        (rows, frames, _), option = codes.shape, self.option
        # TorchScript would otherwise compile a function on its third call, which may be the capture.
        with (
            SeededNoise(keys, firsts, frames, self.dtype),
            torch.jit.optimized_execution(False),
            without_tf32_convolutions,
        ):
            audio = self.module(codes.to(self.dtype) if codes.is_floating_point() else codes)
        wanted = [rows, option.channels, frames * option.samples_per_frame]
        if not torch.is_tensor(audio) or list(audio.shape) != wanted:
            found = list(audio.shape) if torch.is_tensor(audio) else brief(audio)
            raise InputError(
                f"The module of {type(option).__name__} made {found} from codes of {list(codes.shape)}. "
                f"It must make {wanted}: check its channels and samples_per_frame."
            )
        return audio.mT
