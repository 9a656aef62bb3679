"""The saved voices in `serve.voices_dir`. The shared ones are in it, and each named key has a folder there.

The folder is read anew for each request, so that processes and replicas share it, and the operator can add a file.
"""

import os
import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...components.errors import InputError, StepgraphError, brief
from ...components.files import user_path
from ..speech.cast import SUFFIX, folded
from ..speech.voice import Voice
from .errors import APIError
from .settings import Settings

# Every system takes such a name for a file.
NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))\w(?:[\w .-]{0,58}\w)?", re.IGNORECASE)
JOINERS = "\u200c\u200d"  # part of the spelling in Persian and in Indic scripts


def is_voice_name(name: str) -> bool:
    """Vowel signs and other marks count as letters, which in `\\w` they do not."""
    rest = ("_" if unicodedata.category(each).startswith("M") or each in JOINERS else each for each in name[1:])
    return bool(NAME.fullmatch(name[:1] + "".join(rest)))


class VoiceFolder:
    """An `owner` is the name of a key, or None for the shared voices. An owner sees their own and the shared ones."""

    def __init__(self, settings: Settings) -> None:
        self._root = user_path("serve.voices_dir", settings.voices_dir)
        self._most = settings.max_voices
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"serve.voices_dir is '{settings.voices_dir}', which is a file. Give a folder.")

    def visible_to(self, owner: str | None) -> dict[str, Path]:
        """Return the voices' files, by their folded names."""
        return self.owned_by(None) | (self.owned_by(owner) if owner else {})

    def folders_of(self, owner: str | None) -> list[Path]:
        """Return the folders whose voices an owner sees, with the one that outranks the other last."""
        return [self._root, self._root / owner] if owner else [self._root]

    def owned_by(self, owner: str | None) -> dict[str, Path]:
        folder = self._folder_of(owner)
        try:
            names = os.listdir(folder)  # noqa: PTH208 (several times quicker)
        except FileNotFoundError:
            names = []
        voices = (name for name in names if name.endswith(SUFFIX) and not name.startswith("."))
        return {folded(name.removesuffix(SUFFIX)): folder / name for name in voices}

    def check_room(self, name: str, owner: str | None) -> None:
        if folded(name) in self.visible_to(owner):
            raise name_taken(name)
        if len(self.owned_by(owner)) >= self._most:
            raise APIError(409, "too_many_voices", f"The server holds its limit of {self._most} voices. Delete one.")

    def save(self, name: str, owner: str | None, voice: Voice) -> None:
        folder = self._folder_of(owner)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with _locked(self._root):
                self.check_room(name, owner)  # another process may have taken the name meanwhile
                voice.save(folder / f"{name}{SUFFIX}")
        except (StepgraphError, OSError):  # its message has the caller's name for the voice
            raise StepgraphError(f"Can't write in {self._root}. Free some space, or fix its permissions.") from None

    def delete(self, name: str, owner: str | None) -> None:
        path = self.owned_by(owner).get(folded(name))
        if path is not None:
            path.unlink(missing_ok=True)
        elif folded(name) in self.owned_by(None):
            message = f"The voice {brief(name)} is shared, and this key can delete only its own. Ask the operator."
            raise APIError(403, "voice_not_owned", message, "voice")
        else:
            raise APIError(404, "voice_not_found", f"No uploaded voice is called {brief(name)}.", "voice")

    def _folder_of(self, owner: str | None) -> Path:
        return self._root / owner if owner else self._root


def name_taken(name: str) -> APIError:
    return APIError(409, "voice_exists", f"name is {brief(name)}, which is taken. Choose another.", "name")


def load_voice(path: Path) -> Voice:
    try:
        return Voice.load(path)
    except InputError:  # its message has a path of the server's
        message = "voice is saved in a file that can't be read. Delete it, and upload it again."
        raise APIError(400, "voice_damaged", message, "voice") from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other processes out. The lock is on the folder itself, so it leaves no file, and ends with its process."""
    if sys.platform == "win32":  # a server there is one process, which saves in one thread
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network disks lock no folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
