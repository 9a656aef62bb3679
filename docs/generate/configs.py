"""Read the YAML files in `conf/` together with their comments."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path

import yaml

CONF = Path(__file__).resolve().parents[2] / "conf"
GLOBAL_PACKAGE = "# @package _global_"
NO_SETTINGS = ("defaults", "dummy")
TARGET = "_target_"


@dataclass(frozen=True)
class Key:
    """One key, with its value as the file spells it, and the comment above it."""

    name: str
    value: str
    meaning: str


@dataclass(frozen=True)
class ConfigFile:
    """One YAML file, whose keys are named from the root of the whole config."""

    summary: str  # the comment that opens the file
    target: str | None  # the class that the file builds
    keys: dict[str, Key]
    choices: dict[str, Key]  # the options that its defaults list selects, by their groups


def options_of(group: str) -> list[str]:
    """Return the names of a group's options."""
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@cache
def read_config(name: str, group: str = "") -> ConfigFile:
    """Read an option of a group, over any option that it builds on. The root config has no group."""
    text = (CONF / group / f"{name}.yaml").read_text(encoding="utf-8")
    lines = text.splitlines()
    root = yaml.compose(text)
    package = group.replace("/", ".") + "."
    prefix = package if group and lines[0] != GLOBAL_PACKAGE else ""

    keys: dict[str, Key] = {}
    choices: dict[str, Key] = {}
    target = None
    for entry in _defaults_list(root):
        if isinstance(entry, yaml.MappingNode):
            choice = _choice_in(entry, lines)
            choices[choice.name] = choice
        elif entry.value.removesuffix(".yaml") in options_of(group):
            base = read_config(entry.value.removesuffix(".yaml"), group)
            keys |= base.keys
            target = base.target

    for key in _keys_in(root, prefix, lines):
        if key.name == package + TARGET:
            target = key.value
        elif key.name in keys and not key.meaning:
            keys[key.name] = replace(keys[key.name], value=key.value)
        else:
            keys[key.name] = key

    opening = takewhile(_is_comment, lines)
    summary = _joined([line for line in opening if line != GLOBAL_PACKAGE])
    return ConfigFile(summary, target, keys, choices)


def _defaults_list(root: yaml.MappingNode) -> list[yaml.Node]:
    return next((value.value for name, value in root.value if name.value == "defaults"), [])


def _choice_in(entry: yaml.MappingNode, lines: list[str]) -> Key:
    """Read an entry such as `override /codec@_global_.codec: mimi`."""
    name, option = entry.value[0]
    group = name.value.removeprefix("override ").removeprefix("/").partition("@")[0]
    return Key(group, option.value, _comment_above(name, lines))


def _keys_in(mapping: yaml.MappingNode, prefix: str, lines: list[str]) -> Iterator[Key]:
    for name, value in mapping.value:
        if name.value in NO_SETTINGS:
            continue
        if isinstance(value, yaml.MappingNode):
            yield from _keys_in(value, f"{prefix}{name.value}.", lines)
        else:
            spelling = lines[value.start_mark.line][value.start_mark.column :]
            yield Key(prefix + name.value, spelling, _comment_above(name, lines))


def _comment_above(node: yaml.Node, lines: list[str]) -> str:
    upwards = takewhile(_is_comment, reversed(lines[: node.start_mark.line]))
    return _joined(list(upwards)[::-1])


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _joined(comment: list[str]) -> str:
    return " ".join(line.lstrip().removeprefix("#").strip() for line in comment)
