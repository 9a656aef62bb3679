"""Reading an experiment file as people write it, into the form that Hydra composes.

Beside Hydra's own form, a file may use the command line's: `model: small_voice` chooses an option, and
`model.checkpoint: DIR` sets one key. Where two lines set the same thing, the later one counts.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from ..components.errors import InputError, brief, first_line
from ..components.loading.text_file import read_text_file
from .keys import GROUPS

CHOOSABLE = (*GROUPS, "hydra/launcher", "hydra/sweeper")
COMMAND_LINE_FORM = re.compile(r"^\+*(?P<key>[A-Za-z_][\w./]*)(?: *= *|:(?=\S))(?P<value>.*)$", re.MULTILINE)


def read_experiment(key: str, path: str) -> dict[str, Any]:
    """Return the file that `key` names, with its options in a defaults list and its keys nested."""
    subject = f"{key} is '{path}', which"
    node: dict[str, Any] = {}
    defaults: list[Any] = []
    for name, value in _entries(subject, read_text_file(key, path, margins=True)):
        if name == "defaults":
            defaults += map(_from_the_root, _checked_defaults(subject, value))
        elif name == "experiment" and isinstance(value, str):
            defaults.insert(0, value)  # the file builds on that option
        elif name in CHOOSABLE and isinstance(value, str):
            defaults = [entry for entry in defaults if name not in _choices_in(entry)]
            defaults.append({f"override /{name}": value})
        else:
            _set(subject, node, name.split("."), value)
    return {"defaults": defaults, **node} if defaults else node


def choices_of(experiment: dict[str, Any]) -> dict[str, Any]:
    """Return the options that an experiment's defaults list chooses, by their groups."""
    return {group: name for entry in experiment.get("defaults", ()) for group, name in _choices_in(entry).items()}


def _choices_in(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict):
        return {}
    return {str(key).removeprefix("override ").lstrip("/"): name for key, name in entry.items()}


def _entries(subject: str, text: str) -> list[tuple[str, Any]]:
    """Return the file's top-level names and values in order. A name may come twice, which a mapping would hide."""
    try:
        entries = list(_top_level_of(text))
    except yaml.YAMLError as error:
        _refuse_command_line_form(subject, text)
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"{subject} is not valid YAML{place} ({first_line(error)}). Correct it.") from None
    if not entries or any("=" in name for name, _ in entries):
        _refuse_command_line_form(subject, text)
    if not entries:
        raise InputError(f"{subject} holds no keys. Write lines such as `model: small_voice`, or give a winner.yaml.")
    return entries


def _top_level_of(text: str) -> Iterator[tuple[str, Any]]:
    loader = yaml.SafeLoader(text)
    root = loader.get_single_node()
    if isinstance(root, yaml.MappingNode):
        loader.flatten_mapping(root)
        for name, value in root.value:
            yield str(name.value).lstrip("+"), loader.construct_document(value)


def _refuse_command_line_form(subject: str, text: str) -> None:
    if line := COMMAND_LINE_FORM.search(text):
        raise InputError(
            f"{subject} has the line {brief(line[0])}. An experiment file is YAML, so put a colon and a space after "
            f"each key, as in `{line['key']}: {line['value']}`."
        )


def _checked_defaults(subject: str, defaults: object) -> list[Any]:
    if defaults is None:
        return []
    if not isinstance(defaults, list):
        raise InputError(
            f"{subject} has {brief(defaults)} under `defaults`, and that must be a list. "
            "Leave `defaults` out, and choose each option with a line such as `model: small_voice`."
        )
    return defaults


def _from_the_root(entry: Any) -> Any:
    """Hydra would look for the `model` of `- model: small_voice` inside the group `experiment`."""
    if not isinstance(entry, dict):
        return entry
    rooted = {}
    for key, name in entry.items():
        group = str(key).removeprefix("override ")
        rooted[f"override /{group}" if group in CHOOSABLE else key] = name
    return rooted


def _set(subject: str, node: dict[str, Any], names: list[str], value: Any) -> None:
    """Set the key at the end of `names`. A mapping is merged with one that is there already."""
    *parents, last = names
    for depth, parent in enumerate(parents, 1):
        if node.get(parent) is None:
            node[parent] = {}
        node = node[parent]
        if not isinstance(node, dict):
            outer = ".".join(parents[:depth])
            raise InputError(f"{subject} sets both {outer} and {'.'.join(names)}. Keep one of them.")
    if isinstance(value, dict) and isinstance(node.get(last), dict):
        for name, inner in value.items():
            _set(subject, node[last], [name], inner)
    else:
        node[last] = value
