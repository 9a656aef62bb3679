"""Recordings that callers send: in a form, to be saved under a name, or inside a request, for that request alone."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ...components.errors import InputError
from ...components.validation import validate
from ..speech.voice import Voice
from .admission import Admission
from .errors import APIError, parse_object
from .schemas import given, refuse_fields
from .voices import CLONE_FIELDS, Voices

MOST_UPLOADS = 64  # in memory at once
LARGEST_COUNTS_AS = 8  # of those
REMEMBERED_CLONES = 16  # an agent sends its recording with every sentence
FORM = "Send multipart/form-data with name, the file audio_sample, and its words in ref_text."
DATA_URI = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
RECORDING_KEY = re.compile(rb'"ref_audio"\s*:\s*"')


class Uploads:
    def __init__(self, admission: Admission, voices: Voices) -> None:
        self._admission, self._voices = admission, voices
        self._encoding = ThreadPoolExecutor(1, "stepgraph voices")
        self._clones: dict[bytes, Voice] = {}  # by a digest of their fields, oldest first

    async def receive(self, request: Request) -> str:
        """Returns the saved voice's name."""
        self._admission.check_ready()
        self._voices.check_upload()
        with self._room_for(_stated_size(request)):
            fields = await self._read_form(request)
            return await asyncio.get_running_loop().run_in_executor(self._encoding, self._voices.add, *fields)

    async def read_body(self, request: Request) -> dict[str, Any]:
        """Of a speech request. Only its `ref_audio` may take it past `serve.max_body_kb`."""
        most, size = self._admission.settings.max_body_kb * 2**10, _stated_size(request)
        if not self._voices.are_cloned or (size is not None and size <= most):
            return parse_object(await request.body(), "The body")
        with self._room_for(size):
            data = await request.body()
        found = RECORDING_KEY.search(data, 0, most)
        if len(data) - (data.find(b'"', found.end()) - found.end() if found else 0) > most:
            message = f"But for any ref_audio, the body is over the limit of {most} bytes. Send a shorter text."
            raise APIError(413, "body_too_large", message)
        return parse_object(data, "The body")

    async def clone_in(self, body: dict[str, Any]) -> Voice | None:
        """The voice of a request's `ref_audio`. The recording is taken out of the body."""
        refuse_fields(body, ["speaker_embedding"], "this server takes none. Give the recording in ref_audio")
        fields = given(body, *CLONE_FIELDS)
        if not body.pop("ref_audio", None):
            refuse_fields({"ref_text": fields.get("ref_text") or None}, ["ref_text"], "ref_audio is not. Give both")
            return None
        uri = fields["ref_audio"]
        if not isinstance(uri, str) or not DATA_URI.match(uri):
            raise InputError("ref_audio is no data URI. Give data:audio/wav;base64,...: no path or URL is ever read.")
        self._voices.check_upload()
        embeds = validate("x_vector_only_mode", fields.get("x_vector_only_mode", False), bool)
        transcript, loop = None if embeds else fields.get("ref_text"), asyncio.get_running_loop()
        with self._room_for(len(uri)):
            key = await asyncio.to_thread(_digest, uri, transcript)
            return self._clones.get(key) or await loop.run_in_executor(
                self._encoding, self._clone, key, uri, transcript
            )

    def _clone(self, key: bytes, uri: str, transcript: Any) -> Voice:
        """In the encoding thread, which alone writes to the remembered ones."""
        if key not in self._clones:
            try:
                recording = base64.b64decode(uri.partition(",")[2] + "==", b"-_")
            except ValueError:
                raise InputError("ref_audio is not valid base64. Encode the file's bytes again.") from None
            self._clones[key] = self._voices.clone("ref_audio", recording, transcript)
            if len(self._clones) > REMEMBERED_CLONES:
                del self._clones[next(iter(self._clones))]
        return self._clones[key]

    @contextmanager
    def _room_for(self, size: int | None) -> Iterator[None]:
        """For a recording of `size` bytes, or of a size that is not known."""
        admission, largest = self._admission, self._admission.settings.max_upload_mb * 2**20
        count = 1 + (LARGEST_COUNTS_AS - 1) * (largest if size is None else size) // largest
        if admission.uploads + count > MOST_UPLOADS:
            raise APIError(429, "server_busy", "Too many voices are being prepared. Try again shortly.")
        admission.uploads += count
        try:
            yield
        finally:
            admission.uploads -= count

    async def _read_form(self, request: Request) -> tuple[object, bytes, object]:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise InputError(f"The body is no form. {FORM}")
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
            return form.get("name"), await recording.read(), form.get("ref_text")
        finally:
            await form.close()


def _stated_size(request: Request) -> int | None:
    stated = request.headers.get("content-length", "")
    return int(stated) if stated.isdecimal() else None


def _digest(uri: str, transcript: Any) -> bytes:
    return hashlib.sha256(json.dumps(transcript).encode() + uri.encode(errors="replace")).digest()
