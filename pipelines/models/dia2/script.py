"""From a script to entries, which the word machine takes one at a time, and to pieces that fit the model's context."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ....components.errors import InputError, brief
from ....components.loading.tokenizer import DummyTokenizer, JsonTokenizer
from ....components.text.breaks import break_tags_in
from ....components.text.sentences import Break, breaks_in

SPEAKER_TAGS = ("[S1]", "[S2]")
FALLBACK_BOS = 1  # the original's, where the tokenizer's is 0 or missing


class WordTokenizer(JsonTokenizer):
    def __init__(self, folder: Path, vocabulary: int) -> None:
        from tokenizers import pre_tokenizers

        super().__init__(folder, vocabulary)
        # The original loads it as a GPT2Tokenizer, which splits in this way whatever the file says.
        spaced = bool(self.settings.get("add_prefix_space"))
        self.backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=spaced)
        self.bos: int = self.backend.token_to_id(self.special_token("bos_token", "")) or FALLBACK_BOS
        self.tag_ids = {tag: self.id_of(tag) for tag in SPEAKER_TAGS}


class DummyWordTokenizer(DummyTokenizer):
    bos = FALLBACK_BOS

    def __init__(self, vocabulary: int) -> None:
        super().__init__(vocabulary)
        self.tag_ids = {tag: self.encode(tag)[0] for tag in SPEAKER_TAGS}


AnyTokenizer = WordTokenizer | DummyWordTokenizer

LIKE_TAG = re.compile(r"\[\s*(?:s|spk|speaker)[\s_]*\d+\s*\]", re.IGNORECASE)
TAG = re.compile(r"(?:\*\*)?(\[S[12]\])(?:\*\*)?")
LABEL = r"[*_]{0,2}(?:s|spk|speaker)[ _]?(\d{1,3})[*_]{0,2} ?[:：](?!\d)[*_]{0,2}"  # as in "S1:" and "**Speaker 1:**"
LABEL_OF_LINE = re.compile(rf"(?:^|(?<=[.!?…\"”)>]))[^\S\n]*+{LABEL}", re.IGNORECASE | re.MULTILINE)
ANY_LABEL = re.compile(rf"(?<!\w){LABEL}", re.IGNORECASE)
WORD_STEPS = 5  # 0.4 s: an ordinary word
PIECE_SHARE = 0.75  # of the room, so that slow speech fits too


@dataclass(frozen=True)
class ScriptEntry:
    """A word, or with no tokens a break. No other is taken for `hold` steps after it."""

    word: str
    tokens: tuple[int, ...]
    hold: int
    speaker: str = SPEAKER_TAGS[0]
    opens_turn: bool = False

    @property
    def usual_steps(self) -> int:
        return max(self.hold + 1, WORD_STEPS) if self.tokens else self.hold


def parse_script(
    text: str, encode: Callable[[str], Sequence[int]], frames_per_second: float, speaker: str = SPEAKER_TAGS[0]
) -> list[ScriptEntry]:
    """Return a script's words and breaks. Words before its first tag are those of `speaker`."""
    entries = []
    is_tagged = False
    text = _with_tags(text).replace("’", "'").replace(":", " ")
    for pause, part in _parts_between_breaks(text):
        hold = round(pause * frames_per_second)
        if hold:
            entries.append(ScriptEntry("", (), hold, speaker))
        _check_tags(part)
        for word in part.split():
            if word in SPEAKER_TAGS:
                speaker = word
                is_tagged = True
                continue
            tokens = tuple(encode(f"{speaker} {word}" if is_tagged else word))
            entries.append(ScriptEntry(word, tokens, len(tokens), speaker, is_tagged))
            is_tagged = False
    return entries


def _parts_between_breaks(text: str) -> Iterator[tuple[float, str]]:
    """Yield each stretch of a text that has no break tag, after the seconds of the tag before it."""
    pause = 0.0
    start = 0
    for tag_start, tag_end, seconds in break_tags_in(text):
        yield pause, text[start:tag_start]
        pause = seconds
        start = tag_end
    yield pause, text[start:]


def speakers_in(text: str) -> set[str]:
    """Return the speakers who have a word in a script."""
    return {entry.speaker for entry in parse_script(text, lambda word: (0,), 1) if entry.tokens}


def last_speaker(text: str, speaker: str) -> str:
    """Return whose turn it is after a script that opens in the turn of `speaker`."""
    return [speaker, *TAG.findall(_with_tags(text))][-1]


