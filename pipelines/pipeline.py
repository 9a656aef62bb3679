"""A model on the engine: load once, `generate` or `stream` any number of requests, then `close`."""

import logging
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import torch

from ..components.cache.kv_cache import CacheOption, StaticCache
from ..components.codecs.base import CodecOption
from ..components.codecs.output import Output
from ..components.codecs.torch_codec import TorchCodec
from ..components.errors import GenerationError, InputError, StepgraphError, brief
from ..components.graph.placement import Placement
from ..components.graph.runner import build_together
from ..components.graph.step import GraphOption, WholeStep
from ..components.kernels.base import Kernels
from ..components.kernels.choice import AutoKernels, KernelsOption
from ..components.loading.weights import keeping_files_open
from ..components.runtime import device as devices
from ..components.runtime.memory import free_unused_memory
from ..components.runtime.rows import Rows
from ..components.runtime.streams import CudaStream, OnDemand
from ..components.sampling.adjusting import with_adjustment
from ..components.sampling.samplers import SamplerOption
from ..components.validation import validate, validated
from .engine.async_stream import AsyncStream
from .engine.live_text import LiveText
from .engine.loop import Engine
from .engine.memory import fit_pieces
from .engine.output import PostProcessor
from .engine.request_state import RequestState
from .engine.runner import ModelRunner
from .engine.stream import Stream
from .model import AudioModel, Model, Plan, Setup
from .request import Generation, Request, SoundRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PipelineInfo:
    """What a loaded pipeline really runs on."""

    checkpoint: str
    weights: str  # "checkpoint" or "random"
    weights_id: str  # equal for the same weights
    device: str
    device_name: str
    dtype: str
    graph: str
    cache: str
    kernels: str
    rows: int
    weight_bytes: int  # on the device
    streamed_bytes: int  # in host memory
    uploaded_bytes_per_frame: int
    weight_bytes_per_frame: float
    cache_bytes_per_position: int
    cache_positions: int  # the most that a token sees
    notices: tuple[str, ...]  # one for each fallback
    quantize: str | None = None
    # For "backbone" and "depth": the sizes of step, in tokens, at which the persistent kernel runs that stack.
    persistent: Mapping[str, Sequence[int]] = field(default_factory=dict)


RequestT = TypeVar("RequestT", bound=Request)
ResultT = TypeVar("ResultT")


