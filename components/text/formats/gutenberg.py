"""The conventions of Project Gutenberg's plain text files."""

import re
from typing import NamedTuple

from ..omissions import Reason
from ..wrapping import one_line
from .source import Source

MARKER = re.compile(
    r"^ *+\*{3} ?(START|END) OF (?:THE|THIS) PROJECT GUTENBERG\b(?:[^*]{0,300}+\*{3}|.*+)", re.MULTILINE
)
# A passage in square brackets may go on over several lines, and may have one level of brackets inside.
IN_BRACKETS = r"(?:[^\[\]]|\[[^\[\]]{0,80}+\]){0,4000}+"
ILLUSTRATION = re.compile(rf"\[Illustration(?:[:.]{IN_BRACKETS})?\]")
FOOTNOTE = re.compile(rf"\[Footnote \w{{1,4}}:{IN_BRACKETS}\]")
NOTE_MARK = re.compile(r"(?<=\S)\[(?:\d{1,4}|[A-Z])\](?!\w)")
ITALICS = re.compile(r"(?<!_)_([^_]{1,2000}+)_(?!_)")  # a longer run of underscores stands for a name left blank


class GutenbergText(NamedTuple):
    """A book's own text, with the title and the author that the header gives."""

    text: str
    title: str | None = None
    author: str | None = None


def read_gutenberg(source: Source, text: str) -> GutenbergText:
    """Keeps only what stands between the marker lines. A text with no start marker is returned as it is."""
    header, *rest = MARKER.split(text)
    markers = rest[0::2]
    passages = rest[1::2]  # the one after each marker
    if "START" not in markers:
        return GutenbergText(text)
    books = []  # a user may have joined several files
    if markers[0] == "END":
        books.append(header)
    else:
        source.leave_out(Reason.GUTENBERG, header)
    for marker, passage in zip(markers, passages, strict=True):
        if marker == "START":
            books.append(passage)
        else:
            source.leave_out(Reason.GUTENBERG, passage)
    body = _without_markup(source, "\n\n".join(books))
    return GutenbergText(body.strip(), _field(header, "Title"), _field(header, "Authors?"))


def _without_markup(source: Source, text: str) -> str:
    has_footnotes = FOOTNOTE.search(text) is not None
    text = source.remove(Reason.PICTURE, ILLUSTRATION, text)
    text = source.remove(Reason.NOTE, FOOTNOTE, text)
    if has_footnotes:
        text = source.remove(Reason.NOTE_MARK, NOTE_MARK, text)
    return ITALICS.sub(r"\1", text)


def _field(header: str, name: str) -> str | None:
    """A field's value goes on over the indented lines below it."""
    found = re.search(rf"^{name}: *+(.++(?:\n +\S.*+)*+)", header, re.MULTILINE)
    return one_line(found[1]) if found else None