def written(entries: Sequence[ScriptEntry], frames_per_second: float) -> str:
    """Return a script that is parsed into these entries."""
    parts, speaker = [], SPEAKER_TAGS[0]
    for entry in entries:
        if entry.tokens and (entry.opens_turn or entry.speaker != speaker):
            parts.append(speaker := entry.speaker)
        parts.append(entry.word or f'<break time="{entry.hold / frames_per_second:.3f}s"/>')
    return " ".join(parts)


def places_in(text: str, entries: Sequence[ScriptEntry]) -> list[tuple[int, int]]:
    """Return the start and the end of each entry, in the text that they were parsed from."""
    tags = [(start, end) for start, end, _ in break_tags_in(text)]
    characters = list(text.replace("’", "'"))
    for start, end in tags:
        characters[start:end] = " " * (end - start)  # a word such as "time" must not be found inside a tag
    words = "".join(characters)
    later_tags = iter(tags)
    places = [(0, 0)]
    for entry in entries:
        if entry.tokens:
            start = words.index(entry.word, places[-1][1])
            places.append((start, start + len(entry.word)))
        else:
            places.append(next((start, end) for start, end in later_tags if start >= places[-1][1]))
    return places[1:]


def _with_tags(text: str) -> str:
    """Labels become tags, and tags stand apart. Inside a sentence, "S2:" counts only if all turns are on one line."""

    def tag_of(label: re.Match[str]) -> str:
        if (tag := f"[S{int(label[1])}]") not in SPEAKER_TAGS:
            raise InputError(f"The script has the unknown speaker {brief(label[0].strip())}. Use S1: or S2:.")
        return tag

    text = text.strip()
    labels = ANY_LABEL if "\n" not in text and ANY_LABEL.match(text) else LABEL_OF_LINE
    return TAG.sub(r" \1 ", labels.sub(tag_of, text))


def _check_tags(text: str) -> None:
    for tag in LIKE_TAG.findall(text):
        if tag not in SPEAKER_TAGS:
            raise InputError(f"The script has the unknown speaker tag {brief(tag)}. Use {' or '.join(SPEAKER_TAGS)}.")


def split_script(entries: Sequence[ScriptEntry], room: int | None) -> list[range]:
    """Return each piece's entries. A script that should not fit in `room` steps is cut at turns, or else sentences."""
    if room is None or sum(entry.usual_steps for entry in entries) <= room:
        return [range(len(entries))]
    pieces, start = [], 0
    while start < len(entries):
        end, steps = start, 0
        while end < len(entries) and (steps := steps + entries[end].usual_steps) <= PIECE_SHARE * room:
            end += 1
        if end == start:
            what = f"word {brief(entries[start].word)}" if entries[start].tokens else "break"
            raise InputError(
                f"The script's {what} takes {steps} frames, and the model's context has room for "
                f"{int(PIECE_SHARE * room)} beside any voice prefix. Shorten one or the other."
            )
        cut = end
        if end < len(entries):
            cut = max(range(start + 1, end + 1), key=lambda at: _merit(entries, start, at, end))
        pieces.append(range(start, cut))
        start = cut
    return pieces


def _merit(entries: Sequence[ScriptEntry], start: int, at: int, end: int) -> tuple[int, ...]:
    """Of a cut before `entries[at]`. The model expects the first speaker to begin, so a late turn of theirs is best."""
    entry = entries[at]
    begins_well = entry.opens_turn and entry.speaker == SPEAKER_TAGS[0] and 2 * at >= start + end
    before = " ".join(earlier.word for earlier in entries[max(at - 2, 0) : at])
    kind = breaks_in(f"{before} {entry.word}").get(len(before) + 1, Break.WORD)
    return begins_well, entry.opens_turn, kind, at


def with_opening_tag(entries: Sequence[ScriptEntry], tokenizer: AnyTokenizer) -> list[ScriptEntry]:
    """A piece's first word says whose it is. As in the original, it begins with the first speaker's token even so."""
    piece, first_tag = list(entries), tokenizer.tag_ids[SPEAKER_TAGS[0]]
    for index, entry in enumerate(piece):
        if entry.tokens:
            tokens = entry.tokens
            if not entry.opens_turn and entry.speaker != SPEAKER_TAGS[0]:
                tokens = tuple(tokenizer.encode(f"{entry.speaker} {entry.word}"))
            tokens = tokens if tokens[0] == first_tag else (first_tag, *tokens)
            piece[index] = replace(entry, tokens=tokens, hold=len(tokens))
            break
    return piece
