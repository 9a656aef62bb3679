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

ADDED_DEFAULTS = [("cache", "dtype", "auto")]  # a group, a key that sweeps were stored without, and its default


def job_id(config: Mapping[str, Any], prompts: object) -> str:
    """Equal for the same release, config and prompts, while the files that they name are unchanged."""
    config = _without_added_defaults(config)
    stamps = list(map(_stamp, _strings([{**config, "output": None}, prompts])))
    if any(key.endswith("_file") and value == "-" for key, value in flatten(config)):
        stamps.append(read_user_file("Standard input", "-", MAX_BYTES))
    return digest_of([__version__, config, prompts, stamps])


def _without_added_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config as it was before it had the `ADDED_DEFAULTS`, so that an earlier sweep still resumes."""
    earlier = dict(config)
    for group, key, default in ADDED_DEFAULTS:
        node = earlier.get(group)
        if isinstance(node, Mapping) and node.get(key) == default:
            earlier[group] = {name: value for name, value in node.items() if name != key}
    return earlier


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
