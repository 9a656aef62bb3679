"""The Realtime API's sessions and items, as a speech request's fields and text."""

from collections.abc import Collection, Mapping
from typing import Any

from ...components.audio.formats import STREAM_FORMATS
from ...components.errors import InputError, brief, unknown_choice
from ...components.validation import Text, validate
from .errors import APIError
from .schemas import given, refuse_fields
from .voices import CLONE_FIELDS, DEFAULT

FORMAT_NAMES = {"audio/pcm": "pcm", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}
NO_AUDIO_INPUT = "this server only speaks, and takes no audio or images. Send text with conversation.item.create"
NO_TOOLS = "this server only speaks, and has no language model for tools or prompts. Leave it out"
IN_OUTPUT = ("voice", "speed", "output_audio_format", "response_format", "sample_rate")
NOT_HERE = ("stream", "stream_format", "marks", "word_timestamps", *CLONE_FIELDS)


def unsupported(param: str, why: str) -> APIError:
    return APIError(400, "unsupported_parameter", f"{param} is not supported: {why}.", param)


def options_from(key: str, config: Any, known_fields: Collection[str]) -> dict[str, Any]:
    """Of a session or a response. A speech request's extras, such as `seed` and `language`, can stand in it too."""
    config = _object(key, config)
    audio = _object(f"{key}.audio", config.get("audio") or {})
    heard, output = (_object(f"{key}.audio.{side}", audio.get(side) or {}) for side in ("input", "output"))
    if config.get("type") == "transcription" or given(heard, "transcription", "turn_detection", "noise_reduction"):
        raise unsupported(f"{key}.audio.input", NO_AUDIO_INPUT)
    for field in ("tools", "prompt", "tool_choice"):
        if config.get(field) and config[field] not in ("auto", "none"):
            raise unsupported(f"{key}.{field}", NO_TOOLS)
    if not isinstance(kinds := config.get("output_modalities") or ["audio"], list) or "audio" not in kinds:
        raise unsupported(f"{key}.output_modalities", 'a response is always sound, with its transcript. Give ["audio"]')
    refuse_fields(config, IN_OUTPUT, f"its place is {key}.audio.output, as voice, speed or format")
    refuse_fields(config, NOT_HERE, "only /v1/audio/speech and its socket take it")
    options = given(config, *(name for name in known_fields if name != "input")) | given(output, "voice", "speed")
    if (most := config.get("max_output_tokens")) is not None:
        options["max_frames"] = None if most == "inf" else most
    if output.get("format") is not None:
        chosen = _object(f"{key}.audio.output.format", output["format"])
        if (name := FORMAT_NAMES.get(str(chosen.get("type") or "audio/pcm"))) is None:
            raise unknown_choice(f"{key}.audio.output.format.type", chosen["type"], FORMAT_NAMES)
        options |= {"response_format": name, "sample_rate": chosen.get("rate")}
    return options


def output_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """What `audio.output` reports."""
    kind = next(kind for kind, name in FORMAT_NAMES.items() if name == options.get("response_format", "pcm"))
    rate = options.get("sample_rate") or (STREAM_FORMATS["pcm"].implied_rate if kind == "audio/pcm" else None)
    voice = options.get("voice") or DEFAULT
    return {
        "format": {"type": kind} | ({"rate": rate} if rate else {}),
        "voice": voice["id"] if isinstance(voice, dict) else voice,
    }


def text_of(key: str, item: Any) -> str:
    if (item := _object(key, item)).get("type", "message") != "message":
        raise unsupported(f"{key}.type", NO_TOOLS)
    if item.get("role") not in ("user", "assistant"):
        raise InputError(
            f"{key}.role is {brief(item.get('role'))}. Give user or assistant, and a style in instructions."
        )
    if not isinstance(parts := item.get("content"), list):
        raise InputError(f'{key}.content is {brief(parts)}. Give [{{"type": "input_text", "text": ...}}].')
    texts = []
    for part in (_object(f"{key}.content", part) for part in parts):
        if part.get("type") not in (None, "input_text", "output_text", "text") or given(part, "audio", "image_url"):
            raise unsupported(f"{key}.content", NO_AUDIO_INPUT)
        texts.append(validate(f"{key}.content.text", part.get("text"), Text))
    return " ".join(texts)


def _object(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{key} is {brief(value)}. Give an object.")
    return value
