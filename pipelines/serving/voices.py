"""The voices that callers can name: a checkpoint's speakers, saved and uploaded ones, and aliases."""

import asyncio
import logging
import os
import re
import threading
import unicodedata
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ...components.audio.recording import decode_recording
from ...components.errors import InputError, StepgraphError, brief
from ...components.files import user_path
from ...components.validation import Text, validate
from ..pipeline import Pipeline
from ..speech.model import SpeechModel
from ..speech.reference import LONGEST_SECONDS
from ..speech.voice import Voice
from .admission import Admission
from .errors import APIError
from .settings import Settings

log = logging.getLogger(__name__)

DEFAULT, SUFFIX = "default", ".safetensors"
OPENAI_NAMES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
)
NAME = re.compile(
    r"(?!(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))\w(?:[\w .-]{0,58}\w)?", re.IGNORECASE
)  # a file's, anywhere
CLONER_REMEDY = "Upload it to /v1/audio/voices, point it at a voice with serve.aliases, or choose from"
LISTED_NAMES = 30  # in a message
MOST_UPLOADS = 8  # in memory at once
FORM = "Send multipart/form-data with name, the file audio_sample, and its words in ref_text."


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Voices:
    """The folder is read anew for each request, so that replicas can share it, and the operator can add a file."""

    def __init__(self, pipeline: Pipeline, settings: Settings, defaults: Any) -> None:
        model = pipeline.model if isinstance(pipeline.model, SpeechModel) else None
        self._pipeline = pipeline
        self._cloner = model if model and model.clones else None
        self._speakers = {_folded(name): name for name in (model.speakers if model else ())}
        self._folder = user_path("serve.voices_dir", settings.voices_dir)
        self._most = settings.max_voices
        self._has_default = not (model and model.needs_voice) or any(map(defaults.is_set, ("voice", "ref_audio")))
        self._writing = threading.Lock()
        self._aliases = {_folded(name): target for name, target in (settings.aliases or {}).items()}
        if self._cloner and self._folder.exists() and not self._folder.is_dir():
            raise InputError(f"serve.voices_dir is '{settings.voices_dir}', which is a file. Give a folder.")
        self._check_aliases(settings.aliases or {})

    @property
    def are_cloned(self) -> bool:
        return self._cloner is not None

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._own_names(), *self._aliases]))

    def fields_for(self, name: str) -> dict[str, Any]:
        """What a request for this voice sets. `default`, and OpenAI's names until they are taken, set nothing."""
        saved, wanted = self._saved(), _folded(name)
        if wanted in OPENAI_NAMES and not any(wanted in names for names in (self._aliases, self._speakers, saved)):
            wanted = DEFAULT
        wanted = _folded(self._aliases.get(wanted, wanted))
        if wanted in self._speakers:
            return {"speaker": self._speakers[wanted], "voice": None}
        if wanted in saved:
            return {"voice": self._load(saved[wanted])}
        if wanted == DEFAULT and self._has_default:
            return {}
        known = ", ".join(self.names()[:LISTED_NAMES]) or "none yet"
        remedy = CLONER_REMEDY if self.are_cloned else "Choose one of"
        message = f"voice is {brief(name)}, which this server does not have. {remedy}: {known}."
        raise APIError(400, "voice_not_found", message, "voice")

    def check_upload(self) -> None:
        if self._cloner is None:
            message = "This server's model can't clone. To upload voices, serve one that can, such as a Base model."
            raise APIError(400, "cannot_clone", message)

    def add(self, name: Any, recording: bytes, transcript: Any) -> str:
        """It takes seconds of the CPU. With no transcript, the voice is any speaker's embedding alone."""
        assert self._cloner is not None
        validate("name", name, Text)
        name = unicodedata.normalize("NFC", name.strip())
        if not NAME.fullmatch(name) or _folded(name) == DEFAULT:
            raise InputError(f"name is {brief(name)}. Give up to 60 letters and digits, with spaces or .-_ between.")
        validate("ref_text", transcript, Text | None)
        with self._writing:
            saved = self._saved()
            if _folded(name) in saved or _folded(self._aliases.get(_folded(name), name)) != _folded(name):
                raise APIError(409, "voice_exists", f"name is {brief(name)}, which is taken. Choose another.", "name")
            if len(saved) >= self._most:
                message = f"The server holds its limit of {self._most} voices. Delete one."
                raise APIError(409, "too_many_voices", message)
            samples = decode_recording("audio_sample", recording, LONGEST_SECONDS)
            reference = {"ref_audio": samples, "ref_text": transcript or None}
            reference["xvector_only"] = not transcript and self._cloner.embedding_width is not None
            voice = self._pipeline.run_explained(partial(self._cloner.prepare_voice, self._pipeline.setup, **reference))
            try:
                voice.save(self._folder / f"{name}{SUFFIX}")
            except StepgraphError:  # its message has the caller's name for the voice
                raise StepgraphError(
                    f"Can't write in {self._folder}. Free some space, or fix its permissions."
                ) from None
        return name

    def delete(self, name: str) -> None:
        path = self._saved().get(_folded(name))
        if path is None:
            raise APIError(404, "voice_not_found", f"No uploaded voice is called {brief(name)}.", "voice")
        path.unlink(missing_ok=True)

    def _own_names(self) -> Sequence[str]:
        saved = sorted(path.name.removesuffix(SUFFIX) for path in self._saved().values())
        lists_default = self._has_default and (self.are_cloned or not self._speakers)
        return [*[DEFAULT] * lists_default, *self._speakers.values(), *saved]

    def _saved(self) -> dict[str, Path]:
        try:
            names = os.listdir(self._folder) if self._cloner else []  # noqa: PTH208 (several times quicker)
        except FileNotFoundError:
            names = []
        stems = (name.removesuffix(SUFFIX) for name in names if name.endswith(SUFFIX) and not name.startswith("."))
        return {_folded(stem): self._folder / f"{stem}{SUFFIX}" for stem in stems}

    def _load(self, path: Path) -> Voice:
        try:
            return Voice.load(path)
        except InputError:  # its message has a path of the server's
            message = "voice is saved in a file that can't be read. Delete it, and upload it again."
            raise APIError(400, "voice_damaged", message, "voice") from None

    def _check_aliases(self, aliases: Mapping[str, str]) -> None:
        known = [*self._own_names(), *[DEFAULT] * self._has_default]
        for name, target in aliases.items():
            if _folded(target) in map(_folded, known):
                continue
            problem = f"serve.aliases points {brief(name)} at {brief(target)}, which is no voice"
            if not self.are_cloned:
                raise InputError(f"{problem}. Choose one of: {', '.join(dict.fromkeys(known))}.")
            log.warning("%s until one is uploaded under that name.", problem)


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
