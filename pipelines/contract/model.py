"""The host side of the model contract. A model says what it is, and the engine, the server and the tasks ask it."""

import os
from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, runtime_checkable

from ...components.cache.kv_cache import Cache
from ...components.codecs.base import CodecOption, CodecSpec
from ...components.codecs.output import Output
from ...components.codecs.streaming import KEPT_CONTEXTS, StreamingCodec
from ...components.codecs.torch_codec import ModuleDecoder
from ...components.codecs.whole import WholeCodec
from ...components.codecs.windowed import WindowedCodec
from ...components.errors import InputError
from ...components.graph.placement import Placement
from ...components.kernels.base import Kernels, bytes_of
from ...components.loading.adapted_weights import open_weights
from ...components.loading.adapter import Adapter, find_base_and_adapter
from ...components.loading.checkpoint import CONFIG, GENERATION_CONFIG, Checkpoint, RawConfig
from ...components.loading.content_ids import id_of_folder, id_of_own_checkpoint, id_of_values
from ...components.loading.weights import RandomWeights, Shapes, WeightReader, WeightSource
from ...components.runtime.streams import CudaStream
from ...components.sampling.samplers import Sampler, TopK
from ...components.validation import Give, validated
from .mistakes import rehearse_load, require_members
from .network import Network
from .patterns import Delayed, Parallel
from .plan import Plan
from .request import Request
from .setup import HeadSampling, Setup

Weights = Literal["checkpoint", "random"]
Quantization = Annotated[Literal["int8", "none"] | None, Give("int8, or null for the checkpoint's own weights")]


class Model(ABC):
    """An option of the `model` group. Making one checks its files, and touches no GPU."""

    request_type: ClassVar[type[Request]]
    max_branches: ClassVar[int] = 1  # rows of the backbone for a sequence: one more for each branch of guidance
    is_endless: ClassVar[bool] = False
    times_words: ClassVar[bool] = False  # its chunks have timestamps
    makes_latents: ClassVar[bool] = False  # a frame is `codebooks` float32 values, from its network's `latent_head`
    memory_remedy: ClassVar[str] = (
        "Lower them, stream layers with graph=per_layer graph.resident_gb=N, or use a smaller model or a freer device."
    )

    checkpoint: Any = None
    adapter: Adapter | None = None  # the one that is merged into its weights
    weights = "checkpoint"  # or "random"
    int8 = False
    source: WeightSource = RandomWeights({})
    codebooks: int
    sampling: HeadSampling
    sampler: ClassVar[Sampler] = TopK()  # of a pipeline that is given none
    pattern: Parallel | Delayed = Parallel()  # or `Flattened`; a sequence may have a `Delayed` with its own codes
    max_positions: int | None = None  # where a table of positions ends
    ring_positions: int | None = None  # if it has no prompt, and sees only this many positions under any cache

    @property
    def code_dtype(self) -> str:
        """The NumPy dtype of its frames, wherever they are called codes."""
        return "float32" if self.makes_latents else "int64"

    def check_members(self) -> None:
        """Refuse a model that lacks something that every pipeline asks for."""
        members = {
            "request_type": "the class of its requests",
            "codebooks": "the number of codes in a frame",
            "sampling": 'its heads\' defaults, as in {"main": SamplingValues()}',
        }
        require_members(self, members)
        if not isinstance(self.sampling, Mapping) or "main" not in self.sampling:
            raise InputError(f'{type(self).__name__}.sampling has no "main". Give {{"main": SamplingValues(...)}}.')

    def check_network(self, network: Network) -> None:
        """Refuse a network that does not suit this model."""
        network.check(self.pattern.passes)
        network.check_latents(self.makes_latents, self.max_branches)
        if not self.makes_latents and network.outputs < self.codebooks:
            raise InputError(
                f"{type(self).__name__} has {self.codebooks} codebooks, and its network draws {network.outputs} "
                "code(s) a step. Give the network a Head for each codebook."
            )

    def usual_positions(self, frames_per_second: float) -> int:
        """Return the positions that its longest ordinary sequence takes. A cache with no capacity given holds those."""
        return 0

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a command's request, with a demo filled in if they name nothing to generate."""
        return fields

    @abstractmethod
    def plan(self, request: Any, setup: Setup) -> Plan:
        """Check a request of the model's `request_type` on the host alone, and say which sequences make it."""

    @abstractmethod
    def load(self, reader: WeightReader) -> Network:
        """Put the weights on the reader's device."""

    @abstractmethod
    def load_output(self, setup: Setup, ops: Kernels, placement: Placement, stream: CudaStream) -> Output:
        """Load what turns the codes into sound or text. `stream` is the one on which the network runs."""

    def first_cache(self, setup: Setup) -> tuple[Cache, int]:
        """Return the cache to allocate at load, and the number of branches that it is for."""
        return setup.cache, self.max_branches

    def record_name(self) -> str:
        return type(self).__name__ if self.checkpoint is None else str(self.checkpoint)

    def fingerprint(self) -> str:
        """Equal for runs on the same weights."""
        return self.source.fingerprint()

    def content_id(self) -> str:
        """Returns an id that changes with any of the files that the model reads. Its options do not count."""
        return id_of_values(self.source.content_id(), id_of_own_checkpoint(self.checkpoint) or self.record_name())


