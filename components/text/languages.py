"""Reading the name or the code of a language, as users type it."""

import re


def base_language(tag: str) -> str:
    """Return a language's name or code in small letters and without its region, so that `pt-BR` gives `pt`."""
    return re.split("[-_]", tag.strip().lower())[0]
