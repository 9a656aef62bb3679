"""Checking a model of your own on a CPU, where a capture fails as it would on a GPU."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice, product
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .components.cache.options import Cache, FlashCache, StaticCache, WindowedCache
from .components.codecs.base import CodecOption
from .components.codecs.torch_codec import TorchCodec
from .components.errors import first_line
from .components.graph import placement
from .components.graph.step import Eager, PerLayer, PerStage, WholeStep
from .components.kernels.choice import TorchKernels
from .components.loading.weights import WeightReader
from .components.runtime.rows import Rows
from .components.sampling.noise import noise_key
from .components.sampling.samplers import Sampler
from .components.validation import Positive, validated
from .components.wording import counted
from .forced_ending import forced_ending
from .pipelines.contract.mistakes import CannotRehearseError
from .pipelines.contract.model import AudioModel, Model
from .pipelines.contract.network import Network
from .pipelines.contract.request import Request
from .pipelines.contract.results import Generation, unequal_codes
from .pipelines.contract.sequence import Sequence as ModelSequence
from .pipelines.engine.messages import Pacing
from .pipelines.pipeline import Pipeline
from .pipelines.streams.stream import Stream

__all__ = ["check_model"]

POLICIES = {
    "graph=eager": Eager(),
    "graph=whole_step": WholeStep(),
    "graph=per_stage": PerStage(),
    "graph=per_layer": PerLayer(),
    "graph=per_layer graph.resident_gb=0": PerLayer(resident_gb=0),
}
SOUND_TOLERANCE = 1e-4  # of full scale

Strategy = tuple[str, str, int]  # a policy, a cache and the rows


@validated()
def check_model(
    model: Model,
    requests: Sequence[Request] = (),
    *,
    codec: CodecOption | None = None,
    sampler: Sampler | None = None,
    cache: Cache | None = None,
    reference: Callable[[Any], ArrayLike] | None = None,
    ending: Sequence[int] | None = None,
    frames: Positive = 8,
    rows: Rows = 4,
    capacity: Positive = 512,
    exhaustive: bool = False,
) -> list[str]:
    """Check a model on a CPU, in float32, and return the names of the strategies that were run.

    Each graph policy, each cache and a batch must give the codes and the sound of
    `graph=eager cache=static batch.rows=1`. Otherwise the function raises an `AssertionError` that says what differs,
    and where. It uses the PyTorch kernels, and says nothing about speed.

    - `requests` are the requests to run, by default the model's demo. They are given other seeds, and lengths of up to
      `frames`.
    - `codec` and `sampler` replace the model's own. A `TorchCodec` is also compared with one decode of all its frames,
      which shows a `context` that is too short.
    - `cache` is a cache of your own, which is compared with its own eager run. Give it a window that fills.
    - `reference` is a function from a request to the right codes, `[frames, codebooks]`.
    - `ending` is needed for a network with `is_finished`, and holds the draws of a step that finishes it. The check
      makes the model end, and the model must keep every frame before that. A head's end id and a latent head's stop are
      found without help. If no ending is known, none is among the strategies that are returned.
    - `rows` is the size of the batch, which shrinks to one and uses a slot twice. A song takes only 1.
    - `capacity` is the size of the caches, in positions. It must hold each request.
    - `exhaustive` runs every combination. Otherwise one thing changes at a time, and then all three do.
    """
    if isinstance(model, AudioModel):
        codec = codec or model.codec_type()
    check = _Check(model, _varied(model, requests, frames, rows), codec, sampler)
    caches = (
        StaticCache(capacity=capacity),
        FlashCache(capacity=capacity),
        WindowedCache(window=capacity, capacity=capacity),
    )
    exact = check.strategies({f"cache={each.name}": each for each in caches}, rows, exhaustive)
    if reference is not None:
        for number, (request, own) in enumerate(zip(check.requests, exact, strict=True)):
            check.note("The reference", number, _codes_difference(own.codes, np.asarray(reference(request))))
    if cache is not None:
        check.strategies({f"cache={cache.name} (your own)": cache}, rows, exhaustive)
    with torch.inference_mode():
        network = model.load(WeightReader(model.source, torch.device("cpu"), torch.float32))
    if isinstance(model, AudioModel):
        check.faults += _faults_of_sizes(model, network)
    check.ending(network, ending, caches[0], rows)
    if isinstance(codec, TorchCodec):
        check.whole_decode(codec, caches[0])
    if check.faults:
        opening = f"{type(model).__name__} fails {counted(len(check.faults), 'check')}:"
        raise AssertionError("\n".join([opening, *check.faults]))
    return check.names


def _varied(model: Model, requests: Sequence[Request], frames: int, rows: int) -> list[Request]:
    """One more than the rows, so that a slot is used again, and the first is the longest."""
    given = requests or [model.request_type(**model.demo({}))]
    count = max(len(given), rows + 1)
    return [
        replace(request.cut_short(max(frames * (count - number) // count, 1)), seed=request.seed + number)
        for number, request in enumerate(islice(cycle(given), count))
    ]


def _faults_of_sizes(model: AudioModel, network: Network) -> Iterator[str]:
    """These mistakes do no harm in a short run on a CPU, but they do in a server or on a GPU."""
    sizes = network.backbone.cache_shape.sizes
    try:
        if tuple(model.cache_sizes) != sizes:
            yield f"cache_sizes: it is {tuple(model.cache_sizes)}, and the backbone has {sizes}. Leave it out"
    except CannotRehearseError as error:
        yield f"cache_sizes: {error}"


class _Check:
    def __init__(
        self, model: Model, requests: list[Request], codec: CodecOption | None, sampler: Sampler | None
    ) -> None:
        self.requests = requests
        self.names: list[str] = []
        self.faults: list[str] = []
        self._model = model
        self._parts: dict[str, Any] = {
            "codec": codec,
            "sampler": sampler,
            "kernels": TorchKernels(),
            "device": "cpu",
            "dtype": "float32",
        }

    def note(self, name: str, request: int, difference: str | None) -> bool:
        if difference is not None:
            self.faults.append(f"{name}: request {request} {difference}")
        return difference is not None

    def strategies(self, caches: dict[str, Cache], rows: int, exhaustive: bool) -> list[Generation]:
        """Returns the first one's output. If that one fails, nothing can be compared, and its error is raised."""
        exact: list[Generation] = []
        for policy, cache, size in dict.fromkeys(_strategies(list(caches), rows, exhaustive)):
            self.names.append(name := f"{policy} {cache} batch.rows={size}")
            try:
                with self._pipeline(graph=POLICIES[policy], cache=caches[cache], rows=size) as pipeline:
                    made = pipeline.generate(self.requests)
            except Exception as error:
                if not exact:
                    raise
                self._note_error(name, error)
                continue
            exact = exact or made
            for number, (own, right) in enumerate(zip(made, exact, strict=True)):
                if self.note(name, number, _difference(own, right)):
                    break
        return exact

    def ending(self, network: Network, outputs: Sequence[int] | None, cache: Cache, rows: int) -> None:
        """Have each request end just after the frames that it has made so far, alone and in a captured batch."""
        with self._pipeline(cache=cache) as pipeline:
            first = self._first_sequence(self.requests[0], pipeline)
        step = max(self.requests[0].max_frames or 1, first.prompt.fed_steps + 1) + first.pattern.delay
        forced = forced_ending(network, first, step, outputs)
        if forced is None:
            return
        sampler, frames = forced
        request = replace(self.requests[0], min_frames=1, max_frames=frames + 1, sampler=None)
        exact = None
        for policy, size in [("graph=eager", 1), ("graph=whole_step", rows)]:
            name = f"{policy} batch.rows={size} with an ending at step {step}"
            self.names.append(name)
            try:
                with self._pipeline(graph=POLICIES[policy], cache=cache, rows=size, sampler=sampler) as pipeline:
                    streams = pipeline.streams([request] * size, Pacing.WHOLE)
                    made = [stream.generation(list(stream)) for stream in streams]
            except Exception as error:
                self._note_error(name, error)
                continue
            exact = exact or made[0]
            for stream, own in zip(streams, made, strict=True):
                if self.note(name, 0, _ending_difference(stream, frames) or _difference(own, exact)):
                    break

    def whole_decode(self, codec: TorchCodec, cache: Cache) -> None:
        """A frame at a time, so that each is decoded with no more than the frames that the codec asks for."""
        self.names.append(name := "codec.chunk_frames=1 against the whole decode")
        narrow, frames = copy.copy(codec), codec.context + codec.lookahead + 4  # more than a window
        narrow.chunk_frames = 1
        request: Any = replace(self.requests[0], min_frames=frames, max_frames=frames)
        request = replace(request, sample_rate=None, trim_silence=False)
        with self._pipeline(codec=narrow, graph=Eager(), cache=cache) as pipeline, torch.inference_mode():
            with pipeline.stream(request) as stream:
                chunks = list(stream)
            first = self._first_sequence(request, pipeline)
            made = Generation.join(chunks, stream.sample_rate, self._model.codebooks, "end")
            codes, context = made.codes[: stream.pieces[0].frames], first.prompt.codec_context
            known = 0 if context is None else len(context)
            joined = torch.from_numpy(codes if context is None else np.concatenate([context, codes]))
            opened = pipeline.setup.codec
            decoder = opened.read_decoder(opened.reader(pipeline.device, torch.float32), 1)
            whole = decoder(joined[None], torch.tensor([noise_key(first.seed)]), torch.tensor([-known]))
        right = whole[0, known * codec.samples_per_frame :].squeeze(1).float().clamp(-1, 1).numpy()
        if difference := _sound_difference(made.audio[: len(right)], right, len(codes)):
            self.note(name, 0, f"{difference}. Raise the codec's context or its lookahead")

    def _note_error(self, name: str, error: Exception) -> None:
        self.faults.append(f"{name}: {type(error).__name__}: {first_line(error)}")

    def _first_sequence(self, request: Request, pipeline: Pipeline[Request]) -> ModelSequence:
        with torch.inference_mode():
            items = self._model.plan(request, pipeline.setup).start()
            return next(item for item in items if isinstance(item, ModelSequence))

    @contextmanager
    def _pipeline(self, **parts: Any) -> Iterator[Pipeline[Request]]:
        placement.log.addFilter(_is_not_about_streaming)
        try:
            with Pipeline[Request](self._model, **self._parts | parts) as pipeline:
                yield pipeline
        finally:
            placement.log.removeFilter(_is_not_about_streaming)


