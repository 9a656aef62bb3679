"""A file to read aloud: EPUB, Markdown, HTML, subtitles or plain text."""

import re
from dataclasses import replace
from pathlib import Path

from ..files import read_user_file
from ..loading.text_file import MAX_BYTES, decoded
from .epub import is_epub, read_epub
from .markup import read_html, read_markdown
from .prose import PARAGRAPH_END, Block, Prose, prose_of, typed_prose
from .subtitles import is_subtitles, words_of_subtitles
from .wrapping import unwrap

MOST_EPUB_BYTES = 2**29  # with its pictures
MARKDOWN, HTML = (".md", ".markdown", ".mdown", ".mkd", ".mdx", ".qmd", ".rmd"), (".html", ".htm", ".xhtml")
HTML_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:<\?xml[^>]*+>\s*+)?<(?:!doctype\s+html|html\b)", re.IGNORECASE)
NUMBER = (
    r"(?:\d+|[IVXLC]+|(?i:(?:(?:twen|thir|for|fif|six|seven|eigh|nine)ty[- ]?)?(?:one|two|three|four|five|six|seven"
    r"|eight|nine)|ten|eleven|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty))"
)
CHAPTER = re.compile(  # a line of plain text that begins one
    r"#{1,6}\s.*|第[\d〇零一二三四五六七八九十百千]{1,6}[章节節回部卷話话](?:\s.{0,40})?"
    r"|(?i:chapter|part|book|kapitel|chapitre|capítulo|capitolo|глава) " + NUMBER + r"(?:[.:]|(?:[.:]| [-–—]) .{1,80})?"
)


def read_document(key: str, path: str) -> Prose:
    """Markdown is known by its name, and the others by their content too. `key` names the file."""
    suffix = Path(path).suffix.lower()
    data = read_user_file(key, path, MOST_EPUB_BYTES if suffix == ".epub" else MAX_BYTES)
    if suffix == ".epub" or is_epub(data):
        return read_epub(f"{key} is '{path}', which", data)
    if suffix in HTML or HTML_OPENING.match(data):
        return read_html(data)
    text = decoded(key, path, data)
    if suffix in MARKDOWN:
        return read_markdown(text)
    text = "\n".join(line.rstrip() for line in text.split("\n")).strip()
    if is_subtitles(text):
        return typed_prose(words_of_subtitles(text))
    blocks = [block for each in unwrap(text, keeps_paragraphs=True).split(PARAGRAPH_END) for block in _blocks(each)]
    return replace(prose_of(blocks), title=None, unwrapped=unwrap(text))


def _blocks(paragraph: str) -> list[Block]:
    first, _, rest = paragraph.partition("\n")
    return [Block(first.lstrip("# "), 1), Block(rest)] if CHAPTER.fullmatch(first) else [Block(paragraph)]
