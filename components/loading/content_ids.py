"""Ids that are equal for equal content, wherever it is kept, so that stored sound is known to be a model's own.

Hashing gigabytes takes longer than loading them. So a large file's hash is remembered on the disk, and one from the
hub is not hashed at all, since the hub's cache names it by its hash.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import CheckpointError
from ..files import cache_folder, write_whole

if TYPE_CHECKING:
    import torch

ID_DIGITS = 32  # hexadecimal
SMALLEST_REMEMBERED_BYTES = 2**22  # a smaller file is hashed in a few milliseconds
SETTLING_SECONDS = 2  # some file systems keep times this coarsely, so a newer file could change and keep its times
SHA256 = re.compile(r"[0-9a-f]{64}")


def id_of_values(*values: object) -> str:
    """Return an id of plain data, which may hold other ids."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()[:ID_DIGITS]


def id_of_files(paths: Iterable[Path]) -> str:
    """Return an id of the files' contents, in this order. Their names do not count."""
    with ThreadPoolExecutor() as pool:  # hashing releases the GIL, so shards are hashed side by side
        return id_of_values(*pool.map(_hash_of_file, paths))


def id_of_folder(folder: Path | None, names: Iterable[str]) -> str:
    """Return an id of the named files in a folder. Those that are missing are left out."""
    present = {name: folder / name for name in sorted(set(names)) if folder and (folder / name).is_file()}
    return id_of_values(list(present), id_of_files(present.values()))


def id_of_own_checkpoint(checkpoint: object) -> str | None:
    """Returns the id of a file, or of all the files in a folder. It returns None for a name that is not a path."""
    if not isinstance(checkpoint, str | os.PathLike) or not str(checkpoint):
        return None
    path = Path(os.path.expanduser(checkpoint))  # noqa: PTH111 (pathlib's raises on an unknown user)
    if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on a name that is too long)
        return id_of_files([path])
    if not os.path.isdir(path):  # noqa: PTH112
        return None
    inside = (file.relative_to(path) for file in path.rglob("*"))
    names = [
        name.as_posix() for name in inside if not any(part.startswith((".", "__pycache__")) for part in name.parts)
    ]
    return id_of_folder(path, names)


def id_of_own_module(checkpoint: object, build: Callable[[], "torch.nn.Module"]) -> str:
    """Return an id of a PyTorch module: of its `checkpoint` if that is a path, or else of the tensors that `build`
    makes.
    """
    import torch

    stored = id_of_own_checkpoint(checkpoint)
    if stored is not None:
        return stored
    with torch.random.fork_rng([]):  # the module that is loaded later must draw what it would have drawn
        module = build()
    hashes = {}
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        data = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        hashes[name] = (list(tensor.shape), str(tensor.dtype), hashlib.sha256(data.data).hexdigest())
    return id_of_values(hashes)


def _hash_of_file(path: Path) -> str:
    try:
        status = path.stat()
        if status.st_size < SMALLEST_REMEMBERED_BYTES:
            return _sha256_of(path)
        return _hash_from_the_hub(path, status) or _remembered_hash(path, status)
    except OSError as error:
        raise CheckpointError(f"{path} can't be read: {error.strerror}. Download the checkpoint again.") from None


def _hash_from_the_hub(path: Path, status: os.stat_result) -> str | None:
    """A snapshot's large file is a link to `blobs/<its SHA-256>`. A blob that is newer than its link was edited."""
    if not path.is_symlink():
        return None
    blob = path.readlink()
    is_blob = blob.parent.name == "blobs" and SHA256.fullmatch(blob.name)
    return blob.name if is_blob and status.st_mtime_ns <= path.lstat().st_mtime_ns else None


def _remembered_hash(path: Path, status: os.stat_result) -> str:
    """The time of the last status change counts too, because a copy can keep a file's size and its modified time."""
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    note = cache_folder() / "hashes" / id_of_values(str(path.resolve()))
    with suppress(OSError, UnicodeError):
        noted_stamp, _, noted_hash = note.read_text(encoding="ascii").rpartition(" ")
        if noted_stamp == stamp and SHA256.fullmatch(noted_hash):
            return noted_hash
    is_settled = time.time() - status.st_ctime >= SETTLING_SECONDS
    file_hash = _sha256_of(path)
    if is_settled:
        with suppress(OSError):  # with no cache to write to, a start is only slower
            note.parent.mkdir(parents=True, exist_ok=True)
            write_whole(note, f"{stamp} {file_hash}".encode())
    return file_hash


def _sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
