"""The tags of SSML, as they may stand in any text. `breaks.py` has what is particular to `<break>`.

Only the names that SSML has are tags, so `<laugh>` and `a<b` are text. So is a name such as `<token>` with no
attribute, which is more likely a word.
"""

import html
import re

from .breaks import BREAK, open_break_start

BOUNDARY_NAMES = ("voice", "speak", "p", "?xml")  # no piece of speech goes on over one of these
BARE_NAMES = ("speak", "p", "s", "w", "emphasis", "desc", "metadata")  # they need no attribute
OTHER_NAMES = (
    *("voice", "sub", "prosody", "say-as", "phoneme", "lang", "mark", "bookmark", "audio"),
    *("token", "lexicon", "lookup", "meta"),
)
VENDORS = ("amazon:", "google:", "mstts:")
LONGEST_TAG = 500  # characters; a `<speak>` with all its namespaces has about 300

ATTRIBUTE = re.compile(
    r"""(?P<key>[\w:.-]++)\s*+=\s*+"""
    r"""(?:["“”„](?P<double>[^"“”<>]*+)["“”]|['‘’](?P<single>[^'‘’<>]*+)['‘’]|(?P<bare>[^\s"'“”„‘’<>/]++))"""
)
_ATTRIBUTE = re.sub(r"\?P<\w+>", "?:", ATTRIBUTE.pattern)
_ANY_NAME = "|".join([*BARE_NAMES, *OTHER_NAMES, r"\?xml"])
_VENDORS_NAME = rf"(?:{'|'.join(VENDORS)})[a-z-]{{1,30}}"
TAG = re.compile(
    rf"<(?=[^<>]{{1,{LONGEST_TAG - 2}}}>)(?!(?:{'|'.join(OTHER_NAMES)})\s*+/?>)"
    rf"(?P<closing>/)?(?P<name>{_ANY_NAME}|{_VENDORS_NAME})(?P<attributes>(?:\s++{_ATTRIBUTE})*+)\s*+(?P<empty>[/?])?>",
    re.IGNORECASE,
)
LIKE_TAG = re.compile(r"<\s{0,9}+(?:voice\s{1,9}+name|sub\s{1,9}+alias)\b", re.IGNORECASE)  # it is meant as one
OPEN_TAG = re.compile(r"<\s*+/?(?P<name>[\w:?-]*+)(?P<rest>[\s/?][^<>]*+)?\Z")

# These two are markup only inside `<speak>`.
ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});")
COMMENT = re.compile(rf"<!--.{{0,{LONGEST_TAG - 7}}}?-->", re.DOTALL)
SPEAK = re.compile(r"<speak[\s>]", re.IGNORECASE)

ANY_TAG = re.compile(rf"{BREAK.pattern}|{TAG.pattern}", re.IGNORECASE)
TAGS_AND_BLANKS = re.compile(rf"(?<!\s)(?:\s*+(?:{ANY_TAG.pattern}))++\s*+", re.IGNORECASE)
PARAGRAPH_TAG = re.compile(r"</?p[\s>]", re.IGNORECASE)
OPENING_MARKS = "\"'“‘«„([「『"


def attributes_of(tag: re.Match[str]) -> dict[str, str]:
    """Return the attributes of a match of `TAG`, by their names in small letters."""
    return {
        found["key"].lower(): html.unescape(found["double"] or found["single"] or found["bare"] or "")
        for found in ATTRIBUTE.finditer(tag["attributes"])
    }


def has_tags(text: str) -> bool:
    """Whether the text has a break or any other tag of SSML."""
    return ANY_TAG.search(text) is not None


def is_ssml(text: str) -> bool:
    """Whether the text is a whole SSML document, in which `&amp;` stands for `&`."""
    return SPEAK.search(text) is not None


def without_tags(text: str, is_from_ssml: bool = False) -> str:
    """Return a text as a transcript has it: the words as they are written, with a space where a tag parts two.

    A part of a longer text must be told whether it `is_from_ssml`.
    """
    if not (is_from_ssml or is_ssml(text)):
        return TAGS_AND_BLANKS.sub(_in_place_of_tags, text)
    words = TAGS_AND_BLANKS.sub(_in_place_of_tags, COMMENT.sub("", text))
    return ENTITY.sub(lambda entity: html.unescape(entity[0]), words)


def with_blank_tags(text: str) -> str:
    """Return the text with as many spaces in place of each tag, so that its words keep their offsets."""
    without_comments = COMMENT.sub(_blanks_for, text) if is_ssml(text) else text
    return ANY_TAG.sub(_blanks_for, without_comments)


def with_tags_as_words(text: str) -> str:
    """Return a text that only speaks of tags, as a sample of code does, in a form in which they are read aloud."""
    return TAG.sub(lambda tag: tag[0][1:-1], text)


def open_tag_start(text: str) -> int:
    """Return where the text's last characters may be the start of a break or another tag, or else its length."""
    found = OPEN_TAG.search(text, max(len(text) - LONGEST_TAG, 0))
    if found is not None and _may_be_name(found["name"].lower(), is_whole=found["rest"] is not None):
        return found.start()
    return open_break_start(text)


def _may_be_name(letters: str, is_whole: bool) -> bool:
    names = (*BARE_NAMES, *OTHER_NAMES, "?xml")
    if letters.startswith(VENDORS) or letters in names:
        return True
    return not is_whole and any(name.startswith(letters) for name in (*names, *VENDORS))


def _blanks_for(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _in_place_of_tags(run: re.Match[str]) -> str:
    """A tag inside a word, or between a word and its punctuation, leaves no space."""
    if ANY_TAG.sub("", run[0]) or BREAK.search(run[0]):
        return " "
    before = run.string[run.start() - 1 : run.start()]
    after = run.string[run.end() : run.end() + 1]
    parts_words = any(tag["name"].lower() in (*BOUNDARY_NAMES, "s") for tag in TAG.finditer(run[0]))
    opens_word = after.isalnum() or (after != "" and after in "“‘«(")
    return " " if parts_words and opens_word and not (before and before in OPENING_MARKS) else ""
