"""The prose of a plain text file, whose chapters are known only by the wording of their headings."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..prose import PARAGRAPH_END, Paragraph, Prose, prose_of, typed_prose
from ..subtitles import is_subtitles, words_of_subtitles
from ..wrapping import is_punctuated, plain, unwrap
from .gutenberg import read_gutenberg
from .printed_contents import without_typed_contents
from .source import Source

MOST_LINES = 1_000_000
TENS = r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
NUMBER_WORD = rf"(?:{TENS}[- ]?)?(?:one|two|three|four|five|six|seven|eight|nine)|ten|eleven|twelve|\w+teen|{TENS}"
NUMBER = rf"(?:\d+|[IVXLC]+|(?i:{NUMBER_WORD}))"
NAME_AFTER = r"(?:[.:]|(?:[.:]| [-–—]) .{1,80})?"
NUMBERED_HEADING = re.compile(
    r"#{1,6}\s.*"
    r"|第[\d〇零一二三四五六七八九十百千]{1,6}[章节節回部卷話话](?:\s.{0,40})?"
    rf"|(?i:chapter|part|book|kapitel|chapitre|capítulo|capitolo|глава) {NUMBER}{NAME_AFTER}"
)
NAMED_HEADING = re.compile(
    r"(?=[^a-z])(?i:prologue|epilogue|preface|foreword|afterword|introduction|interlude|conclusion|postscript"
    r"|appendix(?: [A-Z\d]{1,3})?|acknowledge?ments|prolog|epilog|vorwort|nachwort|préface|épilogue|pr[óo]logo"
    r"|ep[íi]logo|пролог|эпилог|предисловие|послесловие|序章|序言|楔子|尾声|后记|終章|プロローグ|エピローグ)"
    r"(?:\.|(?::| [-–—]) .{0,79}[^.])?"
)
BARE_NUMBER = re.compile(r"(?P<number>\d{1,3}|[IVXLC]{1,9})(?:\.|\. [^a-z]{2,80})?")  # such as "IV" or "4. THE STORM"
LONGEST_NAME = 80  # characters of a chapter's name, on the line below its number


def read_plain_text(source: Source, text: str) -> Prose:
    lines = text.splitlines()
    source.check_size(len(lines), MOST_LINES, "lines")
    text = "\n".join(line.rstrip() for line in lines).strip()
    if is_subtitles(text):
        return typed_prose(words_of_subtitles(text))
    book = read_gutenberg(source, plain(text))
    text = without_typed_contents(source, book.text)
    texts = unwrap(text, keeps_paragraphs=True).split(PARAGRAPH_END)
    numbered = _numbered_without_a_word(texts)
    paragraphs = []
    for index, paragraph in enumerate(texts):
        is_heading = index in numbered or (index > 0 and _names_chapter(texts[index - 1], paragraph))
        paragraphs += [Paragraph(paragraph, level=1)] if is_heading else _split_at_heading(paragraph)
    return replace(prose_of(paragraphs), title=book.title, author=book.author, unwrapped=unwrap(text))


def _names_chapter(before: str, paragraph: str) -> bool:
    """A short line in capitals is a chapter's name if it stands below a heading that is only a word and a number."""
    is_name = len(paragraph) <= LONGEST_NAME and paragraph.isupper() and not is_punctuated(paragraph.rstrip('."'))
    return is_name and len(before.split()) == 2 and NUMBERED_HEADING.fullmatch(before) is not None


def _split_at_heading(paragraph: str) -> list[Paragraph]:
    """A heading may have no blank line below it. A short line there, with no full stop, is the chapter's name."""
    first_line, _, rest = paragraph.partition("\n")
    if not NUMBERED_HEADING.fullmatch(first_line) and not NAMED_HEADING.fullmatch(first_line):
        return [Paragraph(paragraph)]
    is_name = len(rest) <= LONGEST_NAME and "\n" not in rest and not is_punctuated(rest)
    return [Paragraph(first_line.lstrip("# "), level=1), Paragraph(rest, level=1 if is_name else 0)]


def _numbered_without_a_word(paragraphs: Sequence[str]) -> set[int]:
    """Returns the indices of the headings that are only numbers, in a book that has no word such as "Chapter".

    They count from one, and there is text under each. A page's number does that too, but comes inside a sentence.
    """
    if any(NUMBERED_HEADING.fullmatch(paragraph.partition("\n")[0]) for paragraph in paragraphs):
        return set()
    numbers = {index: found["number"] for index, found in enumerate(map(BARE_NUMBER.fullmatch, paragraphs)) if found}
    if len(numbers) < 2 or numbers[min(numbers)] not in ("1", "I"):
        return set()
    for index in list(numbers)[1:]:
        may_be_page_number = numbers[index].isdecimal() and not is_punctuated(paragraphs[index - 1])
        if may_be_page_number or index - 1 in numbers:
            return set()
    return set(numbers)
