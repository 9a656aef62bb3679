"""The OpenAPI schema of the HTTP routes. A field's type and bounds come from the class that checks it."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from ... import __version__
from ...components.audio.formats import STREAM_FORMATS
from ...components.sampling.samplers import OTHER_HEADS, SamplingValues
from ..contract.request import Request
from . import openapi_texts as texts
from .middleware import SPEECH_PATH, VOICES_PATH
from .schemas import COMMON_FIELDS, SpeechBody

Schema = dict[str, Any]

TEXT = {"type": "string"}
OBJECT = {"type": "object"}
BYTES = {"type": "string", "format": "binary"}
NUMBER = {"type": "number"}
TIMED_WORD = OBJECT | {"properties": {"word": TEXT, "start": NUMBER, "end": NUMBER}}
TIMED_WORDS = {"type": "array", "items": TIMED_WORD}


def schema_of(speech_requests: Sequence[type[Request]], needs_key: bool) -> Schema:
    """Return the schema of a server whose models that speak take these kinds of request."""
    paths = _speech_paths(speech_requests) if speech_requests else {}
    key = {"type": "http", "scheme": "bearer", "description": texts.KEY}
    return {
        "openapi": "3.1.0",
        "info": {"title": "stepgraph", "version": __version__, "description": texts.SOCKETS},
        "paths": paths | _model_paths() | _status_paths(),
        "components": {"schemas": {"Error": _error()}, "securitySchemes": {"key": key}},
        "security": [{"key": []}] if needs_key else [],
    }


def _speech_paths(requests: Sequence[type[Request]]) -> Schema:
    speak = _operation("createSpeech", "Speak a text.", _speech_answer())
    speak["description"] = texts.SPEECH
    speak["requestBody"] = _body("application/json", _speech_fields(requests), ["input"])

    listing = _operation("listVoices", "List the voices.", _answer(texts.VOICES_ANSWER))
    listing["parameters"] = [_in("query", "model", "Only this model's voices are listed.")]

    form = {"name": TEXT, "audio_sample": BYTES, "ref_text": TEXT, "model": TEXT}
    saved = _answer("The answer has the new voice's `id` and `name`.")
    upload = _operation("createVoice", "Save a recording's voice under a name.", saved)
    upload["description"] = texts.UPLOAD
    upload["requestBody"] = _body(
        "multipart/form-data", _described(form, texts.UPLOAD_FIELDS), ["name", "audio_sample"]
    )

    deleted = _answer('The answer has the voice\'s `id`, and `"deleted": true`.')
    delete = _operation("deleteVoice", "Delete a saved voice.", deleted)
    delete["parameters"] = [_in("path", "name", "The saved voice of this name is deleted.")]
    return {
        SPEECH_PATH: {"post": speak},
        VOICES_PATH: {"get": listing, "post": upload},
        f"{VOICES_PATH}/{{name}}": {"delete": delete},
    }


def _model_paths() -> Schema:
    listing = _operation("listModels", "List the models.", _answer(texts.MODELS_ANSWER))
    one = _operation("getModel", "Describe one model.", _answer("The answer is the model's entry in `/v1/models`."))
    one["parameters"] = [_in("path", "name", "The model of this name is described.")]
    entries = _answer("The answer's `models` has the entries of `/v1/models`.")
    for_web_ui = _operation("listAudioModels", "List the models, as Open WebUI asks for them.", entries)
    return {"/v1/models": {"get": listing}, "/v1/models/{name}": {"get": one}, "/v1/audio/models": {"get": for_web_ui}}


def _status_paths() -> Schema:
    no_key: Schema = {"security": []}
    health = _operation("getHealth", "Check that the server is alive.", _answer(texts.HEALTH_ANSWER))
    ready = _operation("getReady", "Check that callers should be sent here.", _answer(texts.READY_ANSWER))
    figures = _answer("The answer is in Prometheus's text format, and sums over the server.", {"text/plain": TEXT})
    metrics = _operation("getMetrics", "Get the server's metrics.", figures)
    return {"/health": {"get": health | no_key}, "/ready": {"get": ready | no_key}, "/metrics": {"get": metrics}}


def _speech_fields(requests: Sequence[type[Request]]) -> Schema:
    properties: Schema = dict.fromkeys(("input", "model", "instructions", "ref_audio", "ref_text"), TEXT)
    properties["voice"] = {"anyOf": [TEXT, {"type": "object", "properties": {"id": TEXT}}]}
    properties["x_vector_only_mode"] = {"type": "boolean"}
    for request in requests:
        properties |= _fields_of(request, [*COMMON_FIELDS, *request.remote_fields()])
    properties |= _fields_of(SamplingValues, list(SamplingValues.__annotations__))
    properties |= dict.fromkeys(OTHER_HEADS, OBJECT)
    properties |= _fields_of(SpeechBody, [each.name for each in fields(SpeechBody) if each.name != "marks"])
    return _described(properties, texts.SPEECH_FIELDS)


def _speech_answer() -> Schema:
    timed = {"audio": TEXT, "content_type": TEXT, "duration": NUMBER, "words": TIMED_WORDS}
    contents: dict[str, Schema] = {each.media_type: BYTES for each in STREAM_FORMATS.values()}
    contents["text/event-stream"] = TEXT | {"description": texts.SPEECH_EVENTS}
    contents["application/json"] = {
        "type": "object",
        "description": texts.TIMED_SPEECH,
        "properties": _described(timed, texts.TIMED_SPEECH_FIELDS),
    }
    headers = {name: {"description": meaning, "schema": TEXT} for name, meaning in texts.SPEECH_HEADERS.items()}
    return _answer(texts.SPEECH_ANSWER, contents) | {"headers": headers}


def _error() -> Schema:
    code = TEXT | {"x-codes": [each._asdict() for each in texts.ERROR_CODES]}
    properties = {"message": TEXT, "type": TEXT, "param": {"anyOf": [TEXT, {"type": "null"}]}, "code": code}
    details = {
        "type": "object",
        "required": ["message", "type", "code"],
        "properties": _described(properties, texts.ERROR_FIELDS),
    }
    return {"type": "object", "description": texts.ERROR, "required": ["error"], "properties": {"error": details}}


def _fields_of(kind: type, names: Sequence[str]) -> Schema:
    annotations = get_type_hints(kind, include_extras=True)
    return {name: TypeAdapter(annotations[name]).json_schema() for name in names}


def _described(properties: Schema, meanings: Mapping[str, str]) -> Schema:
    """Return the fields with their meanings, in that order. Those that an outside model adds have none, and go last."""
    known = {name: properties[name] | {"description": meanings[name]} for name in meanings if name in properties}
    return known | {name: schema for name, schema in properties.items() if name not in known}


def _body(media_type: str, properties: Schema, required: list[str]) -> Schema:
    schema = {"type": "object", "required": required, "properties": properties}
    return {"required": True, "content": {media_type: {"schema": schema}}}


def _in(place: str, name: str, description: str) -> Schema:
    return {"name": name, "in": place, "required": place == "path", "description": description, "schema": TEXT}


def _answer(description: str, contents: Mapping[str, Schema] | None = None) -> Schema:
    contents = contents or {"application/json": OBJECT}
    return {"description": description, "content": {kind: {"schema": schema} for kind, schema in contents.items()}}


def _operation(name: str, summary: str, success: Schema) -> Schema:
    error = {"application/json": {"$ref": "#/components/schemas/Error"}}
    responses = {"200": success, "default": _answer("The request was refused, or failed.", error)}
    return {"operationId": name, "summary": summary, "responses": responses}
