"""A model on the engine: load once, `generate` or `stream` any number of requests, then `close`."""

import asyncio
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, overload

import torch

from ..components.cache.options import CacheOption, StaticCache
from ..components.codecs.base import Codec, CodecOption
from ..components.codecs.torch_codec import TorchCodec
from ..components.errors import InputError, brief
from ..components.graph.step import GraphOption, WholeStep
from ..components.kernels.choice import AutoKernels, KernelsOption
from ..components.runtime import device as devices
from ..components.runtime.rows import Rows
from ..components.runtime.streams import OnDemand
from ..components.sampling.samplers import SamplerOption
from ..components.validation import validate, validated
from .contract.model import AudioModel, Model
from .contract.request import Request
from .contract.results import Generation
from .contract.setup import Setup
from .engine.client import EngineClient, ThreadClient
from .engine.demand import Demand
from .engine.messages import Add, EncodeVoice, LoadModel, Pacing, PipelineInfo, PlanMemory
from .speech.request import SpeechRequest
from .speech.voice import Voice
from .streams.async_stream import AsyncStream
from .streams.completions import Completions
from .streams.prepared import PreparedRequest
from .streams.stream import OutputFormat, Stream

RequestT = TypeVar("RequestT", bound=Request)
PartT = TypeVar("PartT")

STARTED_TOGETHER = 40  # requests, whose prefill takes a GPU about as long as planning the next ones takes the host
ASYNCHRONOUS_DEVICES = ("cuda",)  # on others, a prefill would only put off the refusal of a later request


