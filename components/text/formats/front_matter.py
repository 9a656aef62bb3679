"""The YAML between two lines of dashes at the top of a Markdown file."""

import re
from typing import NamedTuple

import yaml

from ..omissions import Reason
from ..wrapping import one_line
from .source import Source

FRONT_MATTER = re.compile(r"---++[ \t]*+\n(?P<fields>(?:.*+\n){0,1000}?)(?:---++|\.\.\.)[ \t]*+(?:\n|\Z)")
# Prose may stand between two rules too, and "Ada: Hello." is valid YAML. A field's name is in small letters, or known.
FIRST_FIELD = re.compile(
    r"\s*+(?:#.*+\n\s*+)*+(?:[a-z][\w-]*+|(?i:title|subtitle|authors?|date|tags|description|language)):(?:\s|\Z)"
)
LONGEST_FIELDS = 2**16  # characters
NAMES = ("title", "author", "authors")


class FrontMatter(NamedTuple):
    """What the front matter says, and the text below it."""

    body: str
    title: str | None = None
    author: str | None = None


def split_front_matter(source: Source, text: str) -> FrontMatter:
    found = FRONT_MATTER.match(text)
    if not found or len(found["fields"]) > LONGEST_FIELDS or not FIRST_FIELD.match(found["fields"]):
        return FrontMatter(text)
    fields = _fields_of(found["fields"])
    if not fields or fields.keys() - set(NAMES):
        source.leave_out(Reason.FRONT_MATTER, found["fields"])
    author = fields.get("author", fields.get("authors"))
    return FrontMatter(text[found.end() :], _text_of(fields.get("title")), _text_of(author))


def _fields_of(text: str) -> dict[str, object]:
    try:
        fields = yaml.load(text, yaml.BaseLoader)  # every value stays text
    except (yaml.YAMLError, RecursionError):
        return {}
    return {name.lower(): value for name, value in fields.items()} if isinstance(fields, dict) else {}


def _text_of(value: object) -> str | None:
    """A list of names becomes one line."""
    names = value if isinstance(value, list) else [value]
    return ", ".join(one_line(name) for name in names if isinstance(name, str)) or None