def _is_not_about_streaming(record: logging.LogRecord) -> bool:
    """The check chose `graph.resident_gb` itself, so its user has no use for a notice about that key."""
    return not record.getMessage().startswith("graph.resident_gb")


def _strategies(caches: Sequence[str], rows: int, exhaustive: bool) -> Iterator[Strategy]:
    eager, whole_step, *_ = POLICIES
    if exhaustive:
        yield from product(POLICIES, caches, (1, rows))
        return
    yield from product(POLICIES, caches[:1], [1])
    yield from product([eager], caches, [1])
    yield from [(eager, caches[0], rows), (whole_step, caches[-1], rows)]


def _ending_difference(stream: Stream, frames: int) -> str | None:
    piece = stream.pieces[0]
    if (piece.frames, piece.finish_reason) == (frames, "end"):
        return None
    return f"has {piece.frames} frames and the finish reason {piece.finish_reason!r}, and should end after {frames}"


def _difference(own: Generation, right: Generation) -> str | None:
    return _codes_difference(own.codes, right.codes) or _sound_difference(own.audio, right.audio, len(own.codes))


def _codes_difference(own: np.ndarray, right: np.ndarray) -> str | None:
    if own.shape[1:] == right.shape[1:]:
        for frame, codebook in np.argwhere(unequal_codes(own[: len(right)], right[: len(own)]))[:1]:
            codes = f"{own[frame, codebook]}, not {right[frame, codebook]}"
            return f"first differs at frame {frame}, codebook {codebook}: its code is {codes}"
    return None if own.shape == right.shape else f"has codes of {list(own.shape)}, not {list(right.shape)}"


def _sound_difference(own: np.ndarray, right: np.ndarray, frames: int) -> str | None:
    if own.shape != right.shape:
        return f"has sound of {list(own.shape)}, not {list(right.shape)}"
    errors = np.abs(own - right)
    for sample, *_ in np.argwhere(errors > SOUND_TOLERANCE)[:1]:
        frame = sample * frames // len(own)
        return f"has the same codes, but its sound differs from frame {frame} on, by up to {errors.max():.2g}"
    return None
