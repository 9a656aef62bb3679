"""The list of the generated pages."""

from pathlib import Path

from .http_page import http_page
from .keys_page import keys_page
from .python_pages import python_pages

REFERENCE = Path(__file__).resolve().parents[1] / "reference"
NOTICE = "<!-- `python -m docs.generate` writes this page. To change it, edit {} and run that command. -->"


def generated_pages() -> dict[str, str]:
    """Return the text of each generated page, by its file's name."""
    pages = {
        "keys.md": _page(keys_page(), "the comments in conf/"),
        "http.md": _page(http_page(), "pipelines/serving/openapi_texts.py"),
    }
    for name, blocks in python_pages().items():
        pages[name] = _page(blocks, "the docstrings")
    return pages


def _page(blocks: list[str], source: str) -> str:
    title, *body = filter(None, blocks)
    return "\n\n".join([title, NOTICE.format(source), *body]) + "\n"
