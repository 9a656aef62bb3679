"""Word timestamps as a SubRip file."""

import re
from collections.abc import Sequence

LONGEST_CUE_SECONDS = 1.5  # so that no word stays up through a pause
MARKUP = re.compile(r"(?<=[<{&])|(?<=--)(?=>)")  # SubRip has no escapes, so an invisible joiner breaks these up


def subrip(timestamps: Sequence[tuple[str, float]], seconds: float) -> str:
    """One cue for each word of a sound that is `seconds` long."""
    ends = [*(start for _, start in timestamps[1:]), seconds]
    cues = []
    for number, ((word, start), end) in enumerate(zip(timestamps, ends, strict=False), 1):
        text = MARKUP.sub("\u2060", " ".join(word.split()))
        cues.append(f"{number}\n{_clock(start)} --> {_clock(min(end, start + LONGEST_CUE_SECONDS))}\n{text}\n\n")
    return "".join(cues)


def _clock(seconds: float) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{milliseconds:03}"
