"""How many of a text's words are wrong in a transcript of its speech."""

import re
import string
from collections.abc import Mapping

from .scripts import HAN, HANGUL, KANA
from .spoken_words import digit_by_digit, simplified, spoken_words

SCRIPTS = {"ja": f"[{KANA}]", "zh": f"[{HAN}]", "ko": f"[{HANGUL}]"}  # in this order, since Japanese has Han too
OTHER_WORD = rf"[^\W\d_{KANA}{HAN}{HANGUL}]+"
SEED_TTS_LANGUAGES = ("en", "zh")


def language_by_script(text: str) -> str | None:
    """None if most of its words are in other letters."""
    if len(re.findall("|".join(SCRIPTS.values()), text)) < len(re.findall(OTHER_WORD, text)):
        return None
    return next((language for language, pattern in SCRIPTS.items() if re.search(pattern, text)), None)


def word_errors(text: str, transcript: str, language: str, spellings: Mapping[str, str]) -> tuple[int, int]:
    """Returns the number of substitutions, deletions and insertions, and the number of the text's words.

    `language` is Whisper's code, and `spellings` is its table from British to American spellings.
    """
    wanted, heard = spoken_words(text, transcript, language, spellings)
    # A text's 4291 may rightly be read as four digits, which Whisper may then write apart.
    errors = min(_edits(wanted, heard), _edits(digit_by_digit(wanted), digit_by_digit(heard)))
    return errors, max(len(wanted), 1)


def seed_tts_error_rate(text: str, transcript: str, language: str) -> float | None:
    """Returns one sentence's rate by the rules of Seed-TTS-eval's `run_wer.py`, which reports the mean of those.

    Its rules only remove punctuation and letter case, so "4" is wrong for "four". They cover English and Chinese,
    and this returns None for another language or for a text with no word.
    """
    import jiwer
    from zhon.hanzi import punctuation

    if language not in SEED_TTS_LANGUAGES:
        return None
    removed = str.maketrans("", "", (punctuation + string.punctuation).replace("'", ""))
    wanted = text.translate(removed)
    heard = transcript.translate(removed)
    if not wanted.strip():
        return None
    if language == "zh":
        return jiwer.wer(" ".join(wanted), " ".join(simplified(heard)))
    return jiwer.wer(wanted.lower(), heard.lower())


def _edits(wanted: list[str], heard: list[str]) -> int:
    import jiwer

    counts = jiwer.process_words(" ".join(wanted), " ".join(heard))
    return counts.substitutions + counts.deletions + counts.insertions
