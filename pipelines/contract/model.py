"""The host side of the model contract. A model says what it is, and the engine, the server and the tasks ask it."""

import os
from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, runtime_checkable

from ...components.cache.options import Cache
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
from ...components.wording import counted
from .mistakes import rehearse_load, require_members
from .network import Network
from .patterns import Delayed, Parallel
from .plan import Plan
from .request import Request
from .setup import HeadSampling, Setup

Weights = Literal["checkpoint", "random"]
"""This is the type of a model's `weights` argument, which asks for the checkpoint's own weights or for random ones."""

Quantization = Annotated[Literal["int8", "none"] | None, Give("int8, or null for the checkpoint's own weights")]
"""This is the type of a model's `quantize` argument. None and `"none"` keep the checkpoint's own weights."""


class Model(ABC):
    """The base class of every model, which is the part on the host. Making one checks its files, and touches no GPU.

    A YAML file in the `model` group names the class as its `_target_`. Most models subclass one of these:

    - `SpeechModel` is for text to speech. You write one piece's prompt, and get long text, live text, voices, books and
      the server.
    - `Narrator` is for speech whose text is not plain prose, such as a dialogue's script. You cut the text, and write
      each piece's sequence.
    - `AudioModel` is for any other sound. You write `plan` yourself.
    - `Pretrained`, beside any of those, opens a checkpoint that has a `config.json` and safetensors.

    Subclass `Model` itself for output that is not sound, and write `load_output`.
    """

    request_type: ClassVar[type[Request]]
    """The model's requests have this class, which is a subclass of `Request`."""

    max_branches: ClassVar[int] = 1
    """A sequence takes up to this many rows of the backbone: 1, and one more for each branch of guidance."""

    is_endless: ClassVar[bool] = False
    """Set this if the model never ends by itself, so that `generate` needs `max_frames`."""

    times_words: ClassVar[bool] = False
    """Set this if the model's hooks say when each word begins, so that its chunks have timestamps."""

    makes_latents: ClassVar[bool] = False
    """Set this if a frame is `codebooks` float32 values, which the network's `latent_head` makes from noise.

    Such latents take the place of codes everywhere: in a `Chunk`, in `codes.npy`, in a book's pieces and in a saved
    voice.
    """

    memory_remedy: ClassVar[str] = (
        "Lower them, stream layers with graph=per_layer graph.resident_gb=N, or use a smaller model or a freer device."
    )
    """This sentence ends the error that the user gets when the device's memory is too small."""

    checkpoint: Any = None
    """The checkpoint is the hub id or the path that names the model in a run's record."""

    adapter: Adapter | None = None  # the one that is merged into its weights

    weights = "checkpoint"
    """The weights are `"checkpoint"` or `"random"`."""

    int8 = False
    """If this is true, the `WeightReader` that `load` is given rounds each projection to int8."""

    source: WeightSource = RandomWeights({})
    """The model's tensors come from this source. `Pretrained` sets it.

    Otherwise give it `FileWeights(paths, shapes)` or `RandomWeights(shapes)`.
    """

    codebooks: int
    """A frame has this many codes, or this many values in a model of latents. Every model must set it."""

    sampling: HeadSampling
    """This maps the name of each kind of head to its default `SamplingValues`.

    It must have `"main"`, and may have `"depth"` and `"action"`. A value of None follows `"main"`.
    """

    sampler: ClassVar[Sampler] = TopK()
    """A pipeline that is given no sampler takes this one."""

    pattern: Parallel | Delayed = Parallel()
    """The pattern says how steps make frames: `Parallel`, `Flattened` or `Delayed`."""

    max_positions: int | None = None
    """If the model has a table of positions, this is its length, which is never overrun."""

    ring_positions: int | None = None
    """Set this if the model has no prompt and sees only so many positions. Its cache is then a ring of that size."""

    @property
    def code_dtype(self) -> str:
        """This is the NumPy dtype of the model's frames: `"float32"` for latents, and otherwise `"int64"`."""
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
                f"{type(self).__name__} has {self.codebooks} codebooks, and its network draws "
                f"{counted(network.outputs, 'code')} a step. Give the network a Head for each codebook."
            )

    def usual_positions(self, frames_per_second: float) -> int:
        """Return the positions that the longest ordinary sequence takes. A cache with no capacity given holds those."""
        return 0

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a command's request, with a demo filled in if they name nothing to generate."""
        return fields

    @abstractmethod
    def plan(self, request: Any, setup: Setup) -> Plan:
        """Check a request of the model's `request_type` on the host alone, and return the `Plan` of its sequences."""

    @abstractmethod
    def load(self, reader: WeightReader) -> Network:
        """Read the weights onto the reader's device, and return the `Network`."""

    @abstractmethod
    def load_output(self, setup: Setup, ops: Kernels, placement: Placement, stream: CudaStream) -> Output:
        """Load and return the `Output` that turns the codes into sound or text.

        `placement` counts the weights on the device, and `stream` is the one on which the network runs. An `AudioModel`
        has this method already, and loads its codec.
        """

    def first_cache(self, setup: Setup) -> tuple[Cache, int]:
        """Return the cache to allocate when the pipeline loads, and the number of branches that it is for."""
        return setup.cache, self.max_branches

    def record_name(self) -> str:
        """Return the model's name in a run's record: its `checkpoint`, or else the name of its class."""
        return type(self).__name__ if self.checkpoint is None else str(self.checkpoint)

    def fingerprint(self) -> str:
        """Return a short id that is equal for runs on the same weights, by which a sweep's report groups them."""
        return self.source.fingerprint()

    def content_id(self) -> str:
        """Return an id that changes with any of the files that the model reads. Its options do not count.

        A book, a data set and a sweep reuse what they have stored for as long as this id stays the same. For a
        `Pretrained` model it covers the weights, the config and the `files`. For any other it covers the `source`, and
        everything in the folder that `checkpoint` names. If your model reads more, return
        `id_of_values(super().content_id(), other_id)`.
        """
        return id_of_values(self.source.content_id(), id_of_own_checkpoint(self.checkpoint) or self.record_name())


