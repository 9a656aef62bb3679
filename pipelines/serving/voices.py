"""The voices that callers can name, and which model speaks each: built-in speakers, saved voices and aliases."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...components.errors import InputError, brief
from ...components.validation import Text, validate
from ..speech.cast import SUFFIX, folded
from ..speech.voice import Voice
from ..text.markup import summarize_markup
from .card import ModelCard
from .errors import APIError
from .served_model import ServedModel
from .settings import Settings
from .voice_folder import VoiceFolder, is_voice_name, load_voice, name_taken

log = logging.getLogger(__name__)

DEFAULT = "default"
OPENAI_NAMES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
)
CLONER_REMEDY = "Upload a voice to /v1/audio/voices, point this name at one with serve.aliases, or choose from"
LISTED_NAMES = 30  # in a message
CLONE_FIELDS = ("ref_audio", "ref_text", "x_vector_only_mode", "speaker_embedding")  # as vLLM-Omni names them
RECORDED = ("voice", "ref_audio")  # the keys that give a request a cloned voice


class Casting(NamedTuple):
    """The model that speaks a voice, and what that voice sets in a request."""

    model: ServedModel
    fields: Mapping[str, Any]


class Clone(NamedTuple):
    """The voice of a request's own recording, and the model that made it."""

    model: ServedModel
    voice: Voice


