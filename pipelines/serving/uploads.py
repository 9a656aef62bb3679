"""Recordings that callers send: in a form, to be saved under a name, or inside a request, for that request alone."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ...components.audio.recording import decode_recording
from ...components.errors import InputError
from ...components.text.sentences import has_speech
from ...components.validation import Text, validate
from ..engine.messages import EncodeVoice
from ..speech.reference import LONGEST_RECORDING_SECONDS
from ..speech.voice import Voice
from .admission import Admission
from .errors import APIError, parse_object
from .request_log import current_caller
from .schemas import given, refuse_fields
from .served_model import ServedModel
from .speech import SpeechParser, names_model
from .voices import CLONE_FIELDS, Clone

MOST_UPLOADS = 64  # in memory at once
LARGEST_COUNTS_AS = 8  # of those
REMEMBERED_CLONES = 16  # an agent sends its recording with every sentence
FORM = "Send multipart/form-data with name, the file audio_sample, and its words in ref_text."
DATA_URI = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
RECORDING_KEY = re.compile(rb'"ref_audio"\s*:\s*"')
ResultT = TypeVar("ResultT")


class Uploads:
    """The recordings are decoded here, and their voices are encoded by a model's engine."""

    def __init__(self, admission: Admission, parser: SpeechParser) -> None:
        self._admission = admission
        self._parser = parser
        self._voices = parser.voices
        self._files = ThreadPoolExecutor(1, "stepgraph voices")
        self._clones: dict[tuple[ServedModel, bytes], Voice] = {}  # by a digest of their fields, oldest first

    async def receive(self, request: Request) -> str:
        """Save the voice of a form's recording, and return its name."""
        self._admission.check_ready()
        self._voices.cloner_for(self._parser.models[0])
        assert self._voices.folder is not None
        owner = current_caller.get().owner
        with self._room_for(_stated_size(request)):
            form, recording = await self._read_form(request)
            asked = self._parser.asked_model(form)
            model = self._voices.cloner_for(asked)
            if model is not asked and names_model(form, asked):
                message = f"model is '{asked.card.name}', which takes no recording. Give {model.card.name}."
                raise APIError(400, "cannot_clone", message, "model")
            name = await self._in_thread(self._voices.new_name, form.get("name"), owner)
            voice = await self._voice_of(model, "audio_sample", recording, form.get("ref_text"))
            await self._in_thread(self._voices.folder.save, name, owner, voice)
        return name

    async def read_body(self, request: Request) -> dict[str, Any]:
        """Return the body of a speech request. Only its `ref_audio` may take it past `serve.max_body_kb`."""
        most = self._admission.settings.max_body_kb * 2**10
        size = _stated_size(request)
        if not self._voices.cloners or (size is not None and size <= most):
            return parse_object(await request.body(), "The body")
        with self._room_for(size):
            data = await request.body()
        found = RECORDING_KEY.search(data, 0, most)
        if len(data) - (data.find(b'"', found.end()) - found.end() if found else 0) > most:
            message = f"But for any ref_audio, the body is over the limit of {most} bytes. Send a shorter text."
            raise APIError(413, "body_too_large", message)
        return parse_object(data, "The body")

    async def clone_in(self, body: dict[str, Any]) -> Clone | None:
        """Return the voice of a request's `ref_audio`. The recording is taken out of the body."""
        refuse_fields(body, ["speaker_embedding"], "this server takes none. Give the recording in ref_audio")
        fields = given(body, *CLONE_FIELDS)
        if not body.pop("ref_audio", None):
            refuse_fields({"ref_text": fields.get("ref_text") or None}, ["ref_text"], "ref_audio is not. Give both")
            return None
        uri = fields["ref_audio"]
        if not isinstance(uri, str) or not DATA_URI.match(uri):
            raise InputError(
                "ref_audio is not a data URI. Give data:audio/wav;base64,...: no path or URL is ever read."
            )
        model = self._voices.cloner_for(self._parser.asked_model(body))
        embeds = validate("x_vector_only_mode", fields.get("x_vector_only_mode", False), bool)
        transcript = None if embeds else fields.get("ref_text")
        with self._room_for(len(uri)):
            key = model, await asyncio.to_thread(_digest, uri, transcript)
            voice = self._clones.get(key)
            if voice is None:
                recording = await asyncio.to_thread(_bytes_in, uri)
                self._clones[key] = voice = await self._voice_of(model, "ref_audio", recording, transcript)
                if len(self._clones) > REMEMBERED_CLONES:
                    del self._clones[next(iter(self._clones))]
        return Clone(model, voice)

    async def _voice_of(self, model: ServedModel, field: str, recording: bytes, transcript: Any) -> Voice:
        """`field` holds the recording. With no transcript, the voice is any speaker's embedding alone."""
        card = model.card
        assert card.talker is not None
        has_words = has_speech(validate("ref_text", transcript, Text | None) or "")
        sound = await self._in_thread(decode_recording, field, recording, LONGEST_RECORDING_SECONDS)
        embeds = not has_words and card.talker.embedding_width is not None
        defaults = await model.defaults()
        try:
            words = transcript if has_words else ""
            request = type(defaults)(defaults.text, ref_audio=sound, ref_text=words, xvector_only=embeds)
            voice = await model.ask(EncodeVoice(request))
        except InputError as error:
            raise InputError(str(error).replace("input.ref_audio", field)) from None
        shortest = replace(defaults, voice=voice, ref_audio=None, ref_text=None, ref_pad_seconds=None, ref_trim=False)
        try:
            await model.check(shortest)
        except InputError:
            key, size = card.cache_size
            message = (
                f"ref_text has {len(transcript or '')} characters, which with the recording leave no room for speech "
                f"in this server's cache.{key} of {size}. Give a shorter recording, and only the words that it says."
            )
            raise APIError(400, "voice_too_long", message, "ref_text") from None
        return voice

    async def _in_thread(self, function: Callable[..., ResultT], *arguments: object) -> ResultT:
        """One thread decodes and saves, so that many uploads take the memory of one."""
        return await asyncio.get_running_loop().run_in_executor(self._files, function, *arguments)

    @contextmanager
    def _room_for(self, size: int | None) -> Iterator[None]:
        """Hold room for a recording of `size` bytes, or of a size that is not known."""
        admission = self._admission
        largest = admission.settings.max_upload_mb * 2**20
        count = 1 + (LARGEST_COUNTS_AS - 1) * (largest if size is None else size) // largest
        if admission.uploads + count > MOST_UPLOADS:
            raise APIError(429, "server_busy", "Too many voices are being prepared. Try again shortly.")
        admission.uploads += count
        try:
            yield
        finally:
            admission.uploads -= count

    async def _read_form(self, request: Request) -> tuple[dict[str, Any], bytes]:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise InputError(f"The body is not a form. {FORM}")
        parser = MultiPartParser(request.headers, request.stream(), max_files=2, max_fields=16)
        parser.spool_max_size = self._admission.settings.max_upload_mb * 2**20  # so that no recording touches the disk
        try:
            form = await parser.parse()
        except (MultiPartException, ValueError):
            raise InputError(f"The form can't be read. {FORM}") from None
        try:
            recording = form.get("audio_sample")
            if not isinstance(recording, UploadFile):
                raise InputError(f"audio_sample is missing, or no file. {FORM}")
            return dict(form), await recording.read()
        finally:
            await form.close()


def _stated_size(request: Request) -> int | None:
    stated = request.headers.get("content-length", "")
    return int(stated) if stated.isdecimal() else None


def _bytes_in(uri: str) -> bytes:
    try:
        return base64.b64decode(uri.partition(",")[2] + "==", b"-_")
    except ValueError:
        raise InputError("ref_audio is not valid base64. Encode the file's bytes again.") from None


def _digest(uri: str, transcript: Any) -> bytes:
    return hashlib.sha256(json.dumps(transcript).encode() + uri.encode(errors="replace")).digest()
