"""SSML's `<break time="1s"/>`, which is a pause."""

import re

from ..errors import InputError, brief

QUOTE = "[\"'“”‘’]?"  # a word processor curls them
BREAK = re.compile(
    rf"<break\s++time\s*+=\s*+{QUOTE}(\d{{1,9}}(?:\.\d*+)?|\.\d++)\s*+(m?s){QUOTE}\s*+/?>(?:</break>)?", re.IGNORECASE
)
LIKE_BREAK = re.compile(r"<\s*+/?\s*+break\b[^>]{0,40}>?", re.IGNORECASE)
OPEN_BREAK = re.compile(r"<\s*+/?\s*+(?:b(?:r(?:e(?:a(?:k(?:\b[^<>]*+)?)?)?)?)?)?\Z", re.IGNORECASE)
BREAKS_AND_BLANKS = re.compile(rf"(?<!\s)(?:\s*+{BREAK.pattern})++\s*+", re.IGNORECASE)
CLOSING_TAG = "</break>"
LONGEST_TAG = 200  # characters
LONGEST_SECONDS = 600


def seconds_of(tag: re.Match[str]) -> float:
    seconds = float(tag[1]) / (1000 if tag[2].lower() == "ms" else 1)
    if seconds > LONGEST_SECONDS:
        raise InputError(f"The text has {brief(tag[0])}, over the limit of {LONGEST_SECONDS} s. Shorten it.")
    return seconds


def break_tags_in(text: str) -> list[tuple[int, int, float]]:
    """Return the start, the end and the seconds of each `<break>` tag in a text."""
    return [(*tag.span(), seconds_of(tag)) for tag in BREAK.finditer(text)]


def without_breaks(text: str) -> str:
    """Return a text as a transcript has it, with one space in place of its breaks and the blanks around them."""
    return BREAKS_AND_BLANKS.sub(" ", text)


def seconds_of_breaks(text: str) -> float:
    return sum(map(seconds_of, BREAK.finditer(text)))


def open_break_start(text: str) -> int:
    """Return where live text ends in what may be the start of a `<break>` tag, or else the text's length."""
    found = OPEN_BREAK.search(text, max(len(text) - LONGEST_TAG, 0))
    return len(text) if found is None else found.start()


def malformed_break(tag: str) -> InputError:
    """A break that is malformed is refused, since it would be read aloud."""
    return InputError(f'The text has a malformed break, {brief(tag)}. Write it as <break time="0.7s"/>.')