class Voices:
    """Knows the voices of all the models that speak. An `owner` is as the voices' folder has it."""

    def __init__(self, models: Sequence[ServedModel], settings: Settings) -> None:
        self.cloners = [model for model in models if model.card.clones]
        self._models = models
        self._speakers = {model: _speakers_of(model.card) for model in models}
        takes_saved = any(model.card.talker and model.card.talker.takes_saved_voices for model in models)
        self.folder = VoiceFolder(settings) if takes_saved else None
        self._aliases = {folded(name): target for name, target in settings.alias_names.items()}

    def check_aliases(self, aliases: Mapping[str, str]) -> None:
        known = [name for model in self._models for name in self._built_in(model)]
        known += [DEFAULT] * any(_has_default(model.card) for model in self._models)
        known += map(_name_of, self._saved(None).values())
        for name, target in aliases.items():
            if folded(target) in map(folded, known):
                continue
            problem = f"serve.aliases points {brief(name)} at {brief(target)}, which is not a voice"
            if not self.cloners:
                raise InputError(f"{problem}. Choose one of: {', '.join(dict.fromkeys(known))}.")
            log.warning("%s until one is uploaded under that name.", problem)

    def default_name(self, model: ServedModel) -> str | None:
        """Return the operator's speaker, if that is all of the default voice, and None if there is no default."""
        defaults = model.card.defaults
        if DEFAULT in self._aliases:
            return DEFAULT
        if self._speakers[model] and defaults.is_set("speaker") and not any(map(defaults.is_set, RECORDED)):
            return self._speakers[model].get(folded(str(defaults.speaker)), DEFAULT)
        return DEFAULT if _has_default(model.card) else None

    def listing(self, owner: str | None, model: ServedModel | None = None) -> list[dict[str, Any]]:
        """Return the voices of one model, or of all. With several models, each names those that can speak it."""
        speakers: dict[str, list[ServedModel]] = {}
        for each in self._models:
            for name in self._built_in(each):
                speakers.setdefault(name, []).append(each)
        for path in sorted(self._saved(owner).values(), key=_name_of):
            speakers.setdefault(_name_of(path), self._speakers_of_file(path))
        by_folded_name = {folded(name): models for name, models in speakers.items()}
        for alias, target in self._aliases.items():
            speakers[alias] = by_folded_name.get(folded(target), list(self._models))

        own = {} if self.folder is None else self.folder.owned_by(owner)
        entries = []
        for name, models in speakers.items():
            entry: dict[str, Any] = {"id": name, "name": name}
            if folded(name) in own:
                entry["saved"] = True
            if len(self._models) > 1:
                entry["models"] = [each.card.name for each in models]
            if model is None or model in models:
                entries.append(entry)
        return entries

    def cast(self, asked: ServedModel, name: str, clone: Clone | None, owner: str | None) -> Casting:
        """Return who speaks a voice: the model that was `asked` for if it can, and otherwise the first that can.

        `default`, and OpenAI's names until they are taken, set nothing. OpenAI's client must name a voice, so beside a
        `clone` only a name that means another recording is refused.
        """
        saved = self._saved(owner)
        wanted = folded(name)
        if clone is not None:
            if wanted in saved and wanted not in OPENAI_NAMES:
                raise InputError(f"voice is {brief(name)}, a saved voice, and ref_audio is set too. Give one of them.")
            speaker = self._speakers[clone.model].get(wanted)
            return Casting(clone.model, {"voice": clone.voice} | ({} if speaker is None else {"speaker": speaker}))

        wanted = folded(self._aliases.get(wanted, wanted))
        models = [asked, *self._models]
        for model in models:
            if wanted in self._speakers[model]:
                return Casting(model, {"speaker": self._speakers[model][wanted], "voice": None})
        if wanted in saved:
            voice = load_voice(saved[wanted])
            takers = [model for model in models if model.card.talker and model.card.talker.takes_saved_voices]
            able = (model for model in takers if _can_speak(model, voice))
            return Casting(next(able, takers[0]), {"voice": voice})  # a model that can't says why
        if wanted in OPENAI_NAMES and DEFAULT in self._aliases and folded(name) != DEFAULT:
            return self.cast(asked, DEFAULT, None, owner)
        if wanted in (DEFAULT, *OPENAI_NAMES) and _has_default(asked.card):
            return Casting(asked, {})
        known = ", ".join(entry["name"] for entry in self.listing(owner)[:LISTED_NAMES]) or "none yet"
        remedy = CLONER_REMEDY if self.cloners else "Choose one of"
        fault = "which this server does not have"
        if wanted in (DEFAULT, *OPENAI_NAMES) and len(self._models) > 1:
            fault = f"and the model {asked.card.name} has no default voice"
        raise APIError(400, "voice_not_found", f"voice is {brief(name)}, {fault}. {remedy}: {known}.", "voice")

    def cast_for_text(self, asked: ServedModel, name: str, text: str, owner: str | None) -> Casting:
        """As `cast`. But if all the words are in `<voice>` tags, the first of those chooses the model."""
        tagged = summarize_markup(text).voices if len(self._models) > 1 and "<" in text else []
        names = [each for each in tagged if each is not None and folded(each) != DEFAULT]
        if names and names == tagged:
            with suppress(APIError):  # the name may be one of the operator's `input.cast`
                return self.cast(asked, names[0], None, owner)
        return self.cast(asked, name, None, owner)

    def cloner_for(self, asked: ServedModel) -> ServedModel:
        """Return the model that takes a recording: the one that was `asked` for if it clones, or else the first."""
        if not self.cloners:
            message = "This server's model can't clone. To use a recording, serve one that can, such as a Base model."
            raise APIError(400, "cannot_clone", message)
        return asked if asked in self.cloners else self.cloners[0]

    def new_name(self, given: object, owner: str | None) -> str:
        """Return the name of an upload as it will be saved, or refuse it."""
        assert self.folder is not None
        name = unicodedata.normalize("NFC", validate("name", given, Text).strip())
        key = folded(name)
        if not is_voice_name(name) or key == DEFAULT:
            raise InputError(f"name is {brief(name)}. Give up to 60 letters and digits, with spaces or .-_ between.")
        if key in OPENAI_NAMES or any(key in speakers for speakers in self._speakers.values()):
            message = (
                f"name is {brief(name)}, which is taken by a built-in voice. Choose another; "
                "the operator can point that name at it with serve.aliases."
            )
            raise APIError(409, "voice_exists", message, "name")
        if folded(self._aliases.get(key, name)) != key:
            raise name_taken(name)
        self.folder.check_room(name, owner)
        return name

    def delete(self, name: str, owner: str | None) -> None:
        if self.folder is None:
            raise APIError(404, "voice_not_found", f"No uploaded voice is called {brief(name)}.", "voice")
        self.folder.delete(name, owner)

    def _built_in(self, model: ServedModel) -> list[str]:
        speakers = list(self._speakers[model].values())
        lists_default = _has_default(model.card) and (model.card.clones or not speakers)
        return [DEFAULT] * lists_default + speakers

    def _saved(self, owner: str | None) -> dict[str, Path]:
        return {} if self.folder is None else self.folder.visible_to(owner)

    def _speakers_of_file(self, path: Path) -> list[ServedModel]:
        if len(self._models) == 1:
            return list(self._models)
        with suppress(APIError):
            voice = load_voice(path)
            return [model for model in self._models if _can_speak(model, voice)]
        return []


def _speakers_of(card: ModelCard) -> dict[str, str]:
    """Return a model's own speakers, by their folded names."""
    return {folded(name): name for name in (card.talker.speakers if card.talker else ())}


def _has_default(card: ModelCard) -> bool:
    return not (card.talker and card.talker.needs_voice) or any(map(card.defaults.is_set, RECORDED))


def _can_speak(model: ServedModel, voice: Voice) -> bool:
    return model.card.talker is not None and model.card.talker.can_speak(voice)


def _name_of(path: Path) -> str:
    return path.name.removesuffix(SUFFIX)
