"""HTML and XHTML as the tree that a browser builds. turbohtml follows the HTML standard, encodings included."""

import html
import json
import re
from contextlib import suppress
from itertools import islice

import turbohtml
import turbohtml.detect  # it registers the codecs "whatwg-*"

from .source import Source

MOST_TAGS = 1_000_000  # start and end tags, in all the pages of a book
DECLARATION_BYTES = 2**16  # at a page's start, in which its encoding is looked for
XML_ENCODING = re.compile(rb"""\s*+<\?xml[^>]*?encoding\s*+=\s*+["'](?!utf-?16)([\w.:-]++)""", re.IGNORECASE)
VOID_ELEMENTS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
SELF_CLOSING_TAG = re.compile(r"<([A-Za-z][\w:.-]*+)((?:\s[^<>]*?)?)/>")
CDATA_SECTION = re.compile(r"<!\[CDATA\[((?:(?!<!\[CDATA\[|\]\]>).)*+)\]\]>", re.DOTALL)
REPLACEMENT_CHARACTER = "\ufffd"


def encoding_of(page: bytes) -> str:
    """Returns the name of the encoding that the page declares, or else UTF-8. Any other could only be guessed at."""
    unicode_form = json.detect_encoding(page)  # it knows the byte order marks
    if unicode_form != "utf-8":
        return unicode_form
    declaration = XML_ENCODING.match(page)
    with suppress(LookupError):  # the declaration names no encoding that browsers know
        opening = turbohtml.parse(page[:DECLARATION_BYTES], encoding=declaration[1].decode() if declaration else None)
        if opening.encoding_confidence == "certain":
            return f"whatwg-{opening.encoding}"
    return "utf-8"


def body_text(document: turbohtml.Document) -> str:
    return "".join(body.text for body in document.iter_elements("body"))


class HtmlParser:
    """A parser takes the pages of one document, and refuses the document when they have too many tags in all."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._tags = 0
        self._elements = 0

    def decode(self, page: bytes) -> str:
        """Returns the text of an HTML or XML file. A byte that is invalid in its encoding becomes U+FFFD."""
        markup = page.decode(encoding_of(page), "replace")
        self._tags += markup.count("<")
        self._source.check_size(self._tags, MOST_TAGS, "tags")
        return markup

    def parse_bytes(self, page: bytes) -> turbohtml.Document:
        """An invalid byte is an error only where it damages the text, and not in a comment or an attribute."""
        markup = self.decode(page)
        if "\0" in markup:
            raise self._source.error("has NUL characters, as no text does. Save it as UTF-8")
        document = self.parse(markup)
        has_invalid_bytes = REPLACEMENT_CHARACTER in markup and REPLACEMENT_CHARACTER.encode() not in page
        if has_invalid_bytes and REPLACEMENT_CHARACTER in body_text(document):
            encoding = encoding_of(page).removeprefix("whatwg-").upper()
            raise self._source.error(f"has text that is not valid {encoding}. Save it as UTF-8")
        return document

    def parse(self, markup: str) -> turbohtml.Document:
        document = turbohtml.parse(_without_xml_syntax(markup), positions=False, allow_declarative_shadow_roots=False)
        # The parser opens unclosed tags such as <b> again in each paragraph, so elements can outnumber tags.
        self._elements += sum(1 for _ in islice(document.iter_elements(), MOST_TAGS + 1))
        self._source.check_size(self._elements, MOST_TAGS, "elements")
        return document


def _without_xml_syntax(markup: str) -> str:
    """Rewrites the two forms of XHTML that HTML reads otherwise: `<title/>` would never end, and CDATA is a comment.

    An XML parser is no way out, since many books' pages are not well formed.
    """
    markup = CDATA_SECTION.sub(lambda section: html.escape(section[1]), markup)
    return SELF_CLOSING_TAG.sub(_with_end_tag, markup)


def _with_end_tag(tag: re.Match[str]) -> str:
    name, attributes = tag.groups()
    return tag[0] if name.lower() in VOID_ELEMENTS else f"<{name}{attributes}></{name}>"
