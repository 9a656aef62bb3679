"""Receiving a voice: a form in the shape of OpenAI's, and a turn on the one thread that encodes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ...components.errors import InputError
from .admission import Admission
from .errors import APIError
from .voices import Voices

MOST_UPLOADS = 8  # in memory at once
FORM = "Send multipart/form-data with name, the file audio_sample, and its words in ref_text."


class Uploads:
    def __init__(self, admission: Admission, voices: Voices) -> None:
        self._admission, self._voices = admission, voices
        self._encoding = ThreadPoolExecutor(1, "stepgraph voices")

    async def receive(self, request: Request) -> str:
        """Returns the saved voice's name."""
        self._admission.check_ready()
        self._voices.check_upload()
        if self._admission.uploads >= MOST_UPLOADS:
            raise APIError(429, "server_busy", f"{MOST_UPLOADS} voices are being prepared. Try again shortly.")
        self._admission.uploads += 1
        try:
            fields = await self._read(request)
            return await asyncio.get_running_loop().run_in_executor(self._encoding, self._voices.add, *fields)
        finally:
            self._admission.uploads -= 1

    async def _read(self, request: Request) -> tuple[object, bytes, object]:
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
