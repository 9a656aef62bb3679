"""From the body of a speech request to the model that speaks it, and what that is asked."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from ...components.audio.formats import STREAM_FORMATS, check_rate
from ...components.errors import InputError
from ...components.sampling.overriding import SAMPLING_FIELDS
from ...components.text.breaks import seconds_of_breaks
from ...components.text.sentences import has_speech
from ...components.validation import Text, validate
from ..contract.live_text import LiveText
from ..contract.request import Request
from ..speech.cast import cast_fields
from .admission import Admission
from .errors import APIError
from .request_log import current_caller
from .schemas import COMMON_FIELDS, SpeechBody, local_fields, refuse_fields, request_fields
from .served_model import ServedModel
from .voices import CLONE_FIELDS, DEFAULT, Casting, Clone, Voices

NO_INSTRUCTIONS = "instructions were ignored: this checkpoint takes none"
LOCAL_FIELD = "that is a key of the command. A request has input, voice, instructions, ref_audio and ref_text"
RANDOM_WEIGHTS = "the weights are random, so the sound is noise"
OTHER_MODEL = "the model {} spoke, since {} does not have that voice"


@dataclass(frozen=True)
class Speech:
    """A checked body, but for its text."""

    model: ServedModel
    request: Any
    rate: int
    response_format: str
    speed: float
    as_events: bool
    whole: bool
    marks: bool
    warnings: tuple[str, ...]
    word_timestamps: bool

    def saying(self, text: str | LiveText) -> Request:
        return replace(self.request, text=text)


class SpeechParser:
    """Reads the requests for all the server's models that speak."""

    def __init__(self, admission: Admission) -> None:
        self.models = [model for model in admission.models if not model.card.is_steerable]
        self.voices = Voices(self.models, admission.settings)
        self._admission = admission
        self._local_fields = {
            model: [key for key in local_fields(model.card.request_type) if key not in ("voice", *CLONE_FIELDS)]
            for model in self.models
        }
        self.known_fields = {  # of a request, wherever they are sent
            *(field.name for field in fields(SpeechBody)),
            *COMMON_FIELDS,
            *SAMPLING_FIELDS,
            *(name for model in self.models for name in model.card.request_type.remote_fields()),
            *(name for names in self._local_fields.values() for name in names),
            *("input", "voice", "instructions", *CLONE_FIELDS),
            *["model"] * bool(admission.settings.models),
        }

    def describe(self, model: ServedModel) -> dict[str, Any]:
        """Return what a page needs to show only the fields that count, with the operator's values."""
        card = model.card
        talker = card.talker
        capabilities = {
            "cloning": card.clones,
            "cloning_without_text": talker is not None and talker.clones_without_text,
            "instructions": talker is not None and talker.takes_instruction,
            "languages": list(talker.languages) if talker else [],
            "text_limits": talker and talker.text_limits,
        }
        return {
            "capabilities": capabilities,
            "defaults": {"voice": self.voices.default_name(model), **card.page_defaults},
        }

    def asked_model(self, body: Mapping[str, Any]) -> ServedModel:
        return self._admission.model_named(body.get("model"), self.models)

    async def cast(self, body: Mapping[str, Any], clone: Clone | None = None, text: str = "") -> Casting:
        """Return the model that speaks a request. `clone` is what became of the body's `ref_audio`."""
        asked = self.asked_model(body)
        owner = current_caller.get().owner
        if clone is None:
            cast = partial(self.voices.cast_for_text, asked, _voice_name(body), text, owner)
        else:
            cast = partial(self.voices.cast, asked, _voice_name(body), clone, owner)
        return cast() if self.voices.folder is None else await asyncio.to_thread(cast)  # it may read files

    async def read(self, body: Mapping[str, Any], usual_format: str, clone: Clone | None = None) -> Speech:
        return await self.read_for(await self.cast(body, clone), body, usual_format)

    async def read_for(self, casting: Casting, body: Mapping[str, Any], usual_format: str) -> Speech:
        model = casting.model
        card = model.card
        options = SpeechBody.parse(body)
        name = options.response_format or usual_format
        refuse_fields(body, self._local_fields[model], LOCAL_FIELD)
        implied_rate = STREAM_FORMATS[name].implied_rate
        changes: dict[str, Any] = {"sample_rate": implied_rate} if implied_rate else {}
        changes |= request_fields(body, card) | dict(casting.fields)

        warnings = [RANDOM_WEIGHTS] if card.weights == "random" else []
        asked = self.asked_model(body)
        if model is not asked and names_model(body, asked):
            warnings.append(OTHER_MODEL.format(card.name, asked.card.name))
        instructions = body.get("instructions")
        if instructions is not None and has_speech(self.checked_text("instructions", instructions)):
            if card.talker is not None and card.talker.takes_instruction:
                changes["instruct"] = instructions
            else:
                warnings.append(NO_INSTRUCTIONS)

        defaults = await model.defaults()
        if card.talker is not None:  # for the <voice> tags in the text
            folders = self.voices.folder.folders_of(current_caller.get().owner) if self.voices.folder else []
            changes |= cast_fields(defaults, self._admission.settings.alias_names, folders)
        request = replace(defaults, **_with_room_for(changes, defaults))
        rate = card.rate_of(request)
        check_rate("sample_rate", name, rate)
        as_events = options.stream_format == "sse"
        whole = not (options.stream or as_events)
        if options.word_timestamps and not whole:
            refuse_fields(body, ["word_timestamps"], "only a whole response over HTTP has them. Send stream: false")
        return Speech(
            model,
            request,
            rate,
            name,
            options.speed,
            as_events,
            whole,
            options.marks,
            tuple(warnings),
            options.word_timestamps,
        )

    def checked_text(self, field: str, text: Any, before: int = 0) -> str:
        """Return a field's text, of which `before` characters have come already."""
        most = self._admission.settings.max_characters
        if text is None:
            raise InputError(f"{field} is missing. Give the text to say.")
        if isinstance(text, str) and before + len(text) > most:
            message = f"{field} has {before + len(text)} characters, over the limit of {most}. Split it."
            raise APIError(400, "string_above_max_length", message, field)
        return validate(field, text, Text)

    def check_silence(self, field: str, text: str) -> None:
        """Refuse a text whose breaks add up to too much, since a few characters could ask for hours of sound."""
        seconds = seconds_of_breaks(text)
        most = self._admission.settings.max_silence_s
        if seconds > most:
            raise InputError(f"{field} has breaks of {seconds:g} s in all, over the limit of {most:g}. Shorten them.")


def names_model(body: Mapping[str, Any], model: ServedModel) -> bool:
    """Whether a request asks for a model by its own name, and not by OpenAI's or by none."""
    return str(body.get("model")).strip().casefold() == model.card.name.casefold()


def _with_room_for(changes: dict[str, Any], defaults: Request) -> dict[str, Any]:
    """A caller's bound on the frames moves the operator's other one out of its way."""
    if defaults.min_frames and "max_frames" in changes:
        return {"min_frames": min(defaults.min_frames, changes["max_frames"])} | changes
    if defaults.max_frames and "min_frames" in changes:
        return {"max_frames": max(defaults.max_frames, changes["min_frames"])} | changes
    return changes


def _voice_name(body: Mapping[str, Any]) -> str:
    """OpenAI's custom voices come as `{"id": ...}`."""
    voice = body.get("voice")
    name = voice.get("id", voice) if isinstance(voice, Mapping) else voice
    if name is None or name == "":
        return DEFAULT
    return validate("voice", name, Text)
