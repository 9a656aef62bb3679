"""The OpenAPI schema of the HTTP routes. A field's type and bounds come from the class that checks it."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from ... import __version__
from ...components.audio.formats import STREAM_FORMATS
from ...components.sampling.samplers import OTHER_HEADS, SamplingValues, TopP
from .card import ModelCard
from .middleware import SPEECH_PATH, VOICES_PATH
from .schemas import COMMON_FIELDS, SpeechBody

Schema = dict[str, Any]

TEXT = {"type": "string"}
OBJECT = {"type": "object"}
BYTES = {"type": "string", "format": "binary"}
NUMBER = {"type": "number"}
TIMED_WORD = OBJECT | {"properties": {"word": TEXT, "start": NUMBER, "end": NUMBER}}
TIMED_WORDS = {"type": "array", "items": TIMED_WORD}
TIMED_SPEECH = OBJECT | {"properties": {"audio": TEXT, "content_type": TEXT, "duration": NUMBER, "words": TIMED_WORDS}}
MEANINGS = {
    "input": "The text to say, or a dialogue's script.",
    "model": "One of the names in /v1/models. A server of one model ignores it.",
    "voice": "One of the names in /v1/audio/voices.",
    "instructions": "A style, or the voice of a model that designs one.",
    "ref_audio": "A recording to clone for this request alone, as a data URI in base64.",
    "ref_text": "The words of that recording.",
    "x_vector_only_mode": "Whether to clone from the speaker's embedding alone.",
    "response_format": "The format of the sound. The default is mp3.",
    "stream_format": "With sse, the sound comes in server-sent events.",
    "speed": "The speed of the speech, at the same pitch.",
    "stream": "With false, the file is sent whole, with its true length.",
    "word_timestamps": "With stream false, the answer is JSON with the sound and the time of each word.",
    "seed": "The seed of the sampling. By default each request has a fresh one.",
}
ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["message", "type", "code"],
            "properties": {"message": TEXT, "type": TEXT, "param": {"type": ["string", "null"]}, "code": TEXT},
        }
    },
}
SOCKETS = (
    "OpenAPI does not describe WebSockets. The manual has /v1/audio/speech/stream, /v1/realtime and "
    "/v1/audio/music/stream."
)


def schema_of(cards: Sequence[ModelCard], needs_key: bool) -> Schema:
    """Return the schema of a server of these models."""
    no_key: Schema = {"security": []}
    paths = {
        "/v1/models": {"get": _operation("listModels", "List the models.")},
        "/v1/models/{name}": {"get": _operation("getModel", "Describe one model.", parameters=[_in("path", "name")])},
        "/v1/audio/models": {"get": _operation("listAudioModels", "List the models, as Open WebUI asks for them.")},
        "/health": {"get": _operation("getHealth", "Tell the server's state and its version.", **no_key)},
        "/ready": {"get": _operation("getReady", "Answer 200 while callers should be sent here.", **no_key)},
        "/metrics": {"get": _operation("getMetrics", "Give the figures for Prometheus.", {"text/plain": TEXT})},
    }
    speakers = [card for card in cards if not card.is_steerable]
    if speakers:
        paths = _speech_paths(speakers) | paths
    return {
        "openapi": "3.1.0",
        "info": {"title": "stepgraph", "version": __version__, "description": SOCKETS},
        "paths": paths,
        "components": {"schemas": {"Error": ERROR}, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}] if needs_key else [],
    }


def _speech_paths(cards: Sequence[ModelCard]) -> Schema:
    sounds: dict[str, Schema] = {each.media_type: BYTES for each in STREAM_FORMATS.values()}
    sounds["text/event-stream"] = TEXT
    sounds["application/json"] = TIMED_SPEECH
    speech = _body("application/json", _speech_fields(cards), ["input"])
    form = {"name": TEXT, "audio_sample": BYTES, "ref_text": TEXT, "model": TEXT}
    upload = _body("multipart/form-data", form, ["name", "audio_sample"])
    return {
        SPEECH_PATH: {"post": _operation("createSpeech", "Speak a text.", sounds, requestBody=speech)},
        VOICES_PATH: {
            "get": _operation("listVoices", "List the voices.", parameters=[_in("query", "model")]),
            "post": _operation("createVoice", "Save a recording's voice under a name.", requestBody=upload),
        },
        f"{VOICES_PATH}/{{name}}": {
            "delete": _operation("deleteVoice", "Delete a saved voice.", parameters=[_in("path", "name")])
        },
    }


def _speech_fields(cards: Sequence[ModelCard]) -> Schema:
    properties: Schema = dict.fromkeys(("input", "model", "instructions", "ref_audio", "ref_text"), TEXT)
    properties["voice"] = {"anyOf": [TEXT, {"type": "object", "properties": {"id": TEXT}}]}
    properties["x_vector_only_mode"] = {"type": "boolean"}
    for card in cards:
        properties |= _fields_of(card.request_type, [*COMMON_FIELDS, *card.request_type.remote_fields()])
    properties |= _fields_of(TopP, list(SamplingValues.__annotations__)) | dict.fromkeys(OTHER_HEADS, OBJECT)
    properties |= _fields_of(SpeechBody, [each.name for each in fields(SpeechBody) if each.name != "marks"])
    return {
        name: schema | {"description": MEANINGS[name]} if name in MEANINGS else schema
        for name, schema in properties.items()
    }


def _fields_of(kind: type, names: Sequence[str]) -> Schema:
    annotations = get_type_hints(kind, include_extras=True)
    return {name: TypeAdapter(annotations[name]).json_schema() for name in names}


def _body(media_type: str, properties: Schema, required: list[str]) -> Schema:
    schema = {"type": "object", "required": required, "properties": properties}
    return {"required": True, "content": {media_type: {"schema": schema}}}


def _in(place: str, name: str) -> Schema:
    return {"name": name, "in": place, "required": place == "path", "schema": TEXT}


def _operation(name: str, summary: str, answers: Mapping[str, Schema] | None = None, **more: object) -> Schema:
    content = {
        media_type: {"schema": schema} for media_type, schema in (answers or {"application/json": OBJECT}).items()
    }
    error = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    responses = {
        "200": {"description": "The request succeeded.", "content": content},
        "default": {"description": "The request was refused, or failed.", "content": error},
    }
    return {"operationId": name, "summary": summary, "responses": responses, **more}
