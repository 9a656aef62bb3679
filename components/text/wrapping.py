"""Undoing the layout of a text file, so that it says what the same words say when typed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

from .scripts import UNSPACED
from .sentences import CLOSERS

IS_UNSPACED = re.compile(f"[{UNSPACED}]")
PUNCTUATED = re.compile(f"[.!?…।؟。！？｡．,，、;；:：][{CLOSERS}]*$")
INVISIBLE = re.compile("\x1b\\[[0-9;]*+m|[\x00-\x08\x0e-\x1b\x7f\u200b\u2060\ufeff]|\xad(?!$)", re.MULTILINE)
PLAIN_FORMS = str.maketrans(
    {form: unicodedata.normalize("NFKC", form) for form in "\u00a0\u202fﬀﬁﬂﬃﬄ"} | {"\u2010": "-"}
)
ITEM = re.compile(r"(?:[-*+–•◦▪‣●]|\(?(?:\d{1,3}|[a-z])[.)])\s|[•◦▪‣●]|\d{1,3}、|\**\w{1,10} ?\d\**:")
HEADING = re.compile(
    r"#{1,6}\s|第[\d〇零一二三四五六七八九十百千]{1,6}[章节節回部卷話话](?:\s|$)"
    r"|(?:Chapter|CHAPTER|Part|PART|Kapitel|Chapitre|Capítulo|Глава) \w+[.:]?$"
)
BROKEN_WORD = re.compile(r"(?<![\w-])[\w-]*[^\W\d_]-$")
FIRST_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
COMPOUNDS = re.compile(r"(?<![\w-])\w++(?:-\w++)+")
COMPOUND_HEADS = re.compile(r"well|self|half|(?:twen|thir|for|fif|six|seven|eigh|nine)ty")
TAIL = 40  # characters of a line that say how it ends
FULL, NARROWEST = 0.75, 40  # a wrapped line and its next word fill this much of the longest, or of so many characters


def plain(text: str) -> str:
    """Without what only a page needs. A soft hyphen stays at a line's end."""
    return unicodedata.normalize("NFC", INVISIBLE.sub("", text.translate(PLAIN_FORMS)))


def one_line(text: str) -> str:
    """Returns it as `plain` does, with a single space for each run of blanks and line ends."""
    return " ".join(plain(text).split())


def unwrap(text: str, keeps_paragraphs: bool = False) -> str:
    """Join the lines that were wrapped, and the paragraphs. Headings and the items of a list keep their breaks."""
    stripped = (line.strip() for line in plain(text).splitlines())
    blocks = [list(block) for is_text, block in groupby(stripped, lambda line: bool(line.strip("\xad"))) if is_text]
    lines = [line for block in blocks for line in block]
    breaks = [gap for block in blocks for gap in [*["\n"] * (len(block) - 1), "\n\n"]]  # after each line
    is_item = [item for block in blocks for item in _items(block)]
    ends = [end for block in blocks for end in [*_ends_early(block), not is_punctuated(block[-1])]]
    for index, following in enumerate(lines[1:]):
        if breaks[index] == "\n\n":  # a page may have ended inside a sentence
            ends[index] = is_item[index] or (ends[index] and not following[0].islower())
    ends = [end or bool(HEADING.match(line)) for end, line in zip(ends, lines, strict=True)]
    kept = [
        gap * (ends[index] or is_item[index + 1] or (ends[index + 1] and is_punctuated(lines[index])))
        for index, gap in enumerate(breaks[:-1])
    ]
    for index, gap in enumerate(breaks[:-1] if keeps_paragraphs else ()):
        if gap == "\n\n" and not lines[index + 1][0].islower():
            kept[index] = gap
    return joined(lines, kept)


def joined(lines: Sequence[str], breaks: Sequence[str] = ()) -> str:
    """As running text, but for the `breaks` after those lines that have one."""
    compounds = {word.lower() for line in lines if "-" in line for word in COMPOUNDS.findall(line)}
    parts = []
    for index, (line, following) in enumerate(pairwise(lines)):
        parts.append(line + breaks[index] if breaks and breaks[index] else _before(line, following, compounds))
    return "".join([*parts, *lines[-1:]]).replace("\xad", "")


def is_punctuated(line: str) -> bool:
    return PUNCTUATED.search(line[-TAIL:]) is not None


def _items(block: Sequence[str]) -> list[bool]:
    """A line may begin like an item just because it was wrapped before a dash or a number. A list has several."""
    marks = [found and re.sub(r"\d+|^[a-z]\b", "1", found[0]) for found in map(ITEM.match, block)]
    counts, longest, items = Counter(marks), max(map(len, block)), [bool(marks[0])]
    in_list = items[0]
    for before, mark in zip(block, marks[1:], strict=False):
        may_open = is_punctuated(before) or len(before) < FULL * longest or ":" in (mark or "")
        items.append(bool(mark) and (in_list or (counts[mark] > 1 and may_open)))
        in_list |= items[-1]
    return items


def _ends_early(block: Sequence[str]) -> list[bool]:
    """For each line but the last: whether its writer ended it, with no mark, where the next word had room."""
    longest, is_prose = max(map(len, block)), any(map(is_punctuated, block))
    ends = []
    for line, following in pairwise(block):
        needed = len(line) + 1 + FIRST_WORD.match(following).end()  # type: ignore[union-attr]
        if is_punctuated(line) or (line.endswith(("-", "\xad", "—")) and line[-2:-1].isalpha()):
            ends.append(False)
        elif following[0].islower():
            ends.append(needed <= FULL * (min(longest, NARROWEST) if is_prose else NARROWEST))
        elif following[0].isupper() or not is_prose:
            ends.append(needed <= FULL * max(longest, NARROWEST) or (line.isupper() and not following.isupper()))
        else:
            ends.append(needed - 1 <= FULL * longest)
    return ends


def _before(line: str, following: str, compounds: set[str]) -> str:
    """`line`, as it is written when `following` comes straight after it."""
    if line.endswith("-") and (broken := BROKEN_WORD.search(line[-TAIL:])):
        head, rest = broken[0][:-1].lower(), re.split(r"[^\w-]", following[:TAIL])[0]
        if rest in ("und", "oder"):  # as in "Ein- und Ausgang"
            return f"{line} "
        is_compound = f"{head}-{rest.lower()}" in compounds or "-" in head or COMPOUND_HEADS.fullmatch(head)
        goes_on = rest[:1].islower() or (rest.isupper() and broken[0].isupper())
        return line[:-1] if goes_on and len(head) > 1 and not is_compound else line
    unspaced = IS_UNSPACED.match(line[-1]) or IS_UNSPACED.match(following)
    is_tied = re.search(r"\w(?:--?|—)$|\xad$", line[-3:]) or unicodedata.category(following[0]).startswith("M")
    return line if unspaced or is_tied else f"{line} "
