"""Users' paths, and files that appear whole or not at all."""

import errno
import glob
import os
import secrets
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import TextIO

from .errors import InputError, StepgraphError, brief


def user_path(key: str, path: object) -> Path:
    """Return a user's path as a `Path`, with `~` expanded. Any other kind of value raises an `InputError`."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise InputError(f"{key} is {brief(path)}. Give a file's path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on an unknown user)


def unreadable(key: str, path: object, error: OSError) -> InputError:
    """Return an `InputError` for a user's file that raised this `OSError`."""
    return InputError(f"{key} is '{path}', which can't be read: {error.strerror or error}. Check the path.")


def read_user_file(key: str, path: object, most_bytes: int) -> bytes:
    """The path "-" is standard input."""
    try:
        if isinstance(path, str) and path == "-":
            data = _read_once(sys.stdin, most_bytes + 1)
        else:
            with user_path(key, path).open("rb") as file:
                data = file.read(most_bytes + 1)
    except OSError as error:
        raise unreadable(key, path, error) from None
    if len(data) > most_bytes:
        raise InputError(f"{key} is '{path}', which is over the limit of {most_bytes // 2**20} MiB. Split it.")
    return data


@lru_cache(1)
def _read_once(stream: TextIO | None, size: int) -> bytes:
    """Every job of a sweep gets the same."""
    return b"" if stream is None else stream.buffer.read(size)


def cache_folder() -> Path:
    """Return the folder for what stepgraph keeps only to start sooner. It may not exist, or not be writable."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(cache, "stepgraph")


def stamp_of(path: object) -> tuple[str, int, int] | None:
    """Return a value that changes when the file does, for use as a cache's key, or None if there is no such file."""
    if not isinstance(path, str | os.PathLike):  # an error's message would spend a millisecond on showing samples
        return None
    with suppress(InputError, OSError):
        place = user_path("", path).absolute()
        return str(place), (status := place.stat()).st_size, status.st_mtime_ns
    return None


def fragment_tag(*paths: Path, may_be_empty: bool = False) -> str:
    """Return what goes before the files' endings, so that an unfinished run takes no file's place."""
    tags = chain([""] if may_be_empty else [], [".partial"], (f".partial-{number}" for number in count(2)))
    return next(tag for tag in tags if not any(os.path.lexists(tagged(path, tag)) for path in paths))


def tagged(path: Path, tag: str) -> Path:
    return path.with_name(f"{path.stem}{tag}{path.suffix}")


def draft_of(path: Path) -> Path:
    """A hidden name in the same folder, so that renaming it is atomic."""
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.draft")


def drafts_of(path: Path) -> list[Path]:
    """Those that are on the disk. A `path` that ends in "*" stands for all the files of its folder."""
    return list(path.parent.glob(f".{'*' if path.name == '*' else glob.escape(path.name[:40])}.{'[0-9a-f]' * 8}.draft"))


@contextmanager
def claimed(folder: Path, inner: Path) -> Iterator[None]:
    """For one process at a time, by a lock in `inner`. The drafts that a killed one left in either are removed."""
    from filelock import FileLock, Timeout

    inner.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(inner / ".lock").acquire(blocking=False)
    except Timeout:
        raise StepgraphError(f"Another run is at work in {folder}. Wait for it, or choose another folder.") from None
    with lock:
        remove_drafts(folder)
        remove_drafts(inner)
        yield


def remove_drafts(folder: Path, spared: Collection[Path] = ()) -> None:
    """Remove what a killed process left half written in a folder that this one has claimed."""
    for draft in set(drafts_of(folder / "*")) - set(spared):
        discard(draft)


def write_whole(path: Path, data: bytes | memoryview) -> None:
    """A process that is killed leaves no part of it. Unlike `replacing`, it does not wait for the disk."""
    draft = draft_of(path)
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except BaseException:
        discard(draft)
        raise


def make_durable(path: Path) -> None:
    """A full disk may show only here."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def check_is_free(path: Path, folder_key: str) -> None:
    """Refuse to write where a file is that we did not make. `folder_key` is the setting that chooses the folder."""
    if os.path.lexists(path):
        raise InputError(
            f"{path} is in the way, and is not a file that stepgraph made. "
            f"Move it, or choose another folder with {folder_key}."
        )


def check_writable(path: Path) -> None:
    with _drafting(path):
        pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which then takes the place of `path`."""
    with _drafting(path) as draft:
        yield draft
        make_durable(draft)
        draft.replace(path)


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    draft = None
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_of(path)
        draft.touch()
        yield draft
    except OSError as error:
        raise StepgraphError(
            f"Can't write {path}: {error.strerror or error}. Free some space, fix the permissions or pick another path."
        ) from None
    finally:
        if draft is not None:
            discard(draft)
