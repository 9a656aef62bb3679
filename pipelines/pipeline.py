"""What every pipeline has in common: load once, `generate` or `stream` any number of requests, then `close`."""

import logging
import os
import threading
import traceback
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, overload

import torch

from ..components.cache.options import Cache, StaticCache
from ..components.errors import GenerationError, InputError, StepgraphError, check_integer, check_part
from ..components.graph.placement import Placement
from ..components.graph.policy import GraphPolicy, WholeStep
from ..components.kernels.base import KernelChoice, Kernels
from ..components.kernels.choice import AutoKernels
from ..components.runtime import device as devices
from ..components.runtime.memory import free_unused_memory
from ..components.runtime.rows import MAX_ROWS
from ..components.runtime.streams import CudaStream
from ..components.sampling.adjusting import check_same_adjustment, with_adjustment
from ..components.sampling.samplers import OTHER_HEADS, Sampler, TopK
from .engine.async_stream import AsyncStream
from .engine.live_text import LiveText
from .engine.loop import GenerationLoop
from .engine.phases import Phase
from .engine.postprocessing import PostProcessor
from .engine.request_state import RequestState
from .engine.sequence import Generation, Job
from .engine.stream import Stream
from .parts import Parts
from .request import Request, SoundRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A checked request."""

    start: Callable[[], Iterator[Job | None]]  # gives the source of its `RequestState`, and may touch the device
    pieces: int = 1  # as far as is known
    typical_frames: int | None = None  # of a text of several pieces
    live_text: LiveText | None = None
    kept_frames: int = 0  # open the output, and count against no bound
    steer: Callable[[Mapping[str, Any]], None] | None = None
    phases: Sequence[Phase] = ()  # of a request whose sound comes only after all its codes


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


class CheckpointModel(Protocol):
    checkpoint: str | os.PathLike
    weights: str
    int8: bool

    def __init__(self, checkpoint: str | os.PathLike) -> None: ...


ModelT = TypeVar("ModelT", bound=CheckpointModel)
RequestT = TypeVar("RequestT", bound=Request)
ResultT = TypeVar("ResultT")


class Pipeline(ABC, Generic[RequestT]):
    """Making a pipeline checks its settings and files. The device is touched only by `load` or the first request."""

    name: ClassVar[str]
    input_keys: ClassVar[tuple[str, ...]]  # those that `request_from` reads
    grouped_keys: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # a request has `GROUP.KEY` as `GROUP_KEY`
    times_words: ClassVar[bool] = False  # its chunks have timestamps
    channels: ClassVar[int] = 1
    silent_frames: ClassVar[int] = 0  # that open every stream
    command_frames: ClassVar[int | None] = None  # for an endless model: the command's default `max_frames`
    _other_heads: ClassVar[tuple[str, ...]] = ()
    _memory_remedy: ClassVar[str] = (
        "Lower them, stream layers with graph=per_layer graph.resident_gb=N, or use a smaller model or a freer device."
    )
    sample_rate: int  # 0 where it makes no sound
    codebooks: int
    _checkpoint: str
    _random_weights: bool
    _int8: bool

    def __init__(
        self,
        *,
        graph: GraphPolicy | None,
        cache: Cache | None,
        kernels: KernelChoice | None,
        sampler: Sampler | None,
        device: str | torch.device,
        dtype: str | torch.dtype,
        rows: int,
    ) -> None:
        check_integer("batch.rows", rows, 1, MAX_ROWS)
        check_part("graph", graph, "cut", "stepgraph.WholeStep()")
        check_part("cache", cache, "allocate", "stepgraph.StaticCache()")
        check_part("kernels", kernels, "select", "stepgraph.AutoKernels()")
        check_part("sampler", sampler, "first_values", "stepgraph.TopK()")
        self._dtype, self._rows = devices.checked_dtype("dtype", dtype), rows
        self._graph, self._cache = graph or WholeStep(), cache or StaticCache()
        self._kernels, self._sampler = kernels or AutoKernels(), sampler or TopK()
        self.device, self._device_notices = devices.choose_device(device)
        self._loading = threading.Lock()
        self._loop: GenerationLoop | None = None
        self._info: PipelineInfo | None = None
        self._closed = False

    @abstractmethod
    def request_from(self, inputs: dict[str, Any], **common: Any) -> RequestT:
        """The request for a command's `input.*` keys; a demo if they name nothing to generate."""

    @abstractmethod
    def _plan(self, request: RequestT) -> Plan:
        """Check a request, on the host alone."""

    @abstractmethod
    def _build(self, kernels: Kernels, dtype: torch.dtype, cuda_stream: CudaStream, placement: Placement) -> Parts:
        """Load the weights, allocate the state and capture all but the frame. Runs inside `cuda_stream`."""

    def check(self, request: RequestT) -> None:
        """Raise the `InputError` that `generate` would, without loading anything."""
        self._plan(request)

    def rate_of(self, request: RequestT) -> int:
        """Of its output."""
        return int(getattr(request, "sample_rate", None) or self.sample_rate)

    def fit_rows(self, request: RequestT) -> int:
        """Before loading: take as many rows as suit `request`, and return their number."""
        return self._rows

    def fit_cache(self, request: RequestT) -> None:
        """Before loading, for a pipeline that will run only `request`: drop the positions that it can't reach."""

    def load(self) -> Self:
        """Load the weights, compile the kernels and capture every graph. A second call does nothing."""
        self._loaded_loop()
        return self

    @property
    def info(self) -> PipelineInfo:
        if self._info is None:
            self.load()
        assert self._info is not None
        return self._info

    def stream(self, request: RequestT) -> Stream:
        """Start a request. Up to `rows` of them, or of their pieces, run as one batch, and the others wait."""
        return self._streams([request])[0]

    def astream(self, request: RequestT) -> AsyncStream:
        """As `stream`, for asyncio. The request is checked and started when it is first read."""

        def start() -> tuple[Stream, LiveText | None]:
            plan = self._plan(request)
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
        if self.command_frames and any(getattr(each, "max_frames", 1) is None for each in requests):
            raise InputError("This model never ends by itself. Give max_frames, or read it through stream.")
        with ExitStack() as stack:
            generations = []
            for stream in list(map(stack.enter_context, self._streams(requests, paced=False))):
                chunks = list(stream)
                reason = stream.finish_reason or "cancelled"
                joined = Generation.join(chunks, stream.sample_rate, self.codebooks, reason)
                generations.append(replace(joined, phases=stream.phases))
        return generations if several else generations[0]

    def close(self) -> None:
        """Free the graphs, the state and the weights. Unfinished streams end with an error. Safe to repeat."""
        with self._loading:
            self._closed = True
            if self._loop is not None:
                self._stop_with_us.detach()
                self._loop.release()
                self._loop = None
                free_unused_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_kind(self, key: str, part: object, kind: type[ResultT]) -> ResultT:
        if not isinstance(part, kind):
            raise InputError(f"{key} is a {type(part).__name__}, and pipeline={self.name} needs a {kind.__name__}.")
        return part

    def _take_model(self, given: object, kind: type[ModelT]) -> ModelT:
        """`given` is a `kind`, a hub id or a folder. What `info` says of the weights is noted here."""
        model = kind(given) if isinstance(given, str | os.PathLike) else self._check_kind("model", given, kind)
        self._checkpoint, self._random_weights = str(model.checkpoint), model.weights == "random"
        self._int8 = model.int8
        return model

    def _sampler_for(self, request: RequestT) -> Sampler:
        sampler = request.sampler or self._sampler
        check_same_adjustment(sampler, self._sampler)
        for head in OTHER_HEADS:
            key = next((key for key, value in getattr(sampler, head).items() if value is not None), None)
            if key is not None and head not in self._other_heads:
                raise InputError(
                    f"sampler.{head}.{key} is set, and pipeline={self.name} has no such head. Use sampler.{key}."
                )
        return sampler

    def _streams(self, requests: Sequence[RequestT], paced: bool = True) -> list[Stream]:
        plans = [self._plan(request) for request in requests]
        if any(plan.live_text and not isinstance(plan.live_text.source, Iterable) for plan in plans):
            raise InputError("The text is an async iterator, which only astream can read. Use astream.")
        streams = self._start(requests, plans, paced)
        for plan, stream in zip(plans, streams, strict=True):
            if plan.live_text is not None:
                plan.live_text.read_in_thread(stream._order)
        return streams

    def _start(self, requests: Sequence[RequestT], plans: Sequence[Plan], paced: bool) -> list[Stream]:
        """Hand the requests to the loop at one instant."""
        wake_loop, streams = self._loaded_loop().bell.ring, []
        for request, plan in zip(requests, plans, strict=True):
            rate, finisher = self.rate_of(request), None
            if isinstance(request, SoundRequest) and (request.trim_silence or rate != self.sample_rate):
                finisher = PostProcessor(self.sample_rate, rate, self.codebooks, request.trim_silence, self.channels)
            order = RequestState(self._explaining(plan.start), wake_loop, paced)
            max_frames = None if plan.phases else request.max_frames and request.max_frames + plan.kept_frames
            streams.append(Stream(order, self, rate, max_frames, finisher))
            streams[-1]._steer, streams[-1].phases = plan.steer, tuple(plan.phases)
        with self._loading:
            self._refuse_if_closed()
            assert self._loop is not None
            self._loop.submit([stream._order for stream in streams])
        return streams

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise StepgraphError("This pipeline is closed. Make a new one.")

    def _loaded_loop(self) -> GenerationLoop:
        with self._loading:
            self._refuse_if_closed()
            if self._loop is None:
                self._loop = self._explaining(self._start_loop)
                # The thread holds the weights, so it ends with a pipeline that is dropped, and before Python does.
                self._stop_with_us = weakref.finalize(self, self._loop.stop)
                self._loop.start()
            return self._loop

    def _start_loop(self) -> GenerationLoop:
        dtype, dtype_notices = devices.choose_dtype(self._dtype, self.device)
        cuda_stream = CudaStream(self.device, urgent=True)
        with cuda_stream.active():
            kernels, kernel_notices = self._kernels.select(self.device, dtype)
            notices = [*self._device_notices, *dtype_notices, *kernel_notices]
            if self._random_weights:
                noise = "sound" if self.sample_rate else "text"
                notices.append(
                    f"The weights are random, so the {noise} is noise. Speed does not depend on their values."
                )
            if self._int8 and kernels.name == "torch":
                notices.append(
                    "Torch's kernels widen int8 weights for each product: that saves memory, and costs time."
                )
            for notice in notices:
                log.warning(notice)
            placement = Placement(self.device, getattr(self._graph, "resident_gb", None))
            parts = self._build(with_adjustment(kernels, self._sampler), dtype, cuda_stream, placement)
            for notice in placement.notices:
                log.warning(notice)
        loop = GenerationLoop(parts, self._graph, cuda_stream, self.sample_rate, self.silent_frames, self._explainer())
        devices.synchronize(self.device)
        self._info = PipelineInfo(
            checkpoint=self._checkpoint,
            weights="random" if self._random_weights else "checkpoint",
            weights_id=parts.weights_id,
            device=str(self.device),
            device_name=devices.device_name(self.device),
            dtype=devices.dtype_name(dtype),
            graph=self._graph.name,
            cache=self._cache.name,
            kernels=kernels.name,
            rows=self._rows,
            weight_bytes=placement.resident_bytes,
            streamed_bytes=placement.streamed_bytes,
            uploaded_bytes_per_frame=placement.uploaded_bytes,
            weight_bytes_per_frame=loop.steps.bytes_read + parts.renderer.bytes_per_frame,
            cache_bytes_per_position=parts.maker.cache.bytes_per_position,
            cache_positions=parts.maker.cache.window,
            notices=(*notices, *placement.notices),
            quantize="int8" if self._int8 else None,
        )
        return loop

    def _explainer(self) -> Callable[[Exception], Exception]:
        return partial(_explain, self.device, self._rows, self._cache, self._memory_remedy)

    def _explaining(self, call: Callable[[], ResultT]) -> ResultT:
        try:
            return call()
        except RuntimeError as error:
            explained = self._explainer()(error)
            if explained is error:
                raise
            traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
            raise explained from None


def _explain(device: torch.device, rows: int, cache: Cache, remedy: str, error: Exception) -> Exception:
    """Running out of memory gets a remedy, and any other error stays as it is."""
    if not isinstance(error, torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
        return error
    key, size = cache.size
    return GenerationError(f"{device} ran out of memory with batch.rows={rows} and cache.{key}={size}. " + remedy)
