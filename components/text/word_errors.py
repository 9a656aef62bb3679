"""A transcript against its text."""

import re

from .scripts import HAN, HANGUL, KANA

SCRIPTS = {"ja": f"[{KANA}]", "zh": f"[{HAN}]", "ko": f"[{HANGUL}]"}  # in this order, since Japanese has Han too
OTHER_WORD = rf"[^\W\d_{KANA}{HAN}{HANGUL}]+"
BY_CHARACTERS = ("zh", "ja", "yue")


def language_by_script(text: str) -> str | None:
    """None if most of its words are in other letters."""
    if len(re.findall("|".join(SCRIPTS.values()), text)) < len(re.findall(OTHER_WORD, text)):
        return None
    return next((language for language, pattern in SCRIPTS.items() if re.search(pattern, text)), None)


def word_errors(text: str, transcript: str, language: str, spellings: dict[str, str]) -> tuple[int, int]:
    """Substitutions, deletions and insertions, and the text's words, after Whisper's normaliser for the `language`."""
    import jiwer
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    english = [EnglishTextNormalizer(spellings)] if language == "en" else []
    # A normaliser drops fillers and what is in brackets, which may be all of a text.
    normalize = next((each for each in (*english, BasicTextNormalizer()) if each(text).split()), str.lower)
    units = [normalize(side).split() for side in (text, transcript)]
    wanted, heard = (list("".join(words)) for words in units) if language in BY_CHARACTERS else units
    counts = jiwer.process_words(" ".join(wanted), " ".join(heard))
    return counts.substitutions + counts.deletions + counts.insertions, max(len(wanted), 1)
