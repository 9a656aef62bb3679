"""`output.path`: a file of the user's choosing, beside the run's own."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..components.errors import InputError
from ..components.files import user_path
from .overrides import FILE_KEYS


def chosen_path(config: Mapping[str, Any], job_folder: Path | None) -> Path | None:
    """A sweep's jobs would overwrite one another's, so each puts its file in its `job_folder`."""
    typed = config.get("output", {}).get("path")
    if typed is None:
        return None
    path = user_path("output.path", typed)
    path = path if job_folder is None else job_folder / path.name
    for key, value in config["input"].items():
        with suppress(OSError):
            if f"input.{key}" in FILE_KEYS and value and path.samefile(user_path(f"input.{key}", value)):
                raise InputError(f"output.path is '{typed}', the same file as input.{key}. Pick another path.")
    return path
