"""How far a strategy's predictions are from those of the exact one, on the exact one's codes."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ...components.cache.options import MAX_CAPACITY, StaticCache
from ...components.errors import GenerationError
from ...components.graph.step import Eager, PerLayer, Segment
from ...components.kernels.base import Kernels
from ...components.kernels.choice import TorchKernels
from ...components.kernels.steps import KernelChoice
from ...components.loading.weights import WeightReader
from ...components.runtime.device import synchronize
from ...components.sampling.divergence import LATENTS, Probe, Trace, compare
from ...components.tracking.tracker import Metrics
from ..contract.latents import LatentDraw, LatentHead
from ..contract.model import Model
from ..contract.network import Network
from ..contract.request import Request
from ..engine.demand import LoneRequest
from ..engine.messages import Settle
from ..pipeline import Pipeline
from ..streams.stream import Stream
from .intervals import with_interval
from .measure import timed_batch

MOST_REQUESTS = 4  # evenly spaced among a task's
USUAL_STEPS = 256  # of a request with no `max_frames`
PACKAGE_LOG = logging.getLogger(__name__.partition(".")[0])

_baselines: dict[str, list[Trace]] = {}  # the newest, by its `shared_as`


def measure_divergence(
    pipeline: Pipeline, kernels: KernelChoice, requests: Sequence[Request], rows: int, shared_as: str | None = None
) -> Metrics:
    """Of a closed pipeline with these `kernels`, running `rows` copies of a request. Of a long text, the first piece.

    A probe can't join graphs that are captured, so the model is loaded again, and once more for the baseline.
    Calls with an equal `shared_as` have the same baseline, which is then made once.
    """
    setup = pipeline.setup
    requests = requests[:: math.ceil(len(requests) / MOST_REQUESTS)]
    steps = max(_steps_of(pipeline, request) for request in requests)
    with _quietly():
        baselines = _baselines.get(shared_as or "") or _baseline(pipeline, requests, steps)
        _baselines.clear()
        if shared_as is not None:
            _baselines[shared_as] = baselines
        own = {"graph": setup.graph, "cache": setup.cache, "dtype": setup.dtype, "rows": setup.rows}
        with _probed(pipeline, kernels, steps, pipeline.model.int8, own) as (probed, probe):
            traces = (_trace(probed, probe, [r] * rows, exact) for r, exact in zip(requests, baselines, strict=True))
            divergence, agreements, draws = torch.cat(list(map(compare, baselines, traces)), 1).numpy()
    if not draws.sum() or not divergence.sum() < torch.inf:
        raise GenerationError("The model made no finite prediction.")
    return with_interval("kl_divergence", divergence, draws) | {"top1_agreement": float(agreements.sum() / draws.sum())}


def _steps_of(pipeline: Pipeline, request: Request) -> int:
    if request.max_frames is None:
        return USUAL_STEPS
    return min(request.max_frames, -(-2 * request.max_frames // pipeline.prepare(request).outline.pieces))


def _baseline(pipeline: Pipeline, requests: Sequence[Request], steps: int) -> list[Trace]:
    """In float32, with the checkpoint's own weights, a cache that forgets nothing, plain kernels and no capture."""
    setup = pipeline.setup
    cache = StaticCache(capacity=min(setup.cache.capacity + steps * pipeline.model.pattern.passes, MAX_CAPACITY))

    def traces(graph: object) -> list[Trace]:
        exact = {"graph": graph, "cache": cache, "dtype": "float32"}
        with _probed(pipeline, TorchKernels(), steps, False, exact) as (probed, probe):
            if len(requests) == 1:
                probed.plan_memory(LoneRequest(probed.prepare(requests[0]).outline, chooses_rows=False))
            return [_trace(probed, probe, [request], None) for request in requests]

    try:
        return traces(Eager())
    except GenerationError:
        if setup.device.type != "cuda":
            raise
    return traces(PerLayer(resident_gb=0))  # float32 may not fit the card, and streaming changes no value


class ProbedPipeline(Pipeline[Request]):
    """A second pipeline of a model, whose kernels are a probe."""

    def __init__(self, model: Model, low_memory: bool, **parts: Any) -> None:
        self.low_memory = low_memory
        super().__init__(model, **parts)


class ProbedLatentHead(LatentHead):
    """A model's latent head, whose frames a probe keeps and replaces."""

    def __init__(self, head: LatentHead, probe: Probe) -> None:
        self._head = head
        self._probe = probe

    def segments(self, ops: Kernels, draw: LatentDraw) -> list[Segment]:
        force = partial(self._probe.force_latents, draw.out, draw.rows, draw.batch)
        return [*self._head.segments(ops, draw), Segment(force)]


@contextmanager
def _probed(
    original: Pipeline, kernels: KernelChoice, steps: int, int8: bool, strategy: dict[str, Any]
) -> Iterator[tuple[Pipeline, Probe]]:
    setup = original.setup
    probe = Probe(kernels, steps)
    model = copy.copy(original.model)

    def load(reader: WeightReader) -> Network:
        network = original.model.load(reader)
        for heads in (network.heads, network.first_stage):
            probe.allocate((head.output_at(index), head.linear.outputs) for index, head in enumerate(heads))
        if network.latent_head is not None:
            probe.allocate([(LATENTS, model.codebooks)])
            network.latent_head = ProbedLatentHead(network.latent_head, probe)
        return network

    vars(model).update(int8=int8, load=load)
    codec = setup.opened_codec and setup.opened_codec.option
    parts: dict[str, Any] = {"codec": codec, "kernels": probe, "sampler": setup.sampler, "device": setup.device}
    with ProbedPipeline(model, setup.low_memory, **parts, **strategy) as pipeline:
        yield pipeline, probe


def _trace(pipeline: Pipeline, probe: Probe, copies: Sequence[Request], forced: Trace | None) -> Trace:
    """Each request is closed once its first piece is drawn: later pieces, and a song's sound, are not needed."""
    streams: list[Stream] = []

    def close_drawn(*_: object) -> None:
        for stream in streams:
            drawing = [phase for phase in stream.phases if phase.draws_tokens]
            if stream.pieces or (drawing and drawing[-1].finish_reason is not None):
                stream.close()

    def around(stream: Stream) -> Stream:
        streams.append(stream)
        stream.on_wait = close_drawn
        return stream

    pipeline.load().client.call(Settle())
    with torch.inference_mode():
        probe.watch(copies[0].seed, forced)
    synchronize(pipeline.device)  # the engine works on another stream
    timed_batch(pipeline, copies, close_drawn, around)
    pipeline.client.call(Settle())
    with torch.inference_mode():
        return probe.trace()


@contextmanager
def _quietly() -> Iterator[None]:
    """The timed run has given the same warnings."""
    level = PACKAGE_LOG.level
    PACKAGE_LOG.setLevel(logging.ERROR)
    try:
        yield
    finally:
        PACKAGE_LOG.setLevel(level)
