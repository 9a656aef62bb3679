"""Telling whether a sweep's job has already run to its end in its folder."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import __version__
from ..components.files import read_user_file
from ..components.loading.text_file import MAX_BYTES
from ..components.tracking.run_folder import FAILURE, RESULT
from .identity import digest_of
from .keys import flatten


def job_id(config: Mapping[str, Any], prompts: object) -> str:
    """Equal for the same release, config and prompts, while the files that they name are unchanged."""
    stamps = list(map(_stamp, _strings([{**config, "output": None}, prompts])))
    if any(key.endswith("_file") and value == "-" for key, value in flatten(config)):
        stamps.append(read_user_file("Standard input", "-", MAX_BYTES))
    return digest_of([__version__, config, prompts, stamps])


def finished_result(folder: Path, wanted: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        result = json.loads((folder / RESULT).read_bytes())
        if result["job_id"] == wanted and result["finish_reason"] != "cancelled" and not (folder / FAILURE).exists():
            return result
    return None


def _strings(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, Mapping | list):
        for item in node.values() if isinstance(node, Mapping) else node:
            yield from _strings(item)


def _stamp(name: str) -> object:
    """The size and time of the file that it names, or of those in the folder."""
    with suppress(OSError, ValueError):
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown user)
        files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
        return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return None