class AudioModel(Model):
    """The base class of a model whose codes a codec turns into sound.

    A direct subclass sets `request_type` to a subclass of `SoundRequest`, sets `codebooks`, `sampling`, `codec_type`
    and `codec`, and writes `plan` and `load`.
    """

    codec_type: ClassVar[type[CodecOption]]
    """The model's codec has this class, such as `Mimi` or a subclass of `TorchCodec`."""

    streams_codes: ClassVar[bool] = True
    """If this is true, the codes stream straight to the codec, so that any `TorchCodec` may stand in for it."""

    warm_up_text: ClassVar[str] = "Ready now."
    """A server speaks this text to warm the model up."""

    codec: CodecSpec
    """This `CodecSpec` describes the codes that the model makes, and says where its own codec is."""

    @cached_property
    def cache_sizes(self) -> tuple[int, int, int]:
        """These are the backbone's layers, KV heads and head size, by which memory is planned before any weights load.

        They are worked out by running `load` once on tensors that have no values, which also shows most mistakes early.
        A model whose `load` needs real values must set them, and any model that sets them starts a little sooner.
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
            if isinstance(decoder, ModuleDecoder):
                decoder.fuse(ops)
        placement.keep(bytes_of(decoder.weights))
        pass_rows = setup.codec_rows or codec.pass_rows
        if codec.most_frames is not None:
            return WholeCodec(decoder, own_stream, codec.most_frames)
        if isinstance(decoder, ModuleDecoder):
            return WindowedCodec(decoder, setup.graph, own_stream, setup.rows, pass_rows)
        sizes = codec.option.chunk_frames, pass_rows
        return StreamingCodec(decoder, ops, setup.graph, own_stream, *sizes, self.codec.takes_context)

    def served(self, defaults: Any) -> Any:
        """Return a server's default request, given its operator's. Raise an `InputError` if that can't be served."""
        return defaults

    def preload(self, defaults: Any, setup: Setup) -> Any:
        """Return a server's default request with its files read and encoded, so that no caller's request does that
        again.
        """
        return defaults

    def warm_up_request(self, defaults: Any) -> Any:
        """Return a server's warm-up request, which needs nothing from a caller and takes the most branches."""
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
    """A base class that opens a checkpoint with a `config.json` and safetensors, from the hub or a folder.

    Put it before `SpeechModel`, `Narrator` or `AudioModel` among a model's bases. The model then gets the hub, random
    weights, int8 and LoRA adapters. A subclass sets `default_checkpoint`, and writes `configure` and `open_files`.

    - `checkpoint` is a hub id or a folder, and `revision` pins a hub id to a commit, a branch or a tag.
    - `adapter` is the hub id or the folder of a LoRA adapter to merge. One that `checkpoint` holds is merged too.
    - `weights="random"` takes seeded random weights, and reads only the config.
    - `quantize="int8"` rounds the projections while they load.
    - `dummy` has a `checkpoint` and its `config`, so that random weights for that checkpoint need no download.
    """

    default_checkpoint: ClassVar[str]
    """The model opens this hub id or folder if it is given none."""

    files: ClassVar[abc.Sequence[str]] = ()
    """These files are downloaded beside the config and the weights, such as `JSON_TOKENIZER_FILES`."""

    optional_files: ClassVar[abc.Sequence[str]] = ()
    """These files are downloaded too if the checkpoint has them, such as `GENERATION_CONFIG`."""

    unused_tensors: ClassVar[str] = "(?!)"
    """Tensors whose names match this regular expression are ignored.

    Any other tensor that is missing or extra is an error.
    """

    tied_tensors: abc.Sequence[str] = ()
    """The files may hold either of these two tensors, or both."""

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
        """This is the `Checkpoint` that the model's files come from."""
        self.folder: Path | None = None
        """This folder holds the config. It is None for random weights whose config came from `dummy`."""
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
        """This `RawConfig` is the checkpoint's `generation_config.json`, and is empty if there is none."""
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
        """Read the config, and return the name and the shape of each tensor that it describes.

        The method is called before the weights are downloaded, and may be called twice.
        """

    @abstractmethod
    def open_files(self, folder: Path | None) -> None:
        """Open the tokenizer and the other `files` in this folder. With random weights, `folder` is None."""

    def find_weights(self) -> list[Path]:
        """Download the weights and the other files if need be, and return the paths of the safetensors files."""
        return self.origin.find_weights(*self.files, optional=self.optional_files)
