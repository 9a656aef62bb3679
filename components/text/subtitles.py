"""Subtitles: timed words as a SubRip or WebVTT file, and the words of a SubRip or WebVTT file."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby

from .sentences import Break, breaks_in
from .word_alignment import SpokenWord
from .wrapping import joined, one_line

LONGEST_CUE_MS = 1500  # so that no word stays up through a pause
LAST_CUE_MS = 80  # for a word that begins where the sound ends
READABLE_CHARACTERS = 84  # in a cue: two lines of 42, which is the broadcasters' rule
READABLE_SECONDS = 7
MARKUP = re.compile(r"(?<=[<{&])|(?<=--)(?=>)")  # SubRip has no escapes, so an invisible joiner breaks these up
TIME = r"(?:\d{1,3}:)?\d\d?:\d\d?(?:[,.:]\d{1,3})?"
CUE_TIMES = re.compile(rf"{TIME}\s*+-->\s*+{TIME}")
OPENING = re.compile(rf"WEBVTT\b|(?:\d++\s++)?{CUE_TIMES.pattern}")
COMMENTS = re.compile(r"(?:\A|\n\n)(?:WEBVTT|NOTE|STYLE|REGION)\b.*+(?:\n(?!.*-->).++)*+")
TAGS = re.compile(
    rf"<rt>[^<>]*+|</?(?:[biuscv]|br|em|strong|span|font|lang|ruby|rt)(?:[\s./][^<>]*+)?>|<{TIME}>|\{{\\[^{{}}]*+\}}",
    re.IGNORECASE,
)


def subrip(timestamps: Sequence[tuple[str, float]], seconds: float) -> str:
    """One cue for each word of a sound that is `seconds` long. Words that begin together share one."""
    together = groupby(timestamps, lambda timestamp: round(1000 * timestamp[1]))
    starts = {start: " ".join(word for word, _ in words) for start, words in together}
    cues = []
    for (start, words), end in zip(starts.items(), [*starts, round(1000 * seconds)][1:], strict=True):
        end = min(end, start + LONGEST_CUE_MS) if end > start else start + LAST_CUE_MS
        cues.append((words, start / 1000, end / 1000))
    return subrip_of(cues)


def subrip_of(cues: Iterable[tuple[str, float, float]], numbers: Iterable[int] | None = None) -> str:
    """From each one's text, and its start and end in seconds. They count from 1, unless they have other `numbers`."""
    parts = []
    for number, (words, start, end) in zip(numbers or count(1), cues, strict=False):
        text = MARKUP.sub("\u2060", " ".join(words.split()))
        parts.append(f"{number}\n{_clock(start)} --> {_clock(end)}\n{text}\n\n")
    return "".join(parts)


def webvtt_of(cues: Iterable[tuple[str, Sequence[SpokenWord]]]) -> str:
    """From each cue's name and words. Inside a cue, every word but the first has its own start."""
    parts = ["WEBVTT\n\n"]
    for name, words in cues:
        first, *others = words
        text = html.escape(first.text, quote=False)
        for word in others:
            text += f"{word.space}<{_clock(word.start, '.')}>{html.escape(word.text, quote=False)}"
        parts.append(f"{name}\n{_clock(first.start, '.')} --> {_clock(words[-1].end, '.')}\n{text}\n\n")
    return "".join(parts)


def text_of(words: Iterable[SpokenWord]) -> str:
    return "".join(word.space + word.text for word in words).lstrip()


def readable_cues(words: Sequence[SpokenWord]) -> Iterator[Sequence[SpokenWord]]:
    """Yield the words in runs that a viewer can read. Each ends at a sentence or a clause, where one is near."""
    first = 0
    while first < len(words):
        ends = [len(words[first].text)]  # of each word that fits, in characters
        for word in words[first + 1 : first + READABLE_CHARACTERS]:
            end = ends[-1] + len(word.space + word.text)
            if end > READABLE_CHARACTERS or word.end - words[first].start > READABLE_SECONDS:
                break
            ends.append(end)
        taken = len(ends)
        if first + taken < len(words):
            breaks = breaks_in(text_of(words[first : first + taken + 1]))
            merits = [breaks.get(end + len(words[first + n + 1].space), Break.WORD) for n, end in enumerate(ends)]
            taken = 1 + max(range(taken // 3, taken), key=lambda n: (merits[n], n))
        yield words[first : first + taken]
        first += taken


def _clock(seconds: float, point: str = ",") -> str:
    whole, rest = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{rest:03}"


def is_subtitles(text: str) -> bool:
    return OPENING.match(text) is not None


def words_of_subtitles(text: str) -> str:
    is_webvtt = text.startswith("WEBVTT")
    lines = [line.strip() for line in (COMMENTS.sub("\n", text) if is_webvtt else text).split("\n")]
    spoken: list[str] = []
    after_times = True  # no line has come since the last cue's times
    for index, line in enumerate(lines):
        if CUE_TIMES.match(line):
            is_name = is_webvtt and index > 1 and lines[index - 1] and not lines[index - 2]
            if not after_times and (is_name or (not is_webvtt and spoken[-1].lstrip("\ufeff").isdecimal())):
                spoken.pop()
            after_times = True
        elif line:
            spoken.append(line)
            after_times = False
    spoken = [one_line(html.unescape(TAGS.sub(_in_place_of, line))) for line in spoken]
    if re.search(f"<{TIME}><c>", text):  # captions that roll up show each line in two cues or more
        spoken = [line for line, _ in groupby(filter(None, spoken))]
    return joined([line for line in spoken if line])


def _in_place_of(tag: re.Match[str]) -> str:
    return " " if tag[0].lower().startswith("<br") else ""
