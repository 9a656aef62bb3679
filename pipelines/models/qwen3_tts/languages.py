"""The names that a language goes by."""

import re

from ....components.errors import InputError, brief
from .config import Qwen3TTSConfig

ISO_CODES = {  # ISO 639-1, then 639-2 and 639-3
    "chinese": ("zh", "zho", "chi", "cmn"),
    "english": ("en", "eng"),
    "french": ("fr", "fra", "fre"),
    "german": ("de", "deu", "ger"),
    "italian": ("it", "ita"),
    "japanese": ("ja", "jpn"),
    "korean": ("ko", "kor"),
    "portuguese": ("pt", "por"),
    "russian": ("ru", "rus"),
    "spanish": ("es", "spa"),
}


def languages(config: Qwen3TTSConfig) -> list[str]:
    """Dialects come with their speakers, and can't be asked for."""
    return ["auto", *sorted(name for name in config.language_ids if "dialect" not in name)]


def language_named(name: str, config: Qwen3TTSConfig) -> str:
    """From a name in any letter case, or an ISO code with or without a region, as in `pt-BR`."""
    known, wanted = languages(config), name.strip().lower()
    code = re.split("[-_]", wanted, maxsplit=1)[0]
    for language in known:
        if wanted == language or code in ISO_CODES.get(language, ()):
            return language
    raise InputError(f"input.language is {brief(name)}. Choose one of: {', '.join(known)}, or its ISO code.")
