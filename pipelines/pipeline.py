"""What every pipeline has in common: load once, `generate` or `stream` any number of requests, then `close`."""

import gc
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch

from stepgraph.components.cache.static import StaticCache
from stepgraph.components.codecs.streaming import StreamingCodec
from stepgraph.components.errors import GenerationError, InputError, StepgraphError, brief, check_integer
from stepgraph.components.graph.policy import GraphPolicy, WholeStep
from stepgraph.components.kernels.base import KernelChoice, Kernels
from stepgraph.components.kernels.choice import AutoKernels
from stepgraph.components.runtime import device as devices
from stepgraph.components.runtime.lane import Lane
from stepgraph.components.sampling.noise import MAX_SEED
from stepgraph.components.sampling.samplers import Sampler, TopK
from stepgraph.pipelines.job import Chunk, Generation, Job
from stepgraph.pipelines.loop import FrameMaker, GenerationLoop
from stepgraph.pipelines.stream import Stream

log = logging.getLogger(__name__)

MAX_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class Request:
    """What any request can set. None is the pipeline's own."""

    seed: int = 0
    min_frames: int | None = None
    max_frames: int | None = None
    sampler: Sampler | None = None

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, MAX_SEED)
        if self.min_frames is not None:
            check_integer("min_frames", self.min_frames, 0)
        if self.max_frames is not None:
            check_integer("max_frames", self.max_frames, 1)
            if (self.min_frames or 0) > self.max_frames:
                raise InputError(f"min_frames is {self.min_frames}, above max_frames of {self.max_frames}. Lower it.")
        check_part("sampler", self.sampler, "first_values", "stepgraph.TopK()")


@dataclass(frozen=True)
class Parts:
    """What a pipeline puts on the device."""

    maker: FrameMaker
    codec: StreamingCodec
    weight_bytes: int
    cache_bytes_per_position: int


@dataclass(frozen=True)
class PipelineInfo:
    """What a loaded pipeline really runs on."""

    checkpoint: str
    weights: str  # "checkpoint" or "random"
    device: str
    device_name: str
    dtype: str
    graph: str
    cache: str
    kernels: str
    rows: int
    weight_bytes: int
    weight_bytes_per_frame: float
    cache_bytes_per_position: int
    notices: tuple[str, ...]  # one for each fallback


RequestT = TypeVar("RequestT", bound=Request)


class Pipeline(ABC, Generic[RequestT]):
    """Making a pipeline checks its settings and files. The device is touched only by `load` or the first request."""

    name: ClassVar[str]
    input_keys: ClassVar[tuple[str, ...]]  # those that `request_from` reads
    sample_rate: int
    codebooks: int
    _checkpoint: str
    _random_weights: bool

    def __init__(
        self,
        *,
        graph: GraphPolicy | None,
        cache: StaticCache | None,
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
    def _build(self, kernels: Kernels, dtype: torch.dtype, lane: Lane) -> Parts:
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
                self._free_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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
                notices.append("The weights are random, so the sound is noise. Speed does not depend on their values.")
            for notice in notices:
                log.warning(notice)
            parts = self._build(kernels, dtype, lane)
        loop = GenerationLoop(parts.maker, parts.codec, self._graph, lane, self.sample_rate)
        devices.synchronize(self.device)
        self._info = PipelineInfo(
            checkpoint=self._checkpoint,
            weights="random" if self._random_weights else "checkpoint",
            device=str(self.device),
            device_name=devices.device_name(self.device),
            dtype=devices.dtype_name(dtype),
            graph=self._graph.name,
            cache=self._cache.name,
            kernels=kernels.name,
            rows=self._rows,
            weight_bytes=parts.weight_bytes,
            weight_bytes_per_frame=loop.bytes_per_frame,
            cache_bytes_per_position=parts.cache_bytes_per_position,
            notices=tuple(notices),
        )
        return loop

    def _free_memory(self) -> None:
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    @contextmanager
    def _memory_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
                raise
            raise GenerationError(
                f"{self.device} ran out of memory with batch.rows={self._rows} and "
                f"cache.capacity={self._cache.capacity}. Lower them, or use a smaller model or a freer device."
            ) from None


def check_part(key: str, part: object, method: str, example: str) -> None:
    """From Python, a part is an object and not its option's name. None is the default one."""
    if part is not None and (isinstance(part, type) or not hasattr(part, method)):
        raise InputError(f"{key} is {brief(part)}. Give an object such as {example}.")
