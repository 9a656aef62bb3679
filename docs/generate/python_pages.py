"""The pages of the public Python names, in the order that `contents.yaml` gives."""

import dataclasses
import enum
import inspect
import re
import textwrap
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from .docstrings import Definition, definition_of, members_of, own_members
from .markdown import anchor, code, listed, prose, table
from .signatures import call_of, code_block_of, spelling_of

CLASS_NAME = re.compile(r"`([A-Z]\w+)`")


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
def contents() -> dict[str, Any]:
    """Return each page's title, module and sections."""
    return yaml.safe_load(Path(__file__).with_name("contents.yaml").read_text(encoding="utf-8"))


@cache
def public_names() -> list[PublicName]:
    """Return every name in the reference. A section that is named after a module holds all of that one's names."""
    names = []
    for page, outline in contents().items():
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


def python_pages() -> dict[str, list[str]]:
    """Return each page's headings, paragraphs and lists, by the name of its file."""
    return {page: _page(page) for page in contents()}


def _page(page: str) -> list[str]:
    outline = contents()[page]
    index = []
    entries = []
    for section in outline["sections"]:
        names = [each for each in public_names() if (each.page, each.section) == (page, section)]
        index.append([f"[{section}]({anchor(section)})", ", ".join(_link(each, page) for each in names)])
        entries.append(f"## {section}")
        for each in names:
            entries += _entry(each)
    introduction = inspect.getdoc(import_module(outline["module"])) or ""
    overview = table(("Section", "Names"), index)
    return [f"# {outline['title']}", _text(introduction, page), overview, *entries]


def _entry(public: PublicName) -> list[str]:
    value = public.value
    heading = f"### {code(public.name)}"
    description = _text(public.definition.docstring, public.page, public.name)
    if inspect.isfunction(value):
        return [heading, code_block_of(public.name, value), description]
    if value in public_classes():
        return [heading, _constructor(public), description, _bases(public), _member_list(public)]
    spelling = spelling_of(value)
    return [heading, f"```text\n{public.name} = {spelling}\n```" if spelling else "", description]


def _constructor(public: PublicName) -> str:
    """Return the signature of a class whose constructor this package defines, unless users are only handed one."""
    kind = public.value
    if public.name in contents()[public.page].get("made_by_stepgraph", []):
        return ""
    makers = [base for base in kind.__mro__ if "__init__" in vars(base) or "_fields" in vars(base)]
    if issubclass(kind, enum.Enum) or not makers[0].__module__.startswith("stepgraph."):
        return ""
    return code_block_of(public.name, kind)


def _bases(public: PublicName) -> str:
    """Point to the nearest public base classes, whose entries have the inherited members."""
    bases = [base for base in public.value.__mro__[1:] if base in public_classes()]
    nearest = [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]
    if not nearest:
        return ""
    names = listed([code(base.__name__) for base in nearest])
    inherits = any(own_members(base) for base in bases)
    return _text(f"It is a subclass of {names}" + (", whose members it has too." if inherits else "."), public.page)


def _member_list(public: PublicName) -> str:
    items = []
    for member in members_of(public.value, public_classes()).values():
        if member.docstring:
            text = _text(member.docstring, public.page, public.name)
            items.append(f"- **{code(_label(public.value, member))}**: {textwrap.indent(text, '    ').lstrip()}")
    return "\n\n".join(items)


def _label(kind: type, member: Definition) -> str:
    """Return a method's signature, or an attribute's name with any plain default."""
    if member.is_function:
        return call_of(member.name, getattr(kind, member.name))
    spelling = spelling_of(getattr(kind, member.name, ...))
    if spelling is None or issubclass(kind, enum.Enum):
        return member.name
    return f"{member.name} = {spelling}"


def _text(docstring: str, page: str, subject: str = "") -> str:
    """Return a docstring as Markdown, in which the names of other public classes are links."""
    targets = {each.name: each for each in public_names() if each.name != subject}

    def linked(match: re.Match[str]) -> str:
        return _link(targets[match[1]], page) if match[1] in targets else match[0]

    unwrapped = re.sub(r"(?<=\S)\n *(?!- )(?=\S)", " ", docstring)
    return CLASS_NAME.sub(linked, prose(unwrapped))


def _link(target: PublicName, page: str) -> str:
    file = "" if target.page == page else target.page
    return f"[{code(target.name)}]({file}{anchor(target.name)})"