class Pipeline(Generic[RequestT]):
    """Making a pipeline checks its settings and files. The device is touched only by `load` or the first request.

    Up to `rows` requests, or pieces of them, run at once.
    """

    name: ClassVar[str] = "custom"
    model_type: ClassVar[Any] = Model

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
        rows, dtype_name = validate("batch.rows", rows, Rows), devices.checked_dtype("dtype", dtype)
        self.device, device_notices = devices.choose_device(device)
        dtype, dtype_notices = devices.choose_dtype(dtype_name, self.device)
        self.notices = [*device_notices, *dtype_notices]  # of fallbacks so far; they are said at load
        if model is None or isinstance(model, str | os.PathLike):
            model = self.open_checkpoint() if model is None else self.open_checkpoint(model)
        self.model: Model = self._require("model", model, self.model_type)
        opened = None
        if isinstance(model, AudioModel):
            kind = TorchCodec if isinstance(codec, TorchCodec) and model.streams_codes else model.codec_type
            opened = self._require("codec", codec or model.codec_type(), kind).open(model.codec)
        elif codec is not None:
            raise InputError("This pipeline takes no codec. Leave it out.")
        self.sample_rate = opened.sample_rate if opened else 0
        self.channels = opened.channels if opened else 1
        parts = graph or WholeStep(), cache or StaticCache(), sampler or self.model.sampler
        self.setup = Setup(self.model, opened, *parts, self.device, dtype, rows, OnDemand(self.device))
        self._kernels = kernels or AutoKernels()
        self._loading = threading.Lock()
        self._engine: Engine | None = None
        self._info: PipelineInfo | None = None
        self._closed = False

    def open_checkpoint(self, *name: Any) -> Model:
        """The model in a hub id or a folder, or with no `name` the default one."""
        return self.model_type(*name)

    def request_from(self, inputs: Mapping[str, Any], **common: Any) -> RequestT:
        """The request for a command's `input.*` keys; a demo if they name nothing to generate."""
        kind: Any = self.model.request_type
        return kind(**self.model.demo(kind.read_files(inputs)), **common)

    def plan(self, request: RequestT) -> Plan:
        kind = self.model.request_type
        if not isinstance(request, kind):
            name = kind.__name__
            raise InputError(f"The request is {brief(request)}. Give a {name}, as in {name}({kind.example}).")
        return self.model.plan(request, self.setup)

    def check(self, request: RequestT) -> None:
        """Raise the `InputError` that `generate` would, without loading anything."""
        self.plan(request)

    def rate_of(self, request: RequestT) -> int:
        """Of its output."""
        return getattr(request, "sample_rate", None) or self.sample_rate

    def fit(self, request: RequestT, rows: bool) -> None:
        """Before loading, to run only `request`: drop what it can't reach, and suit the `rows` and graphs to it."""
        plan = self.plan(request)
        self.setup.cache = plan.cache or self.setup.cache
        if rows:
            self.setup.prefill_tokens = plan.prefill_tokens
            fit_pieces(self.setup, plan.pieces, request.max_frames or plan.typical_frames or 0)

    def load(self) -> Self:
        """Load the weights, compile the kernels and capture every graph. A second call does nothing."""
        _ = self.engine
        return self

    @property
    def info(self) -> PipelineInfo:
        if self._info is None:
            self.load()
        assert self._info is not None
        return self._info

    def stream(self, request: RequestT) -> Stream:
        """Start a request. Up to `rows` of them, or of their pieces, run as one batch, and the others wait."""
        return self.streams([request])[0]

    def astream(self, request: RequestT) -> AsyncStream:
        """As `stream`, for asyncio. The request is checked and started when it is first read."""

        def start() -> tuple[Stream, LiveText | None]:
            plan = self.plan(request)
            return self._start([request], [plan], paced=True)[0], plan.live_text

        return AsyncStream(start)

    @overload
    def generate(self, request: RequestT) -> Generation: ...

    @overload
    def generate(self, request: Sequence[RequestT]) -> list[Generation]: ...

    def generate(self, request: RequestT | Sequence[RequestT]) -> Generation | list[Generation]:
        """A request's whole output. A list of them is checked first, runs as a batch, and comes back in order."""
        several = isinstance(request, list | tuple)
        requests: Any = request if several else [request]
        if self.model.is_endless and any(getattr(each, "max_frames", 1) is None for each in requests):
            raise InputError("This model never ends by itself. Give max_frames, or read it through stream.")
        with ExitStack() as stack:
            generations = []
            for stream in list(map(stack.enter_context, self.streams(requests, paced=False))):
                chunks = list(stream)
                reason = stream.finish_reason or "cancelled"
                joined = Generation.join(chunks, stream.sample_rate, self.model.codebooks, reason)
                generations.append(replace(joined, phases=stream.phases))
        return generations if several else generations[0]

    def close(self) -> None:
        """Free the graphs, the state and the weights. Unfinished streams end with an error. Safe to repeat."""
        with self._loading:
            self._closed = True
            self.setup.encoders.release()
            if self._engine is not None:
                self._stop_with_us.detach()
                self._engine.release()
                self._engine = None
                free_unused_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def streams(self, requests: Sequence[RequestT], paced: bool = True) -> list[Stream]:
        """Check them all, then start them at one instant. Unless `paced` they wait for no reader."""
        plans = [self.plan(request) for request in requests]
        if any(plan.live_text and not isinstance(plan.live_text.source, Iterable) for plan in plans):
            raise InputError("The text is an async iterator, which only astream can read. Use astream.")
        streams = self._start(requests, plans, paced)
        for plan, stream in zip(plans, streams, strict=True):
            if plan.live_text is not None:
                plan.live_text.read_in_thread(stream.state)
        return streams

    def _start(self, requests: Sequence[RequestT], plans: Sequence[Plan], paced: bool) -> list[Stream]:
        news, streams = self.engine.news, []
        for request, plan in zip(requests, plans, strict=True):
            rate, post_processor = self.rate_of(request), None
            if isinstance(request, SoundRequest) and (request.trim_silence or rate != self.sample_rate):
                sizes = self.sample_rate, rate, self.model.codebooks
                post_processor = PostProcessor(*sizes, request.trim_silence, self.channels)
            state = RequestState(self.run_explained(plan.start), news, paced)
            streams.append(Stream(state, self, plan, rate, request.max_frames, post_processor))
        with self._loading:
            self._refuse_if_closed()
            assert self._engine is not None
            self._engine.submit([stream.state for stream in streams])
        return streams

    def _require(self, key: str, part: object, kind: type) -> Any:
        if not isinstance(part, kind):
            raise InputError(f"{key} is a {type(part).__name__}, and pipeline={self.name} needs a {kind.__name__}.")
        return part

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise StepgraphError("This pipeline is closed. Make a new one.")

    @property
    def engine(self) -> Engine:
        """It is loaded if need be."""
        with self._loading:
            self._refuse_if_closed()
            if self._engine is None:
                self._engine = self.run_explained(self._load_engine)
                # The thread holds the weights, so it ends with a pipeline that is dropped, and before Python does.
                self._stop_with_us = weakref.finalize(self, self._engine.stop)
                self._engine.start()
            return self._engine

    def run_explained(self, call: Callable[[], ResultT]) -> ResultT:
        """For work on the device: running out of memory gets a remedy."""
        self._refuse_if_closed()
        try:
            return call()
        except RuntimeError as error:
            explained = _explain(self.setup, error)
            if explained is error:
                raise
            traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
            raise explained from None

    def _load_engine(self) -> Engine:
        setup, model = self.setup, self.model
        kernels, kernel_notices = self._kernels.select(self.device, setup.dtype)
        with (stream := CudaStream(self.device, urgent=True)).active():
            notices = [*self.notices, *kernel_notices]
            if model.weights == "random":
                noise = "sound" if self.sample_rate else "text"
                notices.append(f"The weights are random, so the {noise} is noise. Speed is the same for any values.")
            if model.int8 and kernels.name == "torch" and self.device.type != "cpu":
                notices.append("Torch's kernels widen int8 weights for each product. That saves memory and costs time.")
            for notice in notices:
                log.warning(notice)
            ops, placement = with_adjustment(kernels, setup.sampler), Placement(self.device, setup.resident_gb)
            compiling = kernels.compiling(self.device) if self.device.type == "cuda" else nullcontext()
            runner, output = build_together(partial(_build, setup, ops, stream, placement), compiling)
            later_notices = [*placement.notices, *kernels.persistent_use.notices]
            for notice in later_notices:
                log.warning(notice)
            engine = Engine(setup, runner, output, partial(_explain, setup))
        devices.synchronize(self.device)
        self._info = PipelineInfo(
            checkpoint=model.record_name(),
            weights=model.weights,
            weights_id=model.fingerprint(),
            device=str(self.device),
            device_name=devices.device_name(self.device),
            dtype=devices.dtype_name(setup.dtype),
            graph=setup.graph.name,
            cache=setup.cache.name,
            kernels=kernels.name,
            rows=setup.rows,
            weight_bytes=placement.resident_bytes,
            streamed_bytes=placement.streamed_bytes,
            uploaded_bytes_per_frame=placement.uploaded_bytes * model.pattern.passes,
            weight_bytes_per_frame=runner.bytes_read + output.bytes_per_frame,
            cache_bytes_per_position=runner.cache.bytes_per_position,
            cache_positions=runner.cache.window,
            notices=(*notices, *later_notices),
            quantize="int8" if model.int8 else None,
            persistent=kernels.persistent_use.tokens,
        )
        return engine


def _build(setup: Setup, ops: Kernels, stream: CudaStream, placement: Placement) -> tuple[ModelRunner, Output]:
    with keeping_files_open():
        output = setup.model.load_output(setup, ops, placement, stream)
        runner = ModelRunner(setup, ops, stream, placement, output)
    if runner.rows.ring is not None:
        stream.synchronize()
        output.capture(runner.rows.ring)
    return runner, output


def _explain(setup: Setup, error: Exception) -> Exception:
    """Running out of memory gets a remedy, and any other error stays as it is."""
    if not isinstance(error, torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
        return error
    key, size = setup.cache.size
    sizes = f"batch.rows={setup.rows} and cache.{key}={size}"
    return GenerationError(f"{setup.device} ran out of memory with {sizes}. {setup.model.memory_remedy}")
