"""What every pipeline has in common: load once, `generate` or `stream` any number of requests, then `close`."""

import logging
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch

from stepgraph.components.cache.options import Cache, StaticCache
from stepgraph.components.errors import GenerationError, StepgraphError, check_integer, check_part
from stepgraph.components.graph.placement import Placement
from stepgraph.components.graph.policy import GraphPolicy, WholeStep
from stepgraph.components.kernels.base import KernelChoice, Kernels
from stepgraph.components.kernels.choice import AutoKernels
from stepgraph.components.runtime import device as devices
from stepgraph.components.runtime.lane import Lane
from stepgraph.components.runtime.memory import free_unused_memory
from stepgraph.components.runtime.rows import MAX_ROWS
from stepgraph.components.sampling.adjusting import check_same_adjustment, with_adjustment
from stepgraph.components.sampling.samplers import Sampler, TopK
from stepgraph.pipelines.job import Chunk, Generation, Job
from stepgraph.pipelines.loop import FrameMaker, GenerationLoop, Renderer
from stepgraph.pipelines.request import Request
from stepgraph.pipelines.stream import Stream

log = logging.getLogger(__name__)

RANDOM_WEIGHTS_FRAMES = 50  # random weights have no reason ever to end


@dataclass(frozen=True)
class Parts:
    """What a pipeline puts on the device."""

    maker: FrameMaker
    renderer: Renderer
    weights_id: str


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


RequestT = TypeVar("RequestT", bound=Request)


class Pipeline(ABC, Generic[RequestT]):
    """Making a pipeline checks its settings and files. The device is touched only by `load` or the first request."""

    name: ClassVar[str]
    input_keys: ClassVar[tuple[str, ...]]  # those that `request_from` reads
    sample_rate: int  # 0 where it makes no sound
    codebooks: int
    _output: str  # what it makes, as messages call it
    _checkpoint: str
    _random_weights: bool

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
    def _plan(self, request: RequestT) -> Job:
        """Check a request and turn it into a job, on the host alone."""

    @abstractmethod
    def _build(self, kernels: Kernels, dtype: torch.dtype, lane: Lane, placement: Placement) -> Parts:
        """Load the weights, allocate the state and capture all but the frame. Runs inside `lane`."""

    def check(self, request: RequestT) -> None:
        """Raise the `InputError` that `generate` would, without loading anything."""
        self._plan(request)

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
        """Start a request. Up to `rows` of them run as one batch, and the others wait their turn."""
        job = self._plan(request)
        self._loaded_loop().submit(job)
        return Stream(job, self._next_chunk)

    def generate(self, request: RequestT) -> Generation:
        with self.stream(request) as stream:
            chunks = list(stream)
        return Generation.join(chunks, self.sample_rate, self.codebooks, stream.finish_reason or "cancelled")

    def close(self) -> None:
        """Free the graphs, the state and the weights. Unfinished streams end with an error. Safe to repeat."""
        with self._loading:
            self._closed = True
            if self._loop is not None:
                self._loop.release()
                self._loop = None
                free_unused_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _sampler_for(self, request: RequestT) -> Sampler:
        check_same_adjustment(request.sampler or self._sampler, self._sampler)
        return request.sampler or self._sampler

    def _job(self, request: RequestT, prompt: Any, positions: int, own_min_frames: int, budget: int) -> Job:
        """For a prompt of `positions`, bounded by the request, or else the model's `budget`, and by the cache."""
        min_frames = own_min_frames if request.min_frames is None else int(request.min_frames)
        budget = max(RANDOM_WEIGHTS_FRAMES if self._random_weights else budget, min_frames)
        job = Job(prompt, request.seed, min_frames, int(request.max_frames or budget), positions)
        if request.max_frames is None and not self._random_weights:
            job.limit_warning = (
                f"The {self._output} was cut at the model's budget of {budget} frames. Raise max_frames."
            )
        if self._cache.limit is not None:
            remedy = "Shorten the text, raise cache.capacity, or use cache=windowed."
            job.stop_within(self._cache.limit, self._output, "the cache", remedy)
        return job

    def _next_chunk(self, job: Job) -> Chunk | None:
        """Streams reach the loop through here, so that one kept after `close` holds no device memory."""
        loop = self._loop
        if loop is not None:
            with self._memory_errors():
                loop.run_until_ready(job)
        if job.chunks:
            return job.chunks.popleft()
        if job.error is not None:
            raise job.error
        return None

    def _loaded_loop(self) -> GenerationLoop:
        with self._loading:
            if self._closed:
                raise StepgraphError("This pipeline is closed. Make a new one.")
            if self._loop is None:
                with self._memory_errors():
                    self._loop = self._start_loop()
            return self._loop

    def _start_loop(self) -> GenerationLoop:
        dtype, dtype_notices = devices.choose_dtype(self._dtype, self.device)
        lane = Lane(self.device, urgent=True)
        with lane.active():
            kernels, kernel_notices = self._kernels.select(self.device, dtype)
            notices = [*self._device_notices, *dtype_notices, *kernel_notices]
            if self._random_weights:
                noise = "sound" if self.sample_rate else "text"
                notices.append(
                    f"The weights are random, so the {noise} is noise. Speed does not depend on their values."
                )
            for notice in notices:
                log.warning(notice)
            placement = Placement(self.device, getattr(self._graph, "resident_gb", None))
            parts = self._build(with_adjustment(kernels, self._sampler), dtype, lane, placement)
            for notice in placement.notices:
                log.warning(notice)
        loop = GenerationLoop(parts.maker, parts.renderer, self._graph, lane, self.sample_rate)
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
            weight_bytes_per_frame=loop.bytes_per_frame,
            cache_bytes_per_position=parts.maker.cache.bytes_per_position,
            cache_positions=parts.maker.cache.window,
            notices=(*notices, *placement.notices),
        )
        return loop

    @contextmanager
    def _memory_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
                raise
            traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
            size = "cache.window" if self._cache.limit is None else "cache.capacity"
            raise GenerationError(
                f"{self.device} ran out of memory with batch.rows={self._rows} and "
                f"{size}={getattr(self._cache, 'window', self._cache.capacity)}. Lower them, stream layers with "
                "graph=per_layer graph.resident_gb=N, or use a smaller model or a freer device."
            ) from None
