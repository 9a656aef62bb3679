"""The voices that callers can name: a checkpoint's speakers, saved and uploaded ones, and aliases."""

import logging
import os
import re
import threading
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...components.audio.recording import decode_recording
from ...components.errors import InputError, StepgraphError, brief
from ...components.files import user_path
from ...components.text.sentences import has_speech
from ...components.validation import Text, validate
from ..pipeline import Pipeline
from ..speech.model import SpeechModel
from ..speech.reference import LONGEST_SECONDS
from ..speech.voice import Voice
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
CLONER_REMEDY = "Upload a voice to /v1/audio/voices, point this name at one with serve.aliases, or choose from"
LISTED_NAMES = 30  # in a message
CLONE_FIELDS = ("ref_audio", "ref_text", "x_vector_only_mode", "speaker_embedding")  # as vLLM-Omni names them
RECORDED = ("voice", "ref_audio")  # the keys that give a request a cloned voice
JOINERS = "\u200c\u200d"  # part of the spelling in Persian and in Indic scripts


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _is_name(name: str) -> bool:
    """Vowel signs and other marks count as letters, which in `\\w` they do not."""
    rest = ("_" if unicodedata.category(each).startswith("M") or each in JOINERS else each for each in name[1:])
    return bool(NAME.fullmatch(name[:1] + "".join(rest))) and _folded(name) != DEFAULT


class Voices:
    """The folder is read anew for each request, so that replicas can share it, and the operator can add a file."""

    def __init__(self, pipeline: Pipeline, settings: Settings, defaults: Any) -> None:
        model = pipeline.model if isinstance(pipeline.model, SpeechModel) else None
        self._pipeline = pipeline
        self._cloner = model if model and model.clones else None
        self._takes_saved = model is not None and model.codec.encodes
        self._speakers = {_folded(name): name for name in (model.speakers if model else ())}
        self._folder = user_path("serve.voices_dir", settings.voices_dir)
        self._most = settings.max_voices
        self._has_default = not (model and model.needs_voice) or any(map(defaults.is_set, RECORDED))
        self._defaults = defaults
        self._writing = threading.Lock()
        self._aliases = {_folded(name): target for name, target in (settings.aliases or {}).items()}
        if self._takes_saved and self._folder.exists() and not self._folder.is_dir():
            raise InputError(f"serve.voices_dir is '{settings.voices_dir}', which is a file. Give a folder.")
        self._check_aliases(settings.aliases or {})

    @property
    def are_cloned(self) -> bool:
        return self._cloner is not None

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._own_names(), *self._aliases]))

    @property
    def default_name(self) -> str | None:
        """The operator's speaker, if that is all there is to the default voice. None if there is no default."""
        if DEFAULT in self._aliases:
            return DEFAULT
        if self._speakers and self._defaults.is_set("speaker") and not any(map(self._defaults.is_set, RECORDED)):
            return self._speakers.get(_folded(str(self._defaults.speaker)), DEFAULT)
        return DEFAULT if self._has_default else None

    def listing(self) -> list[dict[str, Any]]:
        saved = self._saved()
        return [
            {"id": name, "name": name} | ({"saved": True} if _folded(name) in saved else {}) for name in self.names()
        ]

    def fields_for(self, name: str, clone: Voice | None) -> dict[str, Any]:
        """What a request for this voice sets. `default`, and OpenAI's names until they are taken, set nothing.

        OpenAI's client must name a voice, so beside a `clone` only a name that means another recording is refused.
        """
        saved, wanted = self._saved(), _folded(name)
        if clone is not None:
            if wanted in saved and wanted not in OPENAI_NAMES:
                raise InputError(f"voice is {brief(name)}, a saved voice, and ref_audio is set too. Give one of them.")
            return {"voice": clone} | ({"speaker": self._speakers[wanted]} if wanted in self._speakers else {})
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
            message = "This server's model can't clone. To use a recording, serve one that can, such as a Base model."
            raise APIError(400, "cannot_clone", message)

    def add(self, name: Any, recording: bytes, transcript: Any) -> str:
        """It takes seconds of the CPU."""
        validate("name", name, Text)
        name = unicodedata.normalize("NFC", name.strip())
        if not _is_name(name):
            raise InputError(f"name is {brief(name)}. Give up to 60 letters and digits, with spaces or .-_ between.")
        if _folded(name) in OPENAI_NAMES or _folded(name) in self._speakers:
            message = (
                f"name is {brief(name)}, which is taken by a built-in voice. Choose another; "
                "the operator can point that name at it with serve.aliases."
            )
            raise APIError(409, "voice_exists", message, "name")
        with self._writing:
            saved = self._saved()
            if _folded(name) in saved or _folded(self._aliases.get(_folded(name), name)) != _folded(name):
                raise APIError(409, "voice_exists", f"name is {brief(name)}, which is taken. Choose another.", "name")
            if len(saved) >= self._most:
                message = f"The server holds its limit of {self._most} voices. Delete one."
                raise APIError(409, "too_many_voices", message)
            voice = self.clone("audio_sample", recording, transcript)
            try:
                voice.save(self._folder / f"{name}{SUFFIX}")
            except StepgraphError:  # its message has the caller's name for the voice
                raise StepgraphError(
                    f"Can't write in {self._folder}. Free some space, or fix its permissions."
                ) from None
        return name

    def clone(self, field: str, recording: bytes, transcript: Any) -> Voice:
        """`field` holds the recording. With no transcript, the voice is any speaker's embedding alone."""
        assert self._cloner is not None
        pipeline = self._pipeline
        has_words = has_speech(validate("ref_text", transcript, Text | None) or "")
        sound = decode_recording(field, recording, LONGEST_SECONDS)
        embeds = not has_words and self._cloner.embedding_width is not None
        words = transcript if has_words else ""
        try:
            request = self._cloner.request_type(
                self._cloner.warm_up_text, ref_audio=sound, ref_text=words, xvector_only=embeds
            )
            voice = pipeline.encode_voice(request)
        except InputError as error:
            raise InputError(str(error).replace("input.ref_audio", field)) from None
        shortest = replace(
            self._defaults, voice=voice, ref_audio=None, ref_text=None, ref_pad_seconds=None, ref_trim=False
        )
        try:
            pipeline.check(shortest)
        except InputError:
            key, size = pipeline.setup.cache.size
            message = (
                f"ref_text has {len(transcript or '')} characters, which with the recording leave no room for speech "
                f"in this server's cache.{key} of {size}. Give a shorter recording, and only the words that it says."
            )
            raise APIError(400, "voice_too_long", message, "ref_text") from None
        return voice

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
            names = os.listdir(self._folder) if self._takes_saved else []  # noqa: PTH208 (several times quicker)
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
