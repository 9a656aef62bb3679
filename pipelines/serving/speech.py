"""From the body of a speech request to what the pipeline is asked."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from ...components.audio.encoding import Encoder
from ...components.audio.formats import STREAM_FORMATS, check_rate
from ...components.errors import InputError
from ...components.sampling.overriding import SAMPLING_FIELDS
from ...components.text.breaks import seconds_of_breaks
from ...components.text.sentences import has_speech
from ...components.validation import Text, validate
from ..contract.live_text import LiveText
from ..contract.model import AudioModel
from ..contract.request import Request
from ..engine.messages import Preload
from ..pipeline import Pipeline
from ..speech.model import SpeechModel
from ..speech.voice import Voice
from .errors import APIError
from .schemas import COMMON_FIELDS, FASTEST, SpeechBody, local_fields, refuse_fields, remote_fields, request_fields
from .settings import Settings
from .voices import CLONE_FIELDS, DEFAULT, Voices

WARM_UP_RATE = 24000
NO_INSTRUCTIONS = "instructions were ignored: this checkpoint takes none"
LOCAL_FIELD = "that is a key of the command. A request has input, voice, instructions, ref_audio and ref_text"
RANDOM_WEIGHTS = "the weights are random, so the sound is noise"


@dataclass(frozen=True)
class Speech:
    """A checked body, but for its text."""

    request: Any
    rate: int
    response_format: str
    speed: float
    as_events: bool
    whole: bool
    marks: bool
    warnings: tuple[str, ...]

    def saying(self, text: str | LiveText) -> Request:
        return replace(self.request, text=text)


class SpeechParser:
    """The operator's `inputs` and `common` keys are every request's defaults. Making it checks them."""

    def __init__(
        self, pipeline: Pipeline, settings: Settings, inputs: Mapping[str, Any], common: Mapping[str, Any]
    ) -> None:
        self._pipeline = pipeline
        self._settings = settings
        self._model = model = cast(AudioModel, pipeline.model)
        inputs = {**inputs, "text": model.warm_up_text, "text_file": None}
        self._defaults = model.served(pipeline.request_from(inputs, **common))
        self._takes_instructions = isinstance(model, SpeechModel) and model.takes_instruction
        self._local_fields = [key for key in local_fields(model.request_type) if key not in ("voice", *CLONE_FIELDS)]
        self.known_fields = (  # of a request, wherever they are sent
            *(field.name for field in fields(SpeechBody)),
            *(*COMMON_FIELDS, *SAMPLING_FIELDS, *remote_fields(model.request_type), *self._local_fields),
            *("input", "voice", "instructions", *CLONE_FIELDS),
        )
        self.voices = Voices(pipeline, settings, self._defaults)
        pipeline.check(model.warm_up_request(self._defaults))

    def prepare(self) -> Request:
        """Encode the operator's recordings once, so that no request reads a path. Returns one for the warm-up."""
        for name in STREAM_FORMATS:  # loading FFmpeg's libraries would hold up every stream
            Encoder(name, WARM_UP_RATE, FASTEST).write(np.zeros(WARM_UP_RATE, np.float32))
        self._defaults = self._pipeline.client.call(Preload(self._defaults))
        return self._model.warm_up_request(self._defaults)

    def describe(self) -> dict[str, Any]:
        """What a page needs to show only the fields that count, with the operator's values."""
        talker = self._model if isinstance(self._model, SpeechModel) else None
        capabilities = {
            "cloning": self.voices.are_cloned,
            "cloning_without_text": self.voices.are_cloned and talker is not None and bool(talker.embedding_width),
            "instructions": self._takes_instructions,
            "languages": list(talker.languages) if talker else [],
        }
        text = talker.demo_text if talker else self._model.demo({}).get("text")
        return {"capabilities": capabilities, "defaults": {"voice": self.voices.default_name, "input": text}}

    async def read(self, body: Mapping[str, Any], usual_format: str, clone: Voice | None = None) -> Speech:
        """Any `model` will do. `clone` is what became of the body's `ref_audio`."""
        if self.voices.are_cloned:  # it reads files
            return await asyncio.to_thread(self._read, body, usual_format, clone)
        return self._read(body, usual_format, clone)

    def _read(self, body: Mapping[str, Any], usual_format: str, clone: Voice | None) -> Speech:
        options = SpeechBody.parse(body)
        name = options.response_format or usual_format
        refuse_fields(body, self._local_fields, LOCAL_FIELD)
        fields = {"sample_rate": rate} if (rate := STREAM_FORMATS[name].implied_rate) else dict[str, Any]()
        fields |= request_fields(body, self._pipeline) | self.voices.fields_for(_voice_name(body), clone)
        warnings = [RANDOM_WEIGHTS] * (self._model.weights == "random")
        if body.get("instructions") is not None and has_speech(self.checked_text("instructions", body["instructions"])):
            fields |= {"instruct": body["instructions"]} if self._takes_instructions else {}
            warnings += [] if self._takes_instructions else [NO_INSTRUCTIONS]
        request = replace(self._defaults, **self._with_room_for(fields))
        rate = self._pipeline.rate_of(request)
        check_rate("sample_rate", name, rate)
        as_events = options.stream_format == "sse"
        whole = not (options.stream or as_events)
        return Speech(request, rate, name, options.speed, as_events, whole, options.marks, tuple(warnings))

    def checked_text(self, field: str, text: Any, before: int = 0) -> str:
        """`before` characters of it have come already."""
        most = self._settings.max_characters
        if text is None:
            raise InputError(f"{field} is missing. Give the text to say.")
        if isinstance(text, str) and before + len(text) > most:
            message = f"{field} has {before + len(text)} characters, over the limit of {most}. Split it."
            raise APIError(400, "string_above_max_length", message, field)
        return validate(field, text, Text)

    def check_silence(self, field: str, text: str) -> None:
        """Refuse a text whose breaks add up to too much, since a few characters could ask for hours of sound."""
        seconds = seconds_of_breaks(text)
        most = self._settings.max_silence_s
        if seconds > most:
            raise InputError(f"{field} has breaks of {seconds:g} s in all, over the limit of {most:g}. Shorten them.")

    def _with_room_for(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A caller's bound on the frames moves the operator's other one out of its way."""
        fewest, most = self._defaults.min_frames, self._defaults.max_frames
        if fewest and "max_frames" in fields:
            return {"min_frames": min(fewest, fields["max_frames"])} | fields
        if most and "min_frames" in fields:
            return {"max_frames": max(most, fields["min_frames"])} | fields
        return fields


def _voice_name(body: Mapping[str, Any]) -> str:
    """OpenAI's custom voices come as `{"id": ...}`."""
    voice = body.get("voice")
    name = voice.get("id", voice) if isinstance(voice, Mapping) else voice
    if name is None or name == "":
        return DEFAULT
    return validate("voice", name, Text)
