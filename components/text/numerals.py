"""Numerals as words, in the languages that Unicode's CLDR has rules for."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

NUMERAL = re.compile(
    r"(?P<whole>[0-9]{1,3}(?:[,. ][0-9]{3})++(?![0-9])|[0-9]++)(?:[.,](?P<fraction>[0-9]++))?(?P<percent> ?%)?"
)
MOST_DIGITS = 15  # a longer number is read digit by digit
YEARS_BY_DIGITS = ("zh", "yue", "ja")  # the library's own years lack their zeros in these
PERCENT = {  # CLDR's rules have no word for it
    "de": "{} Prozent",
    "es": "{} por ciento",
    "fr": "{} pour cent",
    "it": "{} per cento",
    "ja": "{}パーセント",
    "ko": "{} 퍼센트",
    "pt": "{} por cento",
    "ru": "{} процентов",
    "yue": "百分之{}",
    "zh": "百分之{}",
}


def spell_numerals(text: str, language: str, is_likely: Callable[[str], bool]) -> str:
    """Writes each numeral in words. It may be a count, an ordinal, a year or a row of digits, in any gender or case.

    So it gets the longest of its readings that `is_likely`, or else the usual one.
    """
    engine = _engine_of(language)
    if engine is None:
        return text

    def spelled(numeral: re.Match[str]) -> str:
        readings = _readings_of(engine, numeral)
        if numeral["percent"]:
            readings = [PERCENT.get(language, "{}").format(reading) for reading in readings]
        return f" {max(filter(is_likely, readings), key=len, default=readings[0])} "

    return NUMERAL.sub(spelled, text)


@cache
def _engine_of(language: str) -> "RbnfEngine | None":
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None


def _readings_of(engine: "RbnfEngine", numeral: re.Match[str]) -> list[str]:
    """Returns the usual reading first."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    whole = re.sub(r"\D", "", numeral["whole"])
    fraction = numeral["fraction"] or ""
    digits = whole + fraction
    readings = []
    purposes = [FormatPurpose.CARDINAL, FormatPurpose.ORDINAL]
    if engine.language not in YEARS_BY_DIGITS:
        purposes.append(FormatPurpose.YEAR)
    if len(digits) <= MOST_DIGITS:
        number = Decimal(f"{whole}.{fraction}") if fraction else int(whole)
        for purpose in purposes:
            with suppress(RbnfError, ValueError):  # the language has no rule for this purpose or this number
                result = engine.format_number(number, purpose)
                readings += [result.text, *result.text_by_ruleset.values()]
    by_digits = " ".join(engine.format_number(int(digit)).text for digit in digits)
    return [*readings, by_digits]
