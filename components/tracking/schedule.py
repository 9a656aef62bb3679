"""Reading a schedule of changes to a model's controls, as a user writes one or as a run stores it."""

import json
import os
from collections.abc import Sequence
from typing import Any

from ..errors import InputError, brief
from ..loading.text_file import read_text_file
from .run_folder import SCHEDULE_VERSION

FORM = "a list of changes, as in [{frame: 50, notes: [62, 65]}]"


def read_schedule(key: str, path: str | os.PathLike | None, given: object = None) -> Sequence[Any]:
    """Return the unchecked entries of a schedule, from a YAML or JSON file or, with no `path`, from `given`."""
    if path is None and given is None:
        return []
    entries = given if path is None else _read_file(key, path)
    if not isinstance(entries, list | tuple):
        raise InputError(f"{key} holds {brief(entries)}. Give {FORM}.")
    return entries


def _read_file(key: str, path: str | os.PathLike) -> Any:
    import yaml

    text = read_text_file(key, path, margins=True)
    try:
        try:
            content = json.loads(text)  # far quicker for a long take, and JSON may be indented with tabs
        except ValueError:
            content = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        place = getattr(error, "problem_mark", None)
        fault = f"at line {place.line + 1}: {error.problem}" if place else "at all"  # type: ignore[union-attr]
        raise InputError(f"{key} is '{path}', which can't be read as YAML or JSON {fault}. Give {FORM}.") from None
    if not isinstance(content, dict) or "format_version" not in content:
        return content
    if content["format_version"] != SCHEDULE_VERSION:
        raise InputError(
            f"{key} is '{path}', which has format {brief(content['format_version'])}, and this release reads "
            f"{SCHEDULE_VERSION}. Upgrade stepgraph."
        )
    return content.get("schedule")
