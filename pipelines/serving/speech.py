"""From the body of a speech request to what the pipeline is asked."""

from collections.abc import AsyncIterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from ...components.audio.encoding import FORMATS, Encoder, check_rate
from ...components.errors import InputError
from ...components.runtime.streams import OnDemand
from ...components.text.sentences import has_speech
from ...components.validation import Text, validate
from ..model import AudioModel
from ..pipeline import Pipeline
from ..request import Request
from ..speech.model import SpeechModel
from .errors import APIError
from .schemas import FASTEST, SpeechBody, request_fields
from .settings import Settings
from .voices import DEFAULT, Voices

WARM_UP_RATE = 24000
NO_INSTRUCTIONS = "instructions were ignored: this checkpoint takes none"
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
    warnings: tuple[str, ...]

    def saying(self, text: str | AsyncIterable[str]) -> Request:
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
        self.takes_live_text = model.takes_live_text
        self.voices = Voices(pipeline, settings, self._defaults)
        pipeline.check(model.warm_up_request(self._defaults))

    def prepare(self) -> Request:
        """Encode the operator's recordings once, so that no request reads a path. Returns one for the warm-up."""
        setup = self._pipeline.setup
        for name in FORMATS:  # loading FFmpeg's libraries would hold up every stream
            Encoder(name, WARM_UP_RATE, FASTEST).write(np.zeros(WARM_UP_RATE, np.float32))
        if self.voices.are_cloned:  # an upload must take neither the GPU's time nor its memory
            setup.encoders = OnDemand(torch.device("cpu"))
        self._defaults = self._pipeline.run_explained(partial(self._model.preload, self._defaults, setup))
        return self._model.warm_up_request(self._defaults)

    def read(self, body: Mapping[str, Any], usual_format: str) -> Speech:
        """Any `model` will do."""
        options = SpeechBody.parse(body)
        fields = request_fields(body, self._pipeline) | self.voices.fields_for(_voice_name(body))
        warnings = [RANDOM_WEIGHTS] * (self._model.weights == "random")
        if body.get("instructions") is not None and has_speech(self.checked_text("instructions", body["instructions"])):
            fields |= {"instruct": body["instructions"]} if self._takes_instructions else {}
            warnings += [] if self._takes_instructions else [NO_INSTRUCTIONS]
        request = replace(self._defaults, **self._with_room_for(fields))
        name, rate = options.response_format or usual_format, self._pipeline.rate_of(request)
        check_rate("sample_rate", name, rate)
        as_events = options.stream_format == "sse"
        return Speech(request, rate, name, options.speed, as_events, not (options.stream or as_events), tuple(warnings))

    def checked_text(self, field: str, text: Any, before: int = 0) -> str:
        """`before` characters of it have come already."""
        most = self._settings.max_characters
        if text is None:
            raise InputError(f"{field} is missing. Give the text to say.")
        if isinstance(text, str) and before + len(text) > most:
            message = f"{field} has {before + len(text)} characters, over the limit of {most}. Split it."
            raise APIError(400, "string_above_max_length", message, field)
        return validate(field, text, Text)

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
