"""The pages of the public Python names, in the order that `contents.yaml` gives."""

import enum
import inspect
import re
import textwrap
from importlib import import_module

from stepgraph.components.wording import listed

from .docstrings import Definition
from .markdown import anchor, code, prose, table
from .public_names import (
    CONTENTS,
    PublicName,
    has_public_constructor,
    members_of,
    public_bases,
    public_classes,
    public_names,
)
from .signatures import call_of, code_block_of, spelling_of

CLASS_NAME = re.compile(r"`([A-Z]\w+)`")


def python_pages() -> dict[str, list[str]]:
    """Return each page's headings, paragraphs and lists, by the name of its file."""
    return {page: _page(page) for page in CONTENTS["pages"]}


def _page(page: str) -> list[str]:
    outline = CONTENTS["pages"][page]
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
        constructor = code_block_of(public.name, value) if has_public_constructor(value) else ""
        return [heading, constructor, description, *_members(public)]
    spelling = spelling_of(value)
    return [heading, f"```text\n{public.name} = {spelling}\n```" if spelling else "", description]


def _members(public: PublicName) -> list[str]:
    """Return a sentence that names the class's bases, and then an item for each of its members."""
    items = []
    for member in members_of(public.value):
        text = textwrap.indent(_text(member.docstring, public.page, public.name), "    ")
        items.append(f"- **{code(_label(public.value, member))}**: {text.lstrip()}")
    bases = [code(base.__name__) for base in public_bases(public.value)]
    sentences = []
    if bases:
        sentences.append(f"{code(public.name)} inherits from {listed(bases)}.")
    if items:
        sentences.append("Its members include these:" if bases else f"{code(public.name)} has these members:")
    return [_text(" ".join(sentences), public.page, public.name), *items]


def _label(kind: type, member: Definition) -> str:
    """Return a method's call, or an attribute's name with any plain default."""
    value = getattr(kind, member.name, ...)
    if member.is_function:
        awaited = "await " if inspect.iscoroutinefunction(value) else ""
        owner = f"{kind.__name__}." if inspect.ismethod(value) else ""  # it is a class method
        return call_of(awaited + owner + member.name, value)
    spelling = spelling_of(value)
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
