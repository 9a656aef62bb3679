"""Section tags in lyrics, such as `[Verse]`."""

import re
from difflib import get_close_matches

SECTIONS = (
    *("intro", "verse", "prechorus", "chorus", "postchorus", "bridge", "outro", "interlude", "instrumental"),
    *("inst", "hook", "refrain", "solo", "break", "breakdown", "drop", "coda"),
)
LIKE_TAG = re.compile(r"([\[({<【［（]*)\s*([^\[\](){}<>【】［］（）:]{1,30}?)\s*([\])}>】］）:]*)")
LONGEST_LINE = 40  # characters
LIKENESS = 0.75


def odd_tags(lyrics: str) -> dict[str, str]:
    """The lines that look like a mistyped tag, each with the section that it comes nearest."""
    odd = {}
    for line in dict.fromkeys(line.strip() for line in lyrics.splitlines()):
        found = LIKE_TAG.fullmatch(line) if len(line) <= LONGEST_LINE else None
        if found is None or not (found[1] or found[3]):
            continue
        name, is_bracketed = re.sub(r"[\W\d_]", "", found[2]).lower(), (found[1], found[3]) == ("[", "]")
        if name in SECTIONS:
            nearest = [] if is_bracketed else [name]
        else:  # in other brackets it may be a line to sing, and in these a tag of several words
            names_no_section = not any(word in SECTIONS for word in re.findall(r"[a-z]+", found[2].lower()))
            nearest = get_close_matches(name, SECTIONS, 1, LIKENESS) if names_no_section and "[" in found[1] else []
        if nearest:
            odd[line] = "[" + re.sub("^(pre|post)", r"\1-", nearest[0]).title() + "]"
    return odd
