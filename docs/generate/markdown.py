"""Pieces of Markdown that look the same in the repository and on the manual's site."""

import re
from collections.abc import Iterable, Sequence

CODE_SPAN = re.compile(r"(`[^`]+`)")


def code(text: object) -> str:
    """Return a value as a code span."""
    return f"`{text}`"


def prose(text: str) -> str:
    """Escape what Markdown would take for a tag, a link or a cell's border. Code spans stay as they are."""
    parts = CODE_SPAN.split(text)
    for index in range(0, len(parts), 2):
        parts[index] = parts[index].replace("<", "&lt;").replace("[", r"\[").replace("|", r"\|")
    return "".join(parts)


def anchor(heading: str) -> str:
    """Return the fragment that links to a heading, such as `#taskserve` for `task=serve`."""
    words = re.sub(r"[^\w\s-]", "", heading.lower()).split()
    return "#" + "-".join(words)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table, or an empty string if it would have no rows."""
    lines = [_row(cells) for cells in rows]
    if not lines:
        return ""
    return "\n".join([_row(header), "|" + "---|" * len(header), *lines])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
