"""How far a strategy's predictions are from those of the exact one, on the exact one's codes."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ...components.cache.kv_cache import MAX_CAPACITY, StaticCache
from ...components.errors import GenerationError
from ...components.graph.step import Eager, PerLayer
from ...components.kernels.base import KernelChoice
from ...components.kernels.choice import TorchKernels
from ...components.loading.weights import WeightReader
from ...components.sampling.divergence import Probe, Trace, compare
from ...components.tracking.tracker import Metrics
from ..engine.stream import Stream
from ..model import Setup
from ..network import Network
from ..pipeline import Pipeline
from ..request import Request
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
    setup, requests = pipeline.setup, requests[:: -(-len(requests) // MOST_REQUESTS)]
    steps = max(_steps_of(pipeline, request) for request in requests)
    with _quietly():
        baselines = _baselines.get(shared_as or "") or _baseline(setup, requests, steps)
        _baselines.clear()
        if shared_as is not None:
            _baselines[shared_as] = baselines
        own = {"graph": setup.graph, "cache": setup.cache, "dtype": setup.dtype, "rows": setup.rows}
        with _probed(setup, kernels, steps, setup.model.int8, own) as (probed, probe):
            traces = (_trace(probed, probe, [r] * rows, exact) for r, exact in zip(requests, baselines, strict=True))
            divergence, agreements, draws = torch.cat(list(map(compare, baselines, traces)), 1).numpy()
    if not draws.sum() or not divergence.sum() < torch.inf:
        raise GenerationError("The model made no finite prediction.")
    return with_interval("kl_divergence", divergence, draws) | {"top1_agreement": float(agreements.sum() / draws.sum())}


def _steps_of(pipeline: Pipeline, request: Request) -> int:
    if request.max_frames is None:
        return USUAL_STEPS
    return min(request.max_frames, -(-2 * request.max_frames // pipeline.plan(request).pieces))


def _baseline(setup: Setup, requests: Sequence[Request], steps: int) -> list[Trace]:
    """In float32, with the checkpoint's own weights, a cache that forgets nothing, plain kernels and no capture."""
    cache = StaticCache(capacity=min(setup.cache.capacity + steps * setup.model.pattern.passes, MAX_CAPACITY))

    def traces(graph: object) -> list[Trace]:
        exact = {"graph": graph, "cache": cache, "dtype": "float32"}
        with _probed(setup, TorchKernels(), steps, False, exact) as (probed, probe):
            if len(requests) == 1:
                probed.fit(requests[0], rows=False)
            return [_trace(probed, probe, [request], None) for request in requests]

    try:
        return traces(Eager())
    except GenerationError:
        if setup.device.type != "cuda":
            raise
    return traces(PerLayer(resident_gb=0))  # float32 may not fit the card, and streaming changes no value


@contextmanager
def _probed(
    setup: Setup, kernels: KernelChoice, steps: int, int8: bool, strategy: dict[str, Any]
) -> Iterator[tuple[Pipeline, Probe]]:
    probe, model = Probe(kernels, steps), copy.copy(setup.model)

    def load(reader: WeightReader) -> Network:
        network = setup.model.load(reader)
        for heads in (network.heads, network.first_stage):
            probe.allocate((n if h.output is None else h.output, h.linear.outputs) for n, h in enumerate(heads))
        return network

    vars(model).update(int8=int8, load=load)
    codec = setup.opened_codec and setup.opened_codec.option
    parts: dict[str, Any] = {"codec": codec, "kernels": probe, "sampler": setup.sampler, "device": setup.device}
    pipeline: Pipeline = Pipeline(model, **parts, **strategy)
    with pipeline:
        pipeline.setup.low_memory = setup.low_memory
        yield pipeline, probe


def _trace(pipeline: Pipeline, probe: Probe, copies: Sequence[Request], forced: Trace | None) -> Trace:
    """Each request is closed once its first piece is drawn: later pieces, and a song's sound, are not needed."""
    engine, streams = pipeline.engine, list[Stream]()

    def close_drawn(*_: object) -> None:
        for stream in streams:
            if stream.pieces or (stream.state.sequences and stream.state.sequences[0].halt_reason):
                stream.close()

    def around(stream: Stream) -> Stream:
        streams.append(stream)
        stream.on_wait = close_drawn
        return stream

    engine.settle()
    with engine.stream.active():
        probe.watch(copies[0].seed, forced)
    timed_batch(pipeline, copies, close_drawn, around)
    engine.settle()
    with engine.stream.active():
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
