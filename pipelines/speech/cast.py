"""Who speaks the words in a `<voice name="...">`: a built-in speaker or a saved voice, by way of `input.cast`.

A name in the text is only ever looked up. It is never taken for a path, since the text may be a stranger's.
"""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import yaml

from ...components.errors import InputError, brief, first_line
from ...components.files import stamp_of, user_path
from ...components.loading.text_file import read_text_file
from .request import CastSource, SpeechRequest
from .voice import Voice, read_voice

KEY = "input.cast"
FORM = "names and their voices, as in '{Ada: vivian, Tom: tom.safetensors}', or a file with such a pair on each line"
OWN_VOICE = "default"  # the name of the request's own voice
USUAL_FOLDER = "voices"
SUFFIX = ".safetensors"
LISTED_NAMES = 30  # in a message

CastVoice = str | os.PathLike | Voice


class Role(NamedTuple):
    """A voice other than the request's own. It has a built-in `speaker`, or else a saved `voice` or its path."""

    speaker: str | None = None
    voice: Voice | str | None = None

    def opened(self, name: str) -> "Role":
        """Return the role with any saved voice read from its file.

        An error calls the file by the role's `name`, since a server's caller is not to learn where voices are kept.
        """
        if not isinstance(self.voice, str):
            return self
        return Role(voice=read_voice(self.voice, "The saved voice", name))

    def applied_to(self, request: SpeechRequest) -> SpeechRequest:
        """Return the request with this voice in place of its own."""
        no_recording = replace(request, ref_audio=None, ref_text=None, ref_pad_seconds=None, ref_trim=False)
        return replace(no_recording, speaker=self.speaker, voice=self.voice)


def find_role(request: SpeechRequest, name: str, speakers: Sequence[str], takes_saved: bool) -> Role | None:
    """Return the voice of this name, or None for the request's own. The model has these built-in `speakers`."""
    cast = open_cast(request.cast)
    target = cast.get(folded(name), name)
    if isinstance(target, Voice):
        return Role(voice=target)
    if folded(name) in cast and (not isinstance(target, str) or target.endswith(SUFFIX)):
        return Role(voice=str(user_path(KEY, target)))

    wanted = folded(str(target))
    built_in = {folded(speaker): speaker for speaker in speakers}
    if wanted == OWN_VOICE:
        return None
    if wanted in built_in:
        return Role(speaker=built_in[wanted])
    saved = _saved_voices(request) if takes_saved else {}
    path = saved.get(wanted.removesuffix(SUFFIX))
    if path is not None:
        return Role(voice=str(path))
    if wanted.isdecimal() and speakers and all(map(str.isdecimal, speakers)):  # such a model lists only its first few
        return Role(speaker=wanted)

    subject = f"The text has the voice {brief(name)}"
    if target != name:
        subject += f", for which {KEY} gives {brief(target)}"
    known = ", ".join([OWN_VOICE, *speakers, *sorted(path.stem for path in saved.values())][:LISTED_NAMES])
    raise InputError(f"{subject}, and there is no such voice. Use one of these, or map it to one in {KEY}: {known}.")


def open_cast(source: CastSource | None) -> dict[str, CastVoice]:
    """Check a request's cast, and return its voices by their folded names."""
    if source is None:
        return {}
    if isinstance(source, Mapping):
        return _checked(source)
    if is_typed_cast(source):
        pairs = (pair.partition(":") for pair in str(source).strip("{} ").split(",") if pair.strip())
        return _checked({name.strip(" '\""): voice.strip(" '\"") for name, _, voice in pairs})
    return _cast_in_file(str(user_path(KEY, source)), stamp_of(source))


def cast_fields(defaults: SpeechRequest, aliases: Mapping[str, str], folders: Sequence[Path]) -> dict[str, object]:
    """Return the fields with which a served text can name these `aliases`, and the saved voices in these `folders`."""
    return {"cast": _checked(aliases) | open_cast(defaults.cast), "voices_dir": list(folders)}


def is_typed_cast(source: object) -> bool:
    """Whether it is the pairs themselves, as the command line gives them, and not the path of their file."""
    return isinstance(source, str) and source.startswith("{")


def folded(name: str) -> str:
    """Return a name in the form in which two spellings of it are equal."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(4)
def _cast_in_file(path: str, stamp: object) -> dict[str, CastVoice]:
    """A saved voice's path is from the file's own folder."""
    try:
        pairs = yaml.load(read_text_file(KEY, path), yaml.BaseLoader)  # every value stays text
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{KEY} is '{path}', which is not valid YAML ({first_line(error)}). Give {FORM}.") from None
    if not isinstance(pairs, dict):
        raise InputError(f"{KEY} is '{path}', which holds no pairs such as 'Ada: vivian'. Give {FORM}.")
    folder = Path(path).parent
    return {
        name: folder / user_path(KEY, voice) if str(voice).endswith(SUFFIX) else voice
        for name, voice in _checked(pairs).items()
    }


def _checked(pairs: Mapping[str, CastVoice | int]) -> dict[str, CastVoice]:
    cast: dict[str, CastVoice] = {}
    for name, voice in pairs.items():
        if not isinstance(voice, str | int | os.PathLike | Voice) or voice == "":
            raise InputError(f"{KEY} gives {brief(name)} the voice {brief(voice)}. Give {FORM}.")
        cast[folded(" ".join(str(name).split()))] = str(voice) if isinstance(voice, int) else voice
    return cast


def _saved_voices(request: SpeechRequest) -> dict[str, Path]:
    """Of several folders, a later one outranks an earlier."""
    given = USUAL_FOLDER if request.voices_dir is None else request.voices_dir
    folders = [user_path("input.voices_dir", each) for each in (given if isinstance(given, list) else [given])]
    paths = (path for folder in folders for path in folder.glob(f"*{SUFFIX}"))
    return {folded(path.stem): path for path in paths if not path.name.startswith(".")}
