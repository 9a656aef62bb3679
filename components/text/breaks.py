"""SSML's `<break time="1s"/>`, which is a pause."""

import re

from ..errors import InputError, brief

QUOTE = "[\"'“”‘’]?"  # a word processor curls them
BREAK = re.compile(
    rf"<break\s++time\s*+=\s*+{QUOTE}(\d{{1,9}}(?:\.\d*+)?|\.\d++)\s*+(m?s){QUOTE}\s*+/?>(?:</break>)?", re.IGNORECASE
)
LIKE_BREAK = re.compile(r"<\s*+/?\s*+break\b[^>]{0,40}>?", re.IGNORECASE)
LONGEST_SECONDS = 600


def seconds_of(tag: re.Match[str]) -> float:
    seconds = float(tag[1]) / (1000 if tag[2].lower() == "ms" else 1)
    if seconds > LONGEST_SECONDS:
        raise InputError(f"The text has {brief(tag[0])}, over the limit of {LONGEST_SECONDS} s. Shorten it.")
    return seconds


def between_breaks(text: str) -> list[str]:
    return BREAK.split(text)[:: BREAK.groups + 1]


def check_breaks(text: str) -> None:
    """One that is malformed would be read aloud."""
    if found := LIKE_BREAK.search(BREAK.sub(" ", text)):
        raise InputError(f'The text has a malformed break, {brief(found[0])}. Write it as <break time="0.7s"/>.')
