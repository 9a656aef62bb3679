"""A file to read aloud: EPUB, Markdown, HTML, subtitles or plain text."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path

from ..files import read_user_file
from ..loading.text_file import MAX_BYTES, decoded
from .formats.epub_archive import is_epub
from .formats.plain_text import read_plain_text
from .formats.source import Source
from .omissions import summary_of
from .prose import Prose

log = logging.getLogger(__name__)

MOST_EPUB_BYTES = 2**29  # with its pictures
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdown", ".mkd", ".mdx", ".qmd", ".rmd")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
OPENING_BYTES = 4096  # enough to reach the root element
ROOT_ELEMENT = re.compile(
    r"\s*+(?P<declaration><\?xml[^>]*+>)?(?:\s++|<\?[^>]*+>|<!--.*?-->)*+<(?:!doctype\s++)?(?P<name>[\w:-]++)",
    re.IGNORECASE | re.DOTALL,
)


def read_document(key: str, path: str) -> Prose:
    """Returns the file's prose, and logs what was left out of it. `key` is the setting that names the file."""
    prose = open_document(key, path)
    if prose.left_out:
        characters = sum(len(omission.text) for omission in prose.left_out)
        sizes = f"{len(prose.text):,} characters are read, and {characters:,} are left out"
        log.warning("Not all of '%s' is read aloud. %s:\n%s", path, sizes, summary_of(prose.left_out))
    return prose


def open_document(key: str, path: str) -> Prose:
    """Returns the file's prose, and leaves it to the caller to say what was left out."""
    suffix = Path(path).suffix.lower()
    data = read_user_file(key, path, MOST_EPUB_BYTES if suffix == ".epub" else MAX_BYTES)
    source = Source(key, path)
    prose = _read(source, suffix, data)
    return replace(prose, left_out=tuple(source.left_out))


def _read(source: Source, suffix: str, data: bytes) -> Prose:
    """Markdown is known by its name, and the others by their content too. A parser is imported when it is needed."""
    if suffix == ".epub" or is_epub(data):
        from .formats.epub import read_epub

        return read_epub(source, data)

    root = ROOT_ELEMENT.match(data[:OPENING_BYTES].decode(json.detect_encoding(data), "replace"))
    root_name = root["name"].lower() if root else None
    if suffix in HTML_SUFFIXES or root_name == "html":
        from .formats.html import read_html

        return read_html(source, data)

    if suffix == ".fb2" or root_name == "fictionbook":
        raise source.error("is an FB2 book. Convert it to EPUB, as Calibre's `ebook-convert` does")
    if root and (root["declaration"] or suffix == ".xml") and root_name != "speak":  # SSML is text with tags
        raise source.error("is XML, and its tags would be read aloud. Save it as EPUB, HTML or plain text")

    text = decoded(source.key, source.path, data)
    if suffix in MARKDOWN_SUFFIXES:
        from .formats.markdown import read_markdown

        return read_markdown(source, text)

    return read_plain_text(source, text)