class Pipeline(Generic[RequestT]):
    """A model together with its codec, graph policy, cache, kernels and sampler.

    `Pipeline` itself runs any `Model`. `Talker`, `Dialogue`, `Music`, `Song` and `LM` are its subclasses for each kind
    of output. Making a pipeline checks its settings and the checkpoint's files, and never falls back to random weights.
    The device is touched only by `load` or the first request. A `with` block closes the pipeline at its end.

    - `model` is a model object or, for a subclass, a hub id or a folder.
    - `codec` is an object such as `Mimi` or a `TorchCodec`. By default it is the model's own.
    - `graph` is `WholeStep` (the default), `PerStage`, `PerLayer` or `Eager`.
    - `cache` is `StaticCache` (the default), `FlashCache`, `WindowedCache` or an `EvictingCache`.
    - `kernels` is `AutoKernels` (the default), `TritonKernels`, `NumbaKernels` or `TorchKernels`.
    - `sampler` is `TopK`, `TopP` or `Greedy`. By default it is the model's own.
    - `device` and `dtype` take the values of the command's keys of those names.
    - `rows` is how many requests, or pieces of them, run as one batch, up to 1,024. Further ones wait, and a free row
      goes to a request that has none before a long text gets another.

    The pipeline works in a thread of its own, and calls from several threads are safe. A failed request leaves it ready
    for the next. A loaded pipeline does not survive `fork`, so start other processes with the `spawn` method.
    """

    name: ClassVar[str] = "custom"
    model_type: ClassVar[Any] = Model
    low_memory = False  # a model that works in phases keeps only the running one's weights on the device

    @validated()
    def __init__(
        self,
        model: Model | str | os.PathLike | None = None,
        *,
        codec: CodecOption | None = None,
        graph: GraphOption | None = None,
        cache: CacheOption | None = None,
        kernels: KernelsOption | None = None,
        sampler: SamplerOption | None = None,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        rows: int = 1,
    ) -> None:
        rows = validate("batch.rows", rows, Rows)
        dtype_name = devices.checked_dtype("dtype", dtype)
        self.device, device_notices = devices.choose_device(device)
        dtype, dtype_notices = devices.choose_dtype(dtype_name, self.device)
        self.notices = [*device_notices, *dtype_notices]  # of fallbacks so far; they are reported at load

        if model is None:
            model = self.open_checkpoint()
        elif isinstance(model, str | os.PathLike):
            model = self.open_checkpoint(model)
        self.model: Model = self._require("model", model, self.model_type)
        """The model is the object that the pipeline runs."""
        self.model.check_members()
        opened_codec = self._open_codec(codec)
        usual_positions = self.model.usual_positions(opened_codec.frames_per_second if opened_codec else 0.0)
        self.sample_rate = opened_codec.sample_rate if opened_codec else 0
        """The sample rate is the codec's, in Hz. It is 0 for a pipeline that makes text."""
        self.channels = opened_codec.channels if opened_codec else 1
        """The sound has this many channels: 1, or 2 in stereo."""
        self.setup = Setup(
            own_sampling=self.model.sampling,
            opened_codec=opened_codec,
            graph=graph or WholeStep(),
            cache=(cache or StaticCache()).with_room_for(usual_positions),
            sampler=sampler or self.model.sampler,
            device=self.device,
            dtype=dtype,
            rows=rows,
            encoders=OnDemand(self.device),
            low_memory=self.low_memory,
        )
        self.client: EngineClient = ThreadClient(self.model, self.setup, kernels or AutoKernels())
        self._info: PipelineInfo | None = None
        # The engine's thread holds the weights, so it ends with a pipeline that is dropped, and before Python does.
        weakref.finalize(self, self.client.stop)

    def open_checkpoint(self, *name: Any) -> Model:
        """Return the model in a hub id or a folder, or with no `name` the default one."""
        return self.model_type(*name)

    def load(self) -> Self:
        """Load the weights, compile the kernels and capture every graph, and return the pipeline.

        Otherwise the first request does that. A second call does nothing.
        """
        info, memory_plan = self.client.call(LoadModel(tuple(self.notices)))
        if self._info is None:
            self.setup = memory_plan.applied_to(self.setup)
            self._info = info
        return self

    @property
    def info(self) -> PipelineInfo:
        """The info says what the pipeline really runs on, fallbacks included. Asking for it loads the pipeline.

        It has `checkpoint`, `weights`, `device`, `device_name`, `dtype`, `graph`, `cache`, `kernels`, `quantize` and
        `rows`. Its `notices` has a message for each fallback. Its `persistent` gives, for `"backbone"` and `"depth"`,
        the sizes of step at which the persistent kernel runs that stack.
        """
        if self._info is None:
            self.load()
        assert self._info is not None
        return self._info

    def check(self, request: RequestT) -> None:
        """Raise the `InputError` that `generate` would raise for a bad request, without loading anything."""
        self.prepare(request)

    def stream(self, request: RequestT | PreparedRequest) -> Stream:
        """Start a request, and return a `Stream` of its chunks."""
        return self.streams([request])[0]

    def astream(self, request: RequestT, pacing: Pacing = Pacing.STREAM) -> AsyncStream:
        """Return an `AsyncStream` of a request's chunks, which never blocks the event loop.

        The request is checked and started when the stream is first read. `pacing` is for the server's use.
        """
        return AsyncStream(partial(asyncio.to_thread, lambda: self._start([self.prepare(request)], pacing)[0]))

    @overload
    def generate(self, request: RequestT) -> Generation: ...

    @overload
    def generate(self, request: Sequence[RequestT]) -> list[Generation]: ...

    def generate(self, request: RequestT | Sequence[RequestT]) -> Generation | list[Generation]:
        """Run a request, and return its whole output as a `Generation`.

        A list of requests runs as a batch, and gives a list in the same order. If any of them is refused, the call
        raises that error at once, and gives nothing.
        """
        is_list = isinstance(request, list | tuple)
        requests = cast(Sequence[RequestT], request if is_list else [request])
        with ExitStack() as stack:
            streams = list(map(stack.enter_context, self.streams(requests, Pacing.WHOLE)))
            generations = [stream.generation(list(stream)) for stream in streams]
        return generations if is_list else generations[0]

    def as_completed(self, requests: Iterable[RequestT | PreparedRequest], pacing: Pacing = Pacing.BULK) -> Completions:
        """Run any number of requests with the rows kept full, and yield a `Completed` for each as it ends.

        The requests are read only as rows come free, so they can be a generator of any length. A request that is
        refused or fails has its error, and stops no other. Warnings are not logged, since each generation has its own.
        Closing the iterator, as a `with` block does, stops the requests that are left. `pacing` is for the tasks' use.
        """
        prepare = partial(self._prepare_to_read, pacing=pacing)
        return Completions(requests, self.setup.rows, prepare, partial(self._start_reading, pacing=pacing))

    def close(self) -> None:
        """Free the graphs, the state and the weights.

        Unfinished streams end with an error. It is safe to call twice.
        """
        self.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # The members below are for the tasks and the server.

    def request_from(self, inputs: Mapping[str, Any], **common: Any) -> RequestT:
        """Return the request for a command's `input.*` keys, which is a demo if they name nothing to generate."""
        kind = self.model.request_type
        return cast(RequestT, kind(**self.model.demo(kind.read_files(inputs)), **common))

    def rate_of(self, request: RequestT) -> int:
        """Return the sample rate of a request's output."""
        return getattr(request, "sample_rate", None) or self.sample_rate

    def prepare(self, request: Request | PreparedRequest) -> PreparedRequest:
        """Check and plan a request without loading anything. Starting the result does not plan it again."""
        if isinstance(request, PreparedRequest):
            return request
        kind = self.model.request_type
        if not isinstance(request, kind):
            name = kind.__name__
            raise InputError(f"The request is {brief(request)}. Give a {name}, as in {name}({kind.example}).")
        return PreparedRequest.by(self.client, request)

    def plan_memory(self, demand: Demand) -> None:
        """Before loading, suit the rows, the cache and the graphs to this work."""
        self.setup = self.client.call(PlanMemory(demand)).applied_to(self.setup)

    def encode_voice(self, request: SpeechRequest) -> Voice:
        """Encode the recording of a request for speech. It loads only the encoders."""
        return self.client.call(EncodeVoice(request))

    def streams(self, requests: Iterable[RequestT | PreparedRequest], pacing: Pacing = Pacing.STREAM) -> list[Stream]:
        """Start these requests as one batch, or none of them if any is refused.

        A GPU prefills the first groups of a wide batch while the host checks the later ones.
        """
        waiting = list(requests)
        is_wide = self._info is not None and self.setup.rows > STARTED_TOGETHER
        group = STARTED_TOGETHER if is_wide and self.device.type in ASYNCHRONOUS_DEVICES else max(len(waiting), 1)
        streams: list[Stream] = []
        with ExitStack() as unless_refused:
            for first in range(0, len(waiting), group):
                prepared = [self._prepare_to_read(request, pacing) for request in waiting[first : first + group]]
                started = self._start(prepared, pacing, more_follow=first + group < len(waiting))
                streams += map(unless_refused.enter_context, started)
            unless_refused.pop_all()
        return _with_texts_read(streams)

    def _prepare_to_read(self, request: Request | PreparedRequest, pacing: Pacing) -> PreparedRequest:
        """Prepare a request that is to be read outside asyncio."""
        prepared = self.prepare(request)
        if prepared.source is not None and not isinstance(prepared.source, Iterable):
            raise InputError("The text is an async iterator, which only astream can read. Use astream.")
        if not pacing.has_reader and self.model.is_endless and prepared.request.max_frames is None:
            raise InputError("This model never ends by itself. Give max_frames, or read it through stream.")
        return prepared

    def _start_reading(self, prepared: Sequence[PreparedRequest], pacing: Pacing) -> list[Stream]:
        return _with_texts_read(self._start(prepared, pacing))

    def _start(self, prepared: Sequence[PreparedRequest], pacing: Pacing, more_follow: bool = False) -> list[Stream]:
        if self._info is None:
            self.load()
        output = OutputFormat(self.sample_rate, self.channels, self.model.codebooks, self.model.code_dtype)
        streams = [Stream(self, self.client, each, pacing, output) for each in prepared]
        self.client.call(Add(tuple(stream.id for stream in streams), pacing, more_follow))
        return streams

    def _open_codec(self, option: CodecOption | None) -> Codec | None:
        model = self.model
        if not isinstance(model, AudioModel):
            if option is not None:
                raise InputError("This pipeline takes no codec. Leave it out.")
            return None
        kind = TorchCodec if isinstance(option, TorchCodec) and model.streams_codes else model.codec_type
        return self._require("codec", option or model.codec_type(), kind).open(model.codec)

    def _require(self, key: str, part: object, kind: type[PartT]) -> PartT:
        if not isinstance(part, kind):
            raise InputError(f"{key} is a {type(part).__name__}, and pipeline={self.name} needs a {kind.__name__}.")
        return part


def _with_texts_read(streams: list[Stream]) -> list[Stream]:
    """Start a thread for each of these streams whose text is live, and return them all."""
    for stream in streams:
        if stream.text_feed is not None:
            stream.text_feed.read_in_thread(cast(Iterable[str], stream.source))
    return streams
