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
from ..kernels.base import Kernels, tensors_of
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
    """The base class that streams an ordinary PyTorch decoder, batched and captured.

    A subclass writes `build`, and sets the sizes in the class or in `configure`. The stream equals one decode of all
    its frames. Such a codec can also stand in for a built-in model's, except a song's.

    The arguments are the command's `codec.*` keys, and `checkpoint` is kept as `self.checkpoint`. Each chunk is decoded
    with its context and its look-ahead, so a larger `chunk_frames` wastes less.
    """

    sample_rate: int
    """The decoder makes sound at this rate, in Hz."""

    samples_per_frame: int
    """One frame decodes to this many samples."""

    context: int
    """A frame's sound depends on at most this many frames before it, up to 256."""

    lookahead: int = 0
    """A frame's sound depends on at most this many frames after it, up to 256. The sound waits for them."""

    channels: int = 1
    """The sound has 1 or 2 channels."""

    whole_seconds: float | None = None
    """A decoder that attends over all its frames sets this in place of `context` and `lookahead`, up to 600.

    It then runs once for each piece, when that has ended, and is not captured. A piece that lasts longer than so many
    seconds is cut there, with a warning.
    """

    def __init__(
        self, checkpoint: str | os.PathLike | None = None, *, dtype: str | torch.dtype = "float32", **options: Any
    ) -> None:
        """Not every decoder bears the model's bfloat16, so that takes `dtype="auto"`."""
        super().__init__(checkpoint, dtype=dtype, **options)

    @property
    def window(self) -> int:
        """This many frames are decoded for each chunk."""
        return self.context + self.chunk_frames + self.lookahead

    def configure(self, spec: CodecSpec) -> None:
        """Check any files, and that they can decode what the model makes, and set the sizes. Nothing has loaded yet."""

    @abstractmethod
    def build(self, spec: CodecSpec) -> torch.nn.Module:
        """Return a new module on the CPU, from int64 `[rows, frames, codebooks]` to `[rows, channels, samples]`.

        A model's latents come in place of the codes, in the codec's dtype.

        The module may call `torch.randn`, `torch.rand` and their `_like` forms, with the rows as the first axis and
        time as the last. They then give noise that depends only on the request's seed and the frame.
        """

    def _fuse(self, module: torch.nn.Module, kernels: Kernels) -> None:
        """Put parts that run on these kernels in place of the module's own. It is on its device already."""

    def encode(self, samples: np.ndarray) -> np.ndarray:
        """Turn mono float32 samples into int64 `[frames, codebooks]`. Only a model that clones voices needs this."""
        raise InputError(f"The codec {type(self).__name__} can't encode a recording. Give it an `encode`, or no voice.")

    def content_id(self, spec: CodecSpec) -> str:
        """Return an id of the `checkpoint` if that is a file or a folder, and otherwise of the tensors that `build`
        makes.
        """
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
        fused = [getattr(part, "fused_weights", None) for part in self.module.modules()]
        return [*self.module.parameters(), *self.module.buffers(), *tensors_of(fused)]

    def fuse(self, kernels: Kernels) -> None:
        """Let the codec run what it can of its module on these kernels."""
        self.option._fuse(self.module, kernels)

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
