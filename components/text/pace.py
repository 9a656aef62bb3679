"""How long a text takes to say, roughly."""

import re
from functools import lru_cache

from .scripts import HAN, HANGUL, KANA

SECONDS = {  # for a character at an ordinary pace; the first pattern that matches counts
    " ": 0.065,  # or any run of white space
    f"[{HAN}]": 0.24,
    f"[{KANA}{HANGUL}]": 0.17,
    r"\d": 0.35,  # "7" can be "seven hundred"
    "[A-ZА-Я]": 0.13,  # it may be spelled out
    r"[^\W\d_]": 0.065,
    r"[.,;:!?…。，、；：！？—–\-]": 0.13,
    "[\"'“”‘’«»„()（）「」『』*_]": 0.03,
    ".": 0.35,  # a symbol, which may be read as a word
}
EXTRA_SPACE = re.compile(r"\s{2,}|[^\S ]")  # white space that is not one plain space


def speaking_seconds(text: str) -> float:
    return sum(map(_character_seconds, EXTRA_SPACE.sub(" ", text)))


@lru_cache(2**14)
def _character_seconds(character: str) -> float:
    return next(seconds for pattern, seconds in SECONDS.items() if re.match(pattern, character))
