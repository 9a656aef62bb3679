"""The host side of the model contract. A model says what it is, and the engine, the server and the tasks ask it."""

import os
from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, runtime_checkable

import torch

from ..components.cache.options import Cache
from ..components.cache.storage import CacheShape
from ..components.codecs.base import CodecOption, CodecSpec
from ..components.codecs.streaming import StreamingCodec
from ..components.graph.placement import Placement
from ..components.kernels.base import Kernels
from ..components.kernels.operands import bytes_of
from ..components.loading.checkpoint import CONFIG, Checkpoint
from ..components.loading.config import RawConfig
from ..components.loading.weights import FileWeights, RandomWeights, Shapes, WeightReader, WeightSource
from ..components.runtime.streams import CudaStream
from ..components.sampling.samplers import SamplingValues
from ..components.validation import Give, validated
from .engine.live_text import LiveText
from .engine.output import Output
from .engine.sequence import Sequence
from .network import Network
from .request import Phase, Request

if TYPE_CHECKING:
    from .engine.setup import Setup


Weights = Literal["checkpoint", "random"]
Quantization = Annotated[Literal["int8", "none"] | None, Give("int8, or null for the checkpoint's own weights")]


@dataclass(frozen=True)
class Plan:
    """A checked request."""

    start: Callable[[], Iterator[Sequence | None]]  # may touch the device; it yields None while it waits
    pieces: int = 1  # as far as is known
    typical_frames: int | None = None  # of a text of several pieces
    live_text: LiveText | None = None
    kept_frames: int = 0  # open the output, and count against no bound
    steer: Callable[[Mapping[str, Any]], None] | None = None
    phases: abc.Sequence[Phase] = ()  # of a request whose sound comes only after all its codes
    cache: Cache | None = None  # the smallest that it needs, where that is known


class Model(ABC):
    """An option of the `model` group. Making one checks its files, and touches no GPU."""

    request_type: ClassVar[type[Request]]
    max_branches: ClassVar[int] = 1  # rows of the backbone for a sequence: one more for each branch of guidance
    is_endless: ClassVar[bool] = False
    takes_live_text: ClassVar[bool] = False
    times_words: ClassVar[bool] = False  # its chunks have timestamps
    has_budgets: ClassVar[bool] = False  # its sequences stay far below the cache's capacity, so they can share a pool
    memory_remedy: ClassVar[str] = (
        "Lower them, stream layers with graph=per_layer graph.resident_gb=N, or use a smaller model or a freer device."
    )

    checkpoint: Any = None
    weights = "checkpoint"  # or "random"
    int8 = False
    source: WeightSource = RandomWeights({})
    codebooks: int
    sampling: Mapping[str, SamplingValues | None]  # its own, by the heads' names for them; None follows "main"
    ring_positions: int | None = None  # if it has no prompt, and sees only this many positions under any cache

    @abstractmethod
    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields of a command's request, with a demo filled in if they name nothing to generate."""

    @abstractmethod
    def plan(self, request: Any, setup: "Setup") -> Plan:
        """Check a request, on the host alone."""

    @abstractmethod
    def load(self, reader: WeightReader, placement: Placement) -> Network:
        """Read the backbone last, once `placement` has counted all else."""

    @abstractmethod
    def load_output(self, setup: "Setup", ops: Kernels, placement: Placement, stream: CudaStream) -> Output:
        """`stream` is the network's."""

    def first_cache(self, setup: "Setup") -> tuple[Cache, int]:
        """The cache to allocate at load, and for how many branches."""
        return setup.cache, self.max_branches

    def record_name(self) -> str:
        return type(self).__name__ if self.checkpoint is None else str(self.checkpoint)

    def fingerprint(self) -> str:
        """Equal for runs on the same weights."""
        return self.source.fingerprint()


class AudioModel(Model):
    """A model whose codes a codec turns into sound."""

    codec_type: ClassVar[type[CodecOption]]
    warm_up_text: ClassVar[str] = "Ready now."  # for a server that speaks
    codec: CodecSpec

    @abstractmethod
    def cache_shape(self, device: torch.device, dtype: torch.dtype) -> CacheShape:
        """The backbone's, so that memory can be planned before loading."""

    def load_output(self, setup: "Setup", ops: Kernels, placement: Placement, stream: CudaStream) -> Output:
        codec, own_stream = setup.codec, CudaStream(setup.device)
        with own_stream.active():
            decoder = codec.read_decoder(codec.reader(setup.device, setup.dtype), setup.rows)
        placement.keep(bytes_of(decoder.weights))
        sizes = setup.rows, codec.option.chunk_frames
        return StreamingCodec(decoder, ops, setup.graph, own_stream, *sizes, self.codec.takes_context)

    def served(self, defaults: Any) -> Any:
        """A server's default request, from its operator's. It refuses what can't be served."""
        return defaults

    def preload(self, defaults: Any, setup: "Setup") -> Any:
        """The same with its files read and encoded, so that no caller waits for that."""
        return defaults

    def warm_up_request(self, defaults: Any) -> Any:
        """One that needs no caller, and as many rows as a caller can ask for."""
        return defaults


@runtime_checkable
class Steerable(Protocol):
    """A model whose plans have `steer`."""

    style_controls: abc.Sequence[str]  # each replaces the others, and takes a while to encode

    def check_remote(self, change: Mapping[str, Any]) -> None:
        """Refuse controls that a server's caller can't set."""

    def for_keyboard(self, request: Any) -> Any:
        """The request, ready to be steered by `notes`."""


class Pretrained(Model):
    """A model from a hub id or a folder with a `config.json`.

    With `weights="random"` only the config is read, or nothing if `dummy` has this `checkpoint` and its `config`.
    """

    default_checkpoint: ClassVar[str]
    files: ClassVar[abc.Sequence[str]] = ()  # beside the config and the weights
    optional_files: ClassVar[abc.Sequence[str]] = ()

    @validated("model.")
    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        weights: Weights = "checkpoint",
        quantize: Quantization = None,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        self.checkpoint = self.default_checkpoint if checkpoint is None else checkpoint
        self.weights = weights
        self.int8 = quantize == "int8"
        self.origin = Checkpoint("model.checkpoint", self.checkpoint, revision)
        self.folder: Path | None = None
        if weights == "random" and dummy and dummy["checkpoint"] == self.checkpoint:
            raw = RawConfig(dummy["config"], "model.dummy.config")
        else:
            self.folder = self.origin.find(CONFIG)
            raw = RawConfig.read(self.folder / CONFIG)
        shapes = self.configure(raw)  # before the weights, so that a wrong checkpoint is not downloaded
        self.weight_files = [] if weights == "random" else self.find_weights()
        if self.weight_files and self.weight_files[0].parent != self.folder:  # of another commit
            self.folder = self.weight_files[0].parent
            shapes = self.configure(RawConfig.read(self.folder / CONFIG))
        self.source = self.open_weights(shapes) if self.weight_files else RandomWeights(shapes)
        self.open_files(self.folder if self.weight_files else None)

    @abstractmethod
    def configure(self, raw: RawConfig) -> Shapes:
        """Read the config, and return the tensors that it describes."""

    @abstractmethod
    def open_files(self, folder: Path | None) -> None:
        """Open the tokenizer and the like. Random weights have no `folder` for them."""

    def find_weights(self) -> list[Path]:
        return self.origin.find_weights(*self.files, optional=self.optional_files)

    def open_weights(self, shapes: Shapes) -> WeightSource:
        return FileWeights(self.weight_files, shapes)
