"""From the body of a speech request to what the pipeline is asked."""

from collections.abc import AsyncIterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...components.audio.encoding import FORMATS, Encoder, check_rate
from ...components.errors import InputError, check_choice, check_flag, check_number, check_text
from ...components.text.sentences import has_speech
from ..models.dia2.pipeline import Dialogue
from ..models.qwen3_tts.pipeline import DEMO_VOICE, Talker
from ..models.qwen3_tts.request import REFERENCE_KEYS, SpeechRequest
from ..models.qwen3_tts.voice import Voice
from ..request import Request
from .errors import APIError
from .schemas import common_fields, given
from .settings import Settings
from .voices import DEFAULT, Voices

SAMPLE_TEXT, WARM_UP_RATE = "Ready now.", 24000
SLOWEST, FASTEST = 0.25, 4.0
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
        self, pipeline: Talker | Dialogue, settings: Settings, inputs: Mapping[str, Any], common: Mapping[str, Any]
    ) -> None:
        self._pipeline, self._settings = pipeline, settings
        defaults: Any = pipeline.request_from({**inputs, "text": SAMPLE_TEXT, "text_file": None}, **common)
        self._defaults = defaults
        self._dummy: dict[str, Voice] = {}  # for a Base checkpoint with no default voice
        self.takes_live_text, self._takes_instructions = isinstance(pipeline, Talker), False
        if isinstance(pipeline, Talker):
            config = pipeline._model.config
            self._takes_instructions = config.takes_instruction
            if config.kind == "voice_design" and not defaults.instruct:
                self._defaults = replace(defaults, instruct=DEMO_VOICE)
            if config.kind == "base" and defaults.voice is None and defaults.ref_audio is None:
                self._dummy = {"voice": Voice(np.zeros(config.talker.width, np.float32))}
        self.voices = Voices(pipeline, settings, has_default=not self._dummy)
        pipeline.check(self.sample())

    def sample(self) -> Any:
        """For the warm-up."""
        return replace(self._defaults, **self._dummy)

    def prepare(self) -> None:
        """Encode the operator's recordings once, so that no request reads a path or runs an encoder on the device."""
        pipeline, defaults = self._pipeline, self._defaults
        for name in FORMATS:  # loading FFmpeg's libraries would hold up every stream
            Encoder(name, WARM_UP_RATE, FASTEST).write(np.zeros(WARM_UP_RATE, np.float32))
        if isinstance(pipeline, Dialogue):
            pipeline._prefixes.hold(defaults)
            return
        pipeline._clone_on_host()
        if defaults.reference is not None:
            blank = {key: getattr(SpeechRequest, key) for key in REFERENCE_KEYS}
            self._defaults = replace(defaults, **blank, voice=pipeline.prepare_voice(**vars(defaults.reference)))
        elif defaults.voice is not None:
            self._defaults = replace(defaults, voice=Voice.load(defaults.voice))

    def read(self, body: Mapping[str, Any], usual_format: str) -> Speech:
        """Any `model` will do, and unknown fields are passed over, as clients send those of other servers."""
        options = {"response_format": usual_format, "stream_format": "audio", "speed": 1.0, "stream": True}
        options |= given(body, *options)
        check_choice("response_format", options["response_format"], FORMATS)
        check_choice("stream_format", options["stream_format"], ("audio", "sse"))
        check_number("speed", options["speed"], SLOWEST, FASTEST)
        check_flag("stream", options["stream"])
        fields = common_fields(body, self._pipeline._sampler) | self.voices.fields_for(_voice_name(body))
        warnings = [RANDOM_WEIGHTS] * self._pipeline._random_weights
        if isinstance(self._pipeline, Talker):
            fields |= given(body, "language", "stream_text")
        else:
            fields |= given(body, "guidance_scale", "guidance_filter_k")
        if body.get("instructions") is not None and has_speech(self.checked_text("instructions", body["instructions"])):
            fields |= {"instruct": body["instructions"]} if self._takes_instructions else {}
            warnings += [] if self._takes_instructions else [NO_INSTRUCTIONS]
        request = replace(self._defaults, **self._with_room_for(fields))
        name, rate = str(options["response_format"]), self._pipeline.rate_of(request)
        check_rate("sample_rate", name, rate)
        as_events = options["stream_format"] == "sse"
        whole = not (options["stream"] or as_events)
        return Speech(request, rate, name, float(options["speed"]), as_events, whole, tuple(warnings))  # type: ignore[arg-type]

    def checked_text(self, field: str, text: Any, before: int = 0) -> str:
        """`before` characters of it have come already."""
        most = self._settings.max_characters
        if text is None:
            raise InputError(f"{field} is missing. Give the text to say.")
        if isinstance(text, str) and before + len(text) > most:
            message = f"{field} has {before + len(text)} characters, over the limit of {most}. Split it."
            raise APIError(400, "string_above_max_length", message, field)
        check_text(field, text)
        return text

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
    check_text("voice", name)
    return str(name)