class AudioModel(Model):
    """A model whose codes a codec turns into sound."""

    codec_type: ClassVar[type[CodecOption]]
    streams_codes: ClassVar[bool] = True  # to its codec, for which a `TorchCodec` may then stand
    warm_up_text: ClassVar[str] = "Ready now."  # for a server that speaks
    codec: CodecSpec

    @cached_property
    def cache_sizes(self) -> tuple[int, int, int]:
        """The backbone's attentions, KV heads and head size, by which memory is planned before any weights load.

        They are worked out by running `load` on tensors with no values. A model that sets them starts a little sooner.
        """
        network = rehearse_load(self.load, self.source.shapes)
        self.check_network(network)
        return network.backbone.cache_shape.sizes

    def check_members(self) -> None:
        super().check_members()
        require_members(self, {"codec_type": "the class of its codec", "codec": "a CodecSpec of the codes it makes"})

    def load_output(self, setup: Setup, ops: Kernels, placement: Placement, stream: CudaStream) -> Output:
        codec, own_stream = setup.codec, CudaStream(setup.device)
        with own_stream.active():
            slots = setup.rows + KEPT_CONTEXTS * self.codec.takes_context
            decoder = codec.read_decoder(codec.reader(setup.device, setup.dtype), slots)
        placement.keep(bytes_of(decoder.weights))
        pass_rows = setup.codec_rows or codec.pass_rows
        if codec.most_frames is not None:
            return WholeCodec(decoder, own_stream, codec.most_frames)
        if isinstance(decoder, ModuleDecoder):
            return WindowedCodec(decoder, setup.graph, own_stream, setup.rows, pass_rows)
        sizes = codec.option.chunk_frames, pass_rows
        return StreamingCodec(decoder, ops, setup.graph, own_stream, *sizes, self.codec.takes_context)

    def served(self, defaults: Any) -> Any:
        """Return a server's default request, given its operator's. Refuse one that can't be served."""
        return defaults

    def preload(self, defaults: Any, setup: Setup) -> Any:
        """Return the request with its files read and encoded, so that its copies need not do that again."""
        return defaults

    def warm_up_request(self, defaults: Any) -> Any:
        """Return a request that needs nothing from a caller, and takes as many branches as a caller can ask for."""
        return defaults


@runtime_checkable
class Steerable(Protocol):
    """A model whose plans have `steer`."""

    style_controls: abc.Sequence[str]  # each replaces the others, and takes a while to encode

    def check_remote(self, change: Mapping[str, Any]) -> None:
        """Refuse controls that a server's caller can't set."""

    def for_keyboard(self, request: Any) -> Any:
        """Return the request, made ready to be steered by `notes`."""


class Pretrained(Model):
    """A model from a hub id or a folder with a `config.json`.

    With `weights="random"` only the config is read, or nothing if `dummy` has this `checkpoint` and its `config`.
    `adapter` names a LoRA adapter to merge. One that `checkpoint` holds is merged too.
    """

    default_checkpoint: ClassVar[str]
    files: ClassVar[abc.Sequence[str]] = ()  # beside the config and the weights
    optional_files: ClassVar[abc.Sequence[str]] = ()
    unused_tensors: ClassVar[str] = "(?!)"  # a pattern for those that its files may hold beside its own
    tied_tensors: abc.Sequence[str] = ()  # two, of which its files may hold either

    @validated("model.")
    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        adapter: str | os.PathLike | None = None,
        weights: Weights = "checkpoint",
        quantize: Quantization = None,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        self.checkpoint = self.default_checkpoint if checkpoint is None else checkpoint
        self.weights = weights
        self.int8 = quantize == "int8"
        self.origin = Checkpoint("model.checkpoint", self.checkpoint, revision)
        self.folder: Path | None = None
        if weights == "random" and adapter is not None:
            raise InputError("model.adapter is set, and random weights take none. Remove one of the two.")
        if weights == "random" and dummy and dummy["checkpoint"] == self.checkpoint:
            raw = RawConfig(dummy["config"], "model.dummy.config")
        else:
            self.origin, self.adapter = find_base_and_adapter(self.origin, adapter)
            self.folder = self.origin.find(CONFIG)
            raw = RawConfig.read(self.folder / CONFIG)
        shapes = self.configure(raw)  # before the weights, so that a wrong checkpoint is not downloaded
        self.weight_files = [] if weights == "random" else self.find_weights()
        if self.weight_files and self.weight_files[0].parent != self.folder:  # of another commit
            self.folder = self.weight_files[0].parent
            raw = RawConfig.read(self.folder / CONFIG)
            shapes = self.configure(raw)
        self._given_config = raw
        self.source = RandomWeights(shapes)
        if self.weight_files:
            self.source = open_weights(self.weight_files, shapes, self.unused_tensors, self.tied_tensors, self.adapter)
        self.generation = RawConfig.read_optional(self.folder, GENERATION_CONFIG)
        self.tokenizer_folder = self.folder if self.weight_files else None
        if self.weight_files and self.adapter and self.adapter.has_tokenizer(self.files):
            self.tokenizer_folder = self.adapter.folder
        self.open_files(self.tokenizer_folder)

    def content_id(self) -> str:
        configs = self._given_config.content_id(), self.generation.content_id()
        files = id_of_folder(self.tokenizer_folder, {*self.files, *self.optional_files} - {GENERATION_CONFIG})
        return id_of_values(self.source.content_id(), configs, files)

    @abstractmethod
    def configure(self, raw: RawConfig) -> Shapes:
        """Read the config, and return the tensors that it describes."""

    @abstractmethod
    def open_files(self, folder: Path | None) -> None:
        """Open the tokenizer and the like. Random weights have no `folder` for them."""

    def find_weights(self) -> list[Path]:
        return self.origin.find_weights(*self.files, optional=self.optional_files)
