"""How long a text takes to say, roughly."""

import re

from .scripts import HAN, HANGUL, KANA

SECONDS = {  # for a character at an ordinary pace; the first pattern that matches counts
    r"\s+": 0.065,
    f"[{HAN}]": 0.24,
    f"[{KANA}{HANGUL}]": 0.17,
    r"\d": 0.35,  # "7" can be "seven hundred"
    "[A-ZА-Я]": 0.13,  # it may be spelled out
    r"[^\W\d_]": 0.065,
    r"[.,;:!?…。，、；：！？—–\-]": 0.13,
    "[\"'“”‘’«»„()（）「」『』*_]": 0.03,
    ".": 0.35,  # a symbol, which may be read as a word
}
KINDS = re.compile("|".join(f"({pattern})" for pattern in SECONDS))
_BY_GROUP = (0.0, *SECONDS.values())


def speaking_seconds(text: str) -> float:
    return sum(_BY_GROUP[found.lastindex or 0] for found in KINDS.finditer(text))
