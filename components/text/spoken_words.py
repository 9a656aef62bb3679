"""A text and its transcript as words that are equal wherever they sound the same, however each was written."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from .breaks import BREAK
from .numerals import spell_numerals

BY_CHARACTERS = ("zh", "ja", "yue", "th", "lo", "my", "km")  # these languages have no spaces between words
CHINESE = ("zh", "yue")
CHINESE_DIGIT_FORMS = str.maketrans("两〇幺", "二零一")
APOSTROPHES = str.maketrans("’‘ʼ`´", "'''''")
BRACKETS = str.maketrans("()[]<>", "      ")

# Models are told to make these sounds, and Whisper notes them. Anything else in brackets is words to speak.
SOUND = (
    r"(?:laugh|chuckle?|giggle?|sigh|cough|sniff|sniffle?|groan|yawn|gasp|sing|mumble?|beep|clapp?|scream|inhale?"
    r"|exhale?|burp|humm?|sneeze?|whistle?)(?:s|ing)?|laughter|clears throat|applause|music|silence|blank_audio"
)
UNSPOKEN_TAG = re.compile(
    rf"{BREAK.pattern}|\[S\d\]|[<(\[]\s*+(?:{SOUND})\s*+[>)\]]|</\w++>|<\w++\s++\w++=[^<>]*+>", re.IGNORECASE
)

DIGIT_WORD = r"\b(?:zero|oh|one|two|three|four|five|six|seven|eight|nine)\b"
DIGIT_BY_DIGIT = re.compile(rf"{DIGIT_WORD}[\s,-]++{DIGIT_WORD}", re.IGNORECASE)
POINT_BETWEEN_DIGITS = re.compile(r"(?<=\d)\.(?=\d)")
DECIMAL = re.compile(r"\d\.\d|\bpoint\b", re.IGNORECASE)
LEADING_ZERO = re.compile(r"(?<![\d.,:])0\d++")


class Words(NamedTuple):
    """The units that are compared: words, or characters in a language that has no spaces."""

    wanted: list[str]
    heard: list[str]


def spoken_words(text: str, transcript: str, language: str, spellings: Mapping[str, str]) -> Words:
    """`language` is Whisper's code, and `spellings` is its table from British to American spellings."""
    text = _without_tags(text)
    transcript = _without_tags(transcript)
    if language == "en":
        words = _english_words(text, transcript, spellings)
        if words.wanted:  # Whisper's normaliser drops fillers such as "hmm", which may be all of a text
            return words
    return _words_in_any_language(text, transcript, language)


def digit_by_digit(words: list[str]) -> list[str]:
    """Makes each digit of a number a word, so that it no longer matters how the digits were grouped."""
    numerals = ["1" if word == "one" else word for word in words]  # Whisper's normaliser spells out a lone 1
    return [unit for word in numerals for unit in (word if word.isdecimal() else [word])]


def simplified(chinese: str) -> str:
    """Whisper writes traditional or simplified characters as it likes."""
    return _simplifier()(chinese)


@cache
def _simplifier() -> Callable[[str], str]:
    from opencc import OpenCC

    return OpenCC("t2s").convert


def _without_tags(text: str) -> str:
    """Removes the brackets too, since Whisper's normaliser would drop the words between them."""
    text = unicodedata.normalize("NFKC", text.translate(APOSTROPHES))
    return UNSPOKEN_TAG.sub(" ", text).translate(BRACKETS)


def _english_words(text: str, transcript: str, spellings: Mapping[str, str]) -> Words:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    normalizer = EnglishTextNormalizer(spellings)

    def words_of(side: str) -> list[str]:
        return normalizer(LEADING_ZERO.sub(lambda number: " ".join(number[0]), side)).split()  # or 007 would be 7

    if not DIGIT_BY_DIGIT.search(text):
        return Words(words_of(text), words_of(transcript))
    if not DECIMAL.search(text):
        transcript = POINT_BETWEEN_DIGITS.sub(" ", transcript)  # Whisper may write "six three" as 6.3
    return Words(digit_by_digit(words_of(text)), digit_by_digit(words_of(transcript)))


def _words_in_any_language(text: str, transcript: str, language: str) -> Words:
    by_characters = language in BY_CHARACTERS

    def units_of(side: str) -> list[str]:
        if language in CHINESE:
            side = simplified(side).translate(CHINESE_DIGIT_FORMS)
        # Combining marks stay, since they are the vowels of Indian scripts and of Thai.
        letters = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in side.casefold())
        return list(letters.replace(" ", "")) if by_characters else letters.replace("ё", "е").split()

    def finder_in(side: str) -> Callable[[str], bool]:
        line = f" {' '.join(units_of(side))} "
        return lambda words: f" {' '.join(units_of(words))} " in line

    text = spell_numerals(text, language, is_likely=finder_in(transcript))
    transcript = spell_numerals(transcript, language, is_likely=finder_in(text))
    return Words(units_of(text), units_of(transcript))
