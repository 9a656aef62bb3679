"""Keeping the voices that the model made up: a stretch of one piece becomes a voice prefix for the others."""

from collections.abc import Collection, Sequence

import numpy as np

from ....components.text.sentences import Break, breaks_in
from ....components.text.word_timings import TimedWord
from .prefix import Clip, first_step_after, voiced_speakers
from .script import ScriptEntry

CONTEXT_SHARE = 0.25  # of the room in the model's context


def opening_clip(
    script: Sequence[ScriptEntry],
    frames: Sequence[int],
    codes: np.ndarray,
    before: Sequence[Clip],
    most: int,
    rate: float,
) -> list[Clip]:
    """A clip of up to `most` frames to follow those `before`, or none. The script's words began at these `frames`."""
    words = [entry for entry in script if entry.tokens][: len(frames)]
    edges = [*frames[: len(words)], len(codes)]
    voiceless = {word.speaker for word in words} - voiced_speakers(before)
    if not voiceless:
        return []
    first, end = _stretch(words, edges, voiceless, most)
    start = edges[first] if first else 0
    if not len(codes := codes[start : min(edges[end], start + most)]):
        return []
    timed, shift = [], 1 - start - first_step_after(before) + sum(clip.frames for clip in before)
    for index in range(first, end):
        word = words[index]
        text = f"{word.speaker} {word.word}" if word.opens_turn or index == first else word.word
        timed.append(TimedWord(text, *(max(edge + shift, 0) / rate for edge in edges[index : index + 2])))
    speakers = frozenset(word.speaker for word in words[first:end])
    return [Clip(np.zeros(0, np.float32), len(codes), timed, codes, speakers)]


def _stretch(
    words: Sequence[ScriptEntry], edges: Sequence[int], speakers: Collection[str], most: int
) -> tuple[int, int]:
    """Of words around the first of the last speaker to come in. It is whole sentences where it can be."""

    def begins_sentence(at: int) -> bool:
        if at in (0, len(words)) or words[at].opens_turn:
            return True
        return Break.SENTENCE in breaks_in(f"{words[at - 1].word} {words[at].word}").values()

    turn = max(([word.speaker for word in words].index(speaker) for speaker in speakers), default=0)
    firsts = [at for at in range(turn + 1) if edges[turn] - edges[at] <= most // 2]
    first = next(filter(begins_sentence, firsts[:-1]), firsts[0])
    start = edges[first] if first else 0
    ends = [at for at in range(len(words), turn, -1) if edges[at] - start <= most] or [turn + 1]
    return first, next(filter(begins_sentence, ends), ends[0])
