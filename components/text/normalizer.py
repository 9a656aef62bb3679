"""`input.normalize`: numbers, dates and money in words, by the grammars of the `wetext` package.

Only the stretches around digits are given to it, since it would also rewrite quotation marks and a dialogue's tags.
"""

import os
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from .languages import base_language
from .lexicon import Respelling
from .scripts import HAN, KANA, UNSPACED
from .word_errors import language_by_script

AUTO = "auto"
LANGUAGE_NAMES = {  # that `wetext` has grammars for, by their ISO codes and names
    "en": ("en", "eng", "english"),
    "zh": ("zh", "zho", "chi", "cmn", "chinese"),
    "ja": ("ja", "jpn", "japanese"),
}
LOOK_BEHIND = 120  # characters before a number that help to tell its language
LOOK_AHEAD = 64  # characters from a number's start; more than any stretch takes
ENGLISH_ODDS = 0.5  # against the likeliest language; in a few words, no language stands out

MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    "|Nov(?:ember)?|Dec(?:ember)?)"
)
OUTSIDE_WORD = rf"(?<![^\W{UNSPACED}])(?<![\[<{{])"  # nor at the start of a tag, such as [S1]
WORD_END = rf"(?![^\W{UNSPACED}])"
BEFORE_DIGITS = "-?[$€£¥￥]?[A-Za-z]{0,8}"
NUMBER = rf"{BEFORE_DIGITS}[0-9０-９](?:[0-9０-９A-Za-z%％°℃]|[-.,:/](?=[0-9０-９])){{0,31}}+{WORD_END}"
DAY = "[0-9]{1,2}(?:st|nd|rd|th)?"
DATE = rf"(?:{MONTH} {DAY}|{DAY} {MONTH})(?:,? [0-9]{{4}})?{WORD_END}(?![-.,:/][0-9])"
UNIT = rf" (?:[ap]\.m\.|[0-9]/[0-9]{WORD_END}|[A-Za-z°][A-Za-z/]{{0,11}}+{WORD_END}(?!['’-]))|[{HAN}{KANA}]{{1,2}}"

START = re.compile(rf"{OUTSIDE_WORD}(?:{MONTH} [0-9]|{BEFORE_DIGITS}[0-9０-９])")
OPEN_START = re.compile(rf"{OUTSIDE_WORD}(?:{MONTH} |{BEFORE_DIGITS})\Z")  # a digit may yet follow
STRETCH = re.compile(rf"{DATE}|{NUMBER}(?:{UNIT})?")
SENTENCE_END = re.compile(r"[!?。！？\n]|(?<=[^\W\d]{2})\.|\.(?=\s)")
LEAD = re.compile(r"(?:\b[Tt]he |第)\Z")  # it changes how the number after it is read
DECADE = re.compile(r"([12][0-9]{2}0)s\b")
MENDS = [  # of the grammars' faults in common numbers
    (re.compile(r"^(?=thousand\b)"), "one "),
    (re.compile(r"^ten hundred\b"), "one thousand"),
    (re.compile("^第两"), "第二"),
]


def grammar_for(language: str) -> str | None:
    """Return the code of the grammar for a language's name or ISO code, `AUTO` for that, or None if there is none."""
    name = base_language(language)
    if name == AUTO:
        return AUTO
    return next((code for code, names in LANGUAGE_NAMES.items() if name in names), None)


class Normalizer:
    """Finds the numbers of one text, whole or in fragments. The result does not depend on how the text is cut.

    `grammar` is one of `LANGUAGE_NAMES`, or `AUTO` to tell each number's language from the words around it.
    """

    def __init__(self, grammar: str) -> None:
        self._grammar = grammar
        self._before = ""  # the end of the settled text
        self._unsettled = ""
        _wetext()  # now, since live text is read on the engine's thread
        if grammar == AUTO:
            _language_identifier()

    def add(self, fragment: str, is_closed: bool) -> tuple[str, list[Respelling]]:
        """Take more text. Return the text that has become certain, and the changes to make in that.

        If the text `is_closed`, no number goes on past its end, and all of it is returned.
        """
        text = self._before + self._unsettled + fragment
        first = len(self._before)
        changes, settled = self._changes_in(text, first, is_closed)
        self._before = text[:settled][-LOOK_BEHIND:]
        self._unsettled = text[settled:]
        return text[first:settled], [Respelling(start - first, end - first, words) for start, end, words in changes]

    def _changes_in(self, text: str, place: int, is_closed: bool) -> tuple[list[Respelling], int]:
        """Return the changes from `place` on, and the length of the text that no later fragment can affect."""
        changes: list[Respelling] = []
        while (found := START.search(text, place)) is not None:
            start = found.start()
            sentence_end = SENTENCE_END.search(text, start, start + LOOK_AHEAD)
            end = start + LOOK_AHEAD if sentence_end is None else sentence_end.end()
            if end > len(text) and not is_closed:
                return changes, start
            stretch = STRETCH.match(text, start, end)
            if stretch is None:
                place = start + 1
                continue
            before = text[max(start - LOOK_BEHIND, 0) : start]
            grammar = _grammar_of(before + text[start:end]) if self._grammar == AUTO else self._grammar
            if grammar is not None:
                changes += _change_at(start, stretch[0], _spoken(before, stretch[0], grammar))
            place = stretch.end()
        opening = None if is_closed else OPEN_START.search(text, place)
        return changes, len(text) if opening is None else opening.start()


def _grammar_of(context: str) -> str | None:
    """Return the grammar for the language of some words, or None if that is another one or can't be told."""
    if not any(character.isalpha() for character in context):
        return None
    by_script = language_by_script(context)
    if by_script is not None:
        return grammar_for(by_script)
    chances = dict(_language_identifier().rank(context))
    return "en" if chances["en"] >= ENGLISH_ODDS * max(chances.values()) else None


def _spoken(before: str, written: str, grammar: str) -> str:
    """Return a stretch in words, as it is read after the text `before` it."""
    found = LEAD.search(before)
    lead = "" if found is None else found[0].lower()
    words = _in_words(lead + written, grammar)
    for pattern, mended in MENDS:
        words = pattern.sub(mended, words)
    return words.removeprefix(lead)


@lru_cache(4096)
def _in_words(written: str, grammar: str) -> str:
    decade = DECADE.search(written) if grammar == "en" else None
    if decade is not None:  # the grammar takes the s for seconds
        plural = re.sub("y$", "ie", _in_words(decade[1], grammar)) + "s"
        return written[: decade.start()] + plural + written[decade.end() :]
    try:
        return _wetext()(written, lang=grammar) or written
    except AssertionError:  # this is how the package says that its grammar has no reading
        return written


def _change_at(start: int, written: str, spoken: str) -> list[Respelling]:
    """Return the change, if there is one. A last word that stays as it is keeps its own place in the text."""
    if spoken == written:
        return []
    ending = os.path.commonprefix([written[::-1], spoken[::-1]])  # noqa: RUF071 (these are no paths)
    kept = min(len(ending), len(written) - 1, len(spoken) - 1)
    return [Respelling(start, start + len(written) - kept, spoken[: len(spoken) - kept])]


@cache
def _wetext() -> Callable[..., str]:
    from wetext import normalize

    return normalize


@cache
def _language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
