"""What a front end knows of a model, which lives in its engine's process."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from ...components.errors import InputError
from ...components.sampling.samplers import Sampler
from ..contract.model import AudioModel, Steerable
from ..contract.request import Request
from ..engine.messages import LeastGigabytes
from ..pipeline import Pipeline
from ..speech.model import SpeechModel
from ..speech.narrator import Narrator
from ..speech.voice import Voice
from ..streams.stream import OutputFormat


class OpenedModel(NamedTuple):
    """A pipeline that is not loaded, with the operator's keys, which are every request's defaults."""

    pipeline: Pipeline
    inputs: Mapping[str, Any]
    common: Mapping[str, Any]  # the request's keys that are not under `input`
    rows: int | None


class ModelSource(NamedTuple):
    """A model to serve. `open` is called in its engine's process, each time that the model is loaded."""

    name: str | None  # that the operator gave it
    open: Callable[[], OpenedModel]


@dataclass(frozen=True)
class TalkerCard:
    """What is known of a `SpeechModel`. Most fields are its members of the same names."""

    speakers: tuple[str, ...]
    languages: tuple[str, ...]
    takes_instruction: bool
    needs_voice: bool
    clones: bool
    needs_transcript: bool
    takes_saved_voices: bool
    embedding_width: int | None
    codebooks: int
    code_dtype: str
    text_limits: str | None

    @property
    def clones_without_text(self) -> bool:
        return self.clones and (self.embedding_width is not None or not self.needs_transcript)

    def can_speak(self, voice: Voice) -> bool:
        width = None if voice.embedding is None else len(voice.embedding)
        codes = voice.codes
        has_our_codes = codes is None or (codes.shape[1] == self.codebooks and codes.dtype == self.code_dtype)
        return self.takes_saved_voices and width == self.embedding_width and has_our_codes


@dataclass(frozen=True)
class ModelCard:
    """It is plain data, and holds for as long as the server runs, whether or not the model is loaded."""

    name: str  # by which callers ask for it
    pipeline: str
    weights: str
    is_on_gpu: bool
    least_gigabytes: float
    output: OutputFormat
    frames_per_second: float
    sampler: Sampler
    cache_size: tuple[str, int]  # the key that bounds a prompt, and its value
    defaults: Any  # a request, whose files have not been read
    page_defaults: Mapping[str, Any]  # that the page starts from
    is_endless: bool
    is_steerable: bool
    style_controls: tuple[str, ...]
    times_words: bool
    takes_live_text: bool
    needs_cloner: bool
    talker: TalkerCard | None

    @property
    def request_type(self) -> type[Request]:
        return type(self.defaults)

    @property
    def clones(self) -> bool:
        return self.talker is not None and self.talker.clones

    def rate_of(self, request: Request) -> int:
        return getattr(request, "sample_rate", None) or self.output.sample_rate


def card_of(name: str | None, opened: OpenedModel) -> ModelCard:
    """Check that the model can be served with the operator's keys, and describe it."""
    pipeline = opened.pipeline
    model = pipeline.model
    speaks = "text" in model.request_type.marks()
    if not isinstance(model, AudioModel) or not (speaks or isinstance(model, Steerable)):
        raise InputError(f"task=serve is for speech and for music that can be steered, not pipeline={pipeline.name}.")

    if isinstance(model, Steerable):
        given = pipeline.request_from(opened.inputs, **opened.common)
        defaults = model.served(given)
        page_defaults = _music_defaults(pipeline, model, given)
    else:
        inputs = {**opened.inputs, "text": model.warm_up_text, "text_file": None}
        defaults = model.served(pipeline.request_from(inputs, **opened.common))
        page_defaults = {"input": model.demo_text if isinstance(model, SpeechModel) else model.demo({}).get("text")}
    pipeline.check(model.warm_up_request(defaults))

    return ModelCard(
        name=name or PurePath(model.record_name()).name or pipeline.name,  # a folder's path is the server's business
        pipeline=pipeline.name,
        weights=model.weights,
        is_on_gpu=pipeline.device.type == "cuda",
        least_gigabytes=pipeline.client.call(LeastGigabytes(opened.rows or 1)) if name else 0.0,
        output=OutputFormat(pipeline.sample_rate, pipeline.channels, model.codebooks, model.code_dtype),
        frames_per_second=pipeline.setup.codec.frames_per_second,
        sampler=pipeline.setup.sampler,
        cache_size=pipeline.setup.cache.size,
        defaults=defaults,
        page_defaults=page_defaults,
        is_endless=model.is_endless,
        is_steerable=isinstance(model, Steerable),
        style_controls=tuple(model.style_controls) if isinstance(model, Steerable) else (),
        times_words=model.times_words,
        takes_live_text=isinstance(model, Narrator),
        needs_cloner=isinstance(model, Narrator) and model.needs_cloner,
        talker=_talker_card(model) if isinstance(model, SpeechModel) else None,
    )


def _talker_card(model: SpeechModel) -> TalkerCard:
    return TalkerCard(
        speakers=tuple(model.speakers),
        languages=tuple(model.languages),
        takes_instruction=model.takes_instruction,
        needs_voice=model.needs_voice,
        clones=model.clones,
        needs_transcript=model.needs_transcript,
        takes_saved_voices=model.codec.encodes,
        embedding_width=model.embedding_width,
        codebooks=model.codebooks,
        code_dtype=model.code_dtype,
        text_limits=model.text_limits,
    )


def _music_defaults(pipeline: Pipeline, model: Steerable, given: Request) -> dict[str, Any]:
    """Return the operator's controls. A style that names a file, which a caller could not give, is only told of."""
    values = {name: getattr(given, name) for name in given.remote_fields() if getattr(given, name) is not None}
    style = {name: values.pop(name) for name in model.style_controls if name in values}
    with suppress(InputError):
        model.check_remote(style)
        values |= style
    sampling = pipeline.setup.sampling_for(given)["main"]
    has_style = any(map(given.is_set, model.style_controls))
    return values | {"temperature": sampling.temperature, "top_k": sampling.top_k, "has_style": has_style}
