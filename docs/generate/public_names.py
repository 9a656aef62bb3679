"""The public names and their public members, as `contents.yaml` arranges them."""

import dataclasses
import inspect
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from .docstrings import Definition, definition_of, own_members

CONTENTS = yaml.safe_load(Path(__file__).with_name("contents.yaml").read_text(encoding="utf-8"))


@dataclasses.dataclass(frozen=True)
class PublicName:
    """A name that a module exports, and its place in the reference."""

    name: str
    module: str
    page: str
    section: str

    @property
    def value(self) -> Any:
        """This is the object that the name stands for."""
        return getattr(import_module(self.module), self.name)

    @property
    def definition(self) -> Definition:
        """This is where the source defines the name."""
        return definition_of(self.module, self.name)


@cache
def public_names() -> list[PublicName]:
    """Return every name in the reference. A section that is named after a module holds all of that one's names."""
    names = []
    for page, outline in CONTENTS["pages"].items():
        for section, section_names in outline["sections"].items():
            if section_names is None:
                names += [PublicName(name, section, page, section) for name in import_module(section).__all__]
            else:
                names += [PublicName(name, outline["module"], page, section) for name in section_names]
    return names


@cache
def public_classes() -> list[type]:
    """Return the classes among the public names."""
    return [each.value for each in public_names() if inspect.isclass(each.value)]


def public_bases(kind: type) -> list[type]:
    """Return the nearest of a class's ancestors that are public."""
    bases = [base for base in kind.__mro__[1:] if base in public_classes()]
    return [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]


def has_public_constructor(kind: type) -> bool:
    """Return whether users make this class themselves, by a constructor that this package defines."""
    maker = next(base for base in kind.__mro__ if "__init__" in vars(base) or "_fields" in vars(base))
    return maker.__module__.startswith("stepgraph.") and kind.__name__ not in CONTENTS["made_by_stepgraph"]


def members_of(kind: type) -> list[Definition]:
    """Return the members to list under a class, with the constructor's arguments first.

    A member that a public base class or another library's class has is described there, unless it is an argument.
    """
    members: dict[str, Definition] = {}
    for owner in reversed(kind.__mro__):
        for member in own_members(owner):
            if member.docstring or member.name not in members:
                members[member.name] = member

    internal = {name for owner in kind.__mro__ for name in CONTENTS["internal"].get(owner.__name__, [])}
    arguments = list(inspect.signature(kind).parameters) if has_public_constructor(kind) else []
    fields = arguments if dataclasses.is_dataclass(kind) else []
    inherited = _inherited_names(kind)
    names = dict.fromkeys([*fields, *(name for name in members if name not in inherited)])
    return [members[name] for name in names if name in members and name not in internal]


def _inherited_names(kind: type) -> set[str]:
    names = {member.name for base in public_bases(kind) for owner in base.__mro__ for member in own_members(owner)}
    for base in kind.__mro__:
        if not base.__module__.startswith("stepgraph.") and base is not tuple:
            names |= set(vars(base))
    return names
