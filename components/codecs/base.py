"""What a model asks of its codec, and what the engine gets. Codecs import no model."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Protocol

import torch

from ..errors import CheckpointError
from ..graph.step import Step
from ..kernels.base import Kernels
from ..loading.checkpoint import CONFIG, WEIGHTS, Checkpoint, RawConfig
from ..loading.content_ids import id_of_values
from ..loading.weights import FileWeights, RandomWeights, Shapes, WeightReader, WeightSource
from ..runtime.device import DTYPES, checked_dtype
from ..runtime.rows import Batch
from ..validation import between, validated

WARM_UP_FRAMES = 32  # in one pass that makes no sound
PASS_VALUES = 720_000_000  # of scratch memory


def random_weights(shapes: Shapes, unused: str) -> WeightSource:
    """Return `RandomWeights` of these shapes.

    Give it as a `CodecSpec`'s `open_weights` beside a model's random weights.
    """
    return RandomWeights(shapes)


@dataclass(frozen=True)
class CodecSpec:
    """A description of the codes that a model makes, and of where its own codec is."""

    codebooks: int
    """A frame has this many codes, or this many values in a model of latents."""

    codebook_size: int
    """Each codebook has this many codes. A model of latents gives 0, or their width if its codec checks that."""

    checkpoint: Checkpoint
    """The model's own codec is in this `Checkpoint`."""

    random: bool
    """Set this if the model's weights are random. The codec's then are too, unless the user names a codec."""

    encodes: bool = False
    """Set this if the model takes recordings, so that the codec's encoder is needed."""

    takes_context: bool = False
    """Set this if the sound may go on from a recording's codes, which a prompt gives as its `codec_context`."""

    subfolder: str = ""
    """The codec's files are in this folder of the checkpoint, written with a slash at its end."""

    raw: RawConfig | None = None
    """This is the config of a codec whose tensors are in the model's own files."""

    open_weights: Callable[[Shapes, str], WeightSource] | None = None
    """This function opens the tensors of such a codec: `partial(FileWeights, paths)`, or `random_weights`."""

    def check_latent_width(self, width: int, origin: str) -> None:
        """Refuse a VAE whose latents are not as wide as the model's. `origin` names that VAE's config."""
        if width != self.codebook_size:
            raise CheckpointError(
                f"The VAE of {origin} takes latents of width {width}, and the model's have "
                f"{self.codebook_size}. Set codec.checkpoint to the model's own."
            )


class CodecDecoder(Protocol):
    """A causal decoder on a device, with the carried state of every slot."""

    weights: Any
    state: list[torch.Tensor]  # each has the slots as its first axis; zeros begin a stream
    codebooks: int
    channels: int
    samples_per_frame: int
    upsampling_context: int  # the state after the transformer depends on this many frames, and no earlier one

    def step(self, kernels: Kernels, codes: torch.Tensor, batch: Batch, audio: torch.Tensor | None) -> Step:
        """From `codes`, `[rows, frames, codebooks]`, to float32 `audio`, `[rows, samples, channels]`.

        The codes of a model of latents are float32. With no `audio` it only warms up: it stops after the transformer.
        """


@dataclass(frozen=True, eq=False)
class Codec:
    """A codec whose files have been checked, as `Setup.codec` gives it. It holds nothing on a device."""

    option: "CodecOption"
    source: WeightSource

    sample_rate: int
    """The decoder makes sound at this rate, in Hz."""

    samples_per_frame: int
    """One frame decodes to this many samples."""

    read_decoder: Callable[[WeightReader, int], Any]  # for this many slots; a `CodecDecoder`, if it streams
    read_encoder: Callable[[WeightReader], Any] | None = None  # it has `encode(samples)`

    channels: int = 1
    """The sound has this many channels."""

    lookahead: int = 0  # frames; as many silent ones open every stream
    scratch_values: int = 2_800_000  # that its graphs keep for each frame of a row's chunk, as measured
    state_values: int = 2_800_000  # that it and the steps keep for each row, as measured
    config: RawConfig | None = None  # the one that it was made from

    encoder_sample_rate: int | None = None
    """The encoder reads sound at this rate, if that is not `sample_rate`."""

    most_frames: int | None = None  # of a sequence, if it decodes each one whole

    @property
    def frames_per_second(self) -> float:
        """One second of sound has this many frames."""
        return self.sample_rate / self.samples_per_frame

    @property
    def pass_rows(self) -> int:
        """Whole chunks in one pass: more would be no faster, and take more memory."""
        return max(PASS_VALUES // (self.scratch_values * self.option.chunk_frames), 1)

    def content_id(self) -> str:
        """Returns an id that changes with its weights or its config. Its options, such as the dtype, do not count."""
        return id_of_values(self.source.content_id(), self.config and self.config.content_id())

    def reader(self, device: torch.device, model_dtype: torch.dtype) -> WeightReader:
        return WeightReader(self.source, device, DTYPES.get(self.option.dtype, model_dtype))

    def load_encoder(self, device: torch.device) -> Any:
        """Load the encoder onto a device, and return it. Its `encode(samples)` returns `[frames, codebooks]`.

        It runs in float32, since a code is the nearest of many vectors and rounding would pick another.
        """
        assert self.read_encoder is not None
        return self.read_encoder(WeightReader(self.source, device, torch.float32))


class CodecOption(ABC):
    """An option of the `codec` group: a hub id or a folder, or by default the model's own.

    A stream's first chunk is one frame, and later ones double up to `chunk_frames`. `dtype="auto"` is the model's.
    `dummy` is the config to use beside random weights that come with no files.
    """

    published: ClassVar[str | None] = None  # the hub id for a model whose own files have no codec

    @validated("codec.")
    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        dtype: str | torch.dtype = "auto",
        chunk_frames: Annotated[int, between(1, 256)] = 4,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.revision = revision
        self.dtype = checked_dtype("codec.dtype", dtype)
        self.chunk_frames = chunk_frames
        self._dummy = dummy

    @abstractmethod
    def open(self, spec: CodecSpec) -> Codec:
        """Check the files, and that they can decode what the model makes. No GPU is touched."""

    def locate(self, spec: CodecSpec) -> tuple[RawConfig, Callable[[Shapes, str], WeightSource]]:
        """Its config, and what opens its weights, given their shapes and a pattern for the unused ones."""
        own, random = self.checkpoint is None, self.checkpoint is None and spec.random
        checkpoint, subfolder, remedy = spec.checkpoint, spec.subfolder, None
        if own and spec.raw is not None and spec.open_weights is not None:
            return spec.raw, spec.open_weights
        if random and self._dummy and not (subfolder and checkpoint.local_folder):
            return RawConfig(self._dummy, "codec.dummy"), random_weights
        if own and subfolder:
            remedy = f"set codec.checkpoint to a {subfolder.rstrip('/')} folder"
        else:
            name = checkpoint.name if self.checkpoint is None else self.checkpoint
            checkpoint, subfolder = Checkpoint("codec.checkpoint", name, self.revision), ""
        files = [subfolder + name for name in ([CONFIG] if random else [CONFIG, WEIGHTS])]
        folder = checkpoint.find(*files, remedy=remedy) / subfolder
        if random:
            return RawConfig.read(folder / CONFIG), random_weights
        return RawConfig.read(folder / CONFIG), partial(FileWeights, [folder / WEIGHTS])
