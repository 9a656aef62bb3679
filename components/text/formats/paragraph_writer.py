"""Collecting the scattered text of a page's elements into paragraphs."""

import re
from collections.abc import Sequence

from ..omissions import Reason
from ..prose import Block, ContentsEntry, Paragraph
from ..wrapping import joined, one_line
from .source import Source

LINE_END = "\x01"  # it stands for <br>; any other line end is only the wrapping of the source
CELL_END = "\x02"
OWN_MARKS = str.maketrans("", "", LINE_END + CELL_END)
# An address ends at the first character that is none of these. So it ends where Chinese or Japanese goes on with no
# space, and at a dash or a curly quotation mark. The ranges are Latin, Greek and Cyrillic letters.
IN_ADDRESS = r"(?:[A-Za-z0-9À-ԯ_~:/?#@!$&*+;=%.\[\]'()-]|,(?=\d))"
ADDRESS_START = r"(?<![A-Za-z0-9])(?:https?://|www\.(?=[\w-]++\.\w))"
ADDRESS = rf"{ADDRESS_START}{IN_ADDRESS}*[A-Za-z0-9À-ԯ_~/#=&%-]"
WEB_ADDRESS = re.compile(rf"\s?(?:\({ADDRESS}\)|{ADDRESS})")
# A line of the contents may have a number outside its link: "Chapter IV." before it, or a page's number after it.
AROUND_LINK = re.compile(r"\W*+(?:(?i:chapter|part|book)\W++)?(?:(?:\d++|[IVXLC]++|[ivxlc]++)\b\W*+){0,2}")


class ParagraphWriter:
    """A writer takes a page's text bit by bit, and adds a paragraph to `blocks` at each edge of one."""

    def __init__(self, source: Source) -> None:
        self.blocks: list[Block] = []
        self.level = 0  # of the heading that is being written
        self.label = ""  # it goes before the next words, as the number of a list's item does
        self.matter: str | None = None  # the kind of publisher's page that is being written
        self._source = source
        self._parts: list[str] = []
        self._parts_outside_links: list[str] = []
        self._open_links = 0
        self._has_link = False

    def write(self, text: str) -> None:
        text = text.translate(OWN_MARKS)
        if self.label and text.strip():
            self._parts.append(self.label)
            self.drop_label()
        self._parts.append(text)
        if self._open_links:
            self._has_link = True
        else:
            self._parts_outside_links.append(text)

    def drop_label(self) -> None:
        self.label = ""

    def begin_link(self) -> None:
        self._open_links += 1

    def end_link(self) -> None:
        self._open_links -= 1

    def end_line(self) -> None:
        self._parts.append(LINE_END)

    def end_cell(self) -> None:
        self._parts.append(CELL_END)
        self._parts_outside_links.append(" ")

    def begin_paragraph(self, level: int) -> None:
        self.end_paragraph()
        self.level = level

    def begin_matter(self, matter: str | None) -> None:
        self.end_paragraph()
        self.matter = matter

    def break_scene(self) -> None:
        self.blocks.append(Paragraph("* * *"))

    def end_paragraph(self) -> None:
        if not self._parts:
            return
        text = self._text()
        if text:
            is_link = self._has_link and bool(AROUND_LINK.fullmatch("".join(self._parts_outside_links)))
            self.blocks.append(Paragraph(text, self.level, is_link, self.matter))
        self._parts = []
        self._parts_outside_links = []
        self._has_link = False

    def place(self, entries: Sequence[ContentsEntry]) -> None:
        """Begins a chapter here. Inside a heading, it begins before the heading."""
        if entries and not self.level:
            self.end_paragraph()
        self.blocks += entries

    def mark_navigation(self) -> None:
        """Notes that links were left out here, so that a heading "Contents" above them goes too."""
        self.blocks.append(Paragraph("", is_link=True))

    def _text(self) -> str:
        cells = [cell.strip() for cell in "".join(self._parts).split(CELL_END)]
        lines = []
        for wrapped in ", ".join(filter(None, cells)).split(LINE_END):
            line = joined([part for part in map(one_line, wrapped.split("\n")) if part])
            lines.append(self._source.remove(Reason.ADDRESS, WEB_ADDRESS, line).strip())
        return "\n".join(filter(None, lines))
