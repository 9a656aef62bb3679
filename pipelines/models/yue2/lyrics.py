"""Lyrics as people paste them: from an LRC file, or from a chat that writes Markdown."""

import re

from .section_tags import SECTIONS

TIME = r"(\d{1,3}):(\d\d(?:[.:,]\d{1,3})?)"
LINE_TIMES = re.compile(rf"(?:\s*+\[{TIME}\])++\s*+")
WORD_TIME = re.compile(rf"<{TIME}>|\[{TIME}\]")
LRC_HEADER = re.compile(r"\s*+\[(?:ti|ar|al|au|lr|by|re|ve|id|la|tool|length|offset|#):.*\]\s*+", re.IGNORECASE)
FENCE = re.compile(r"\s*+```\w*+\s*+")
MARKDOWN = "#>*_`\\"
MOST_REPEATS, LONGEST_TAG = 32, 100  # of a line with several times; characters


def plain_lyrics(lyrics: str) -> str:
    """Without LRC's times and headers, and without Markdown around tags. All else stays exactly as it is."""
    lines = [line for line in lyrics.split("\n") if not FENCE.fullmatch(line)]
    if any(map(LINE_TIMES.match, lines)):
        lines = _without_times([line for line in lines if not LRC_HEADER.fullmatch(line)])
    return "\n".join(map(_plain_tag, lines))


def _without_times(lines: list[str]) -> list[str]:
    """A line with several times is sung at each. Lines with none, such as tags, stay before the next that has one."""
    timed: list[tuple[float, list[str]]] = []
    waiting: list[str] = []
    has_repeats = False
    for line in lines:
        if found := LINE_TIMES.match(line):
            words = " ".join(WORD_TIME.sub("", line[found.end() :]).split())
            times = re.findall(TIME, found[0])[:MOST_REPEATS]
            has_repeats |= len(times) > 1
            for minutes, seconds in times:
                timed.append((60 * int(minutes) + float(re.sub("[:,]", ".", seconds)), [*waiting, words]))
                waiting = []
        elif timed or waiting or line.strip():
            waiting.append(line)
    in_order = sorted(timed, key=lambda entry: entry[0]) if has_repeats else timed
    return [*(line for _, group in in_order for line in group), *waiting]


def _plain_tag(line: str) -> str:
    if len(line) > LONGEST_TAG or not any(mark in line for mark in MARKDOWN):
        return line
    bare = line.strip(f"{MARKDOWN}: \t")
    if re.fullmatch(r"\[[^\[\]]+\]", bare):
        return f"[{bare[1:-1].strip(MARKDOWN)}]"
    return f"[{bare}]" if re.sub(r"[\s\d-]", "", bare).lower() in SECTIONS else line
