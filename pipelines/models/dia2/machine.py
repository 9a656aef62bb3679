"""Dia2's word machine, which feeds the script to the model at the pace that the model asks for.

Every token is known beforehand, so its two queues are cursors into tables. One function then serves a prefix on the
host, in NumPy, and every slot inside a step, in torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .config import Dia2Config
from .script import ScriptEntry

FIRST_HOLD, WORD_BUDGET = 2, 6  # steps: before the first word, and the most between two words
FIELDS, ENTRY, TEXT = 9, 0, slice(7, 9)  # of the state: the next entry's number, and the next step's two text ids
ENTRY_COLUMNS = 5


@dataclass(frozen=True)
class Tables:
    entries: np.ndarray  # [entries, 5]: the first four fields of the state once it is taken, and if it counts as a word
    tokens: np.ndarray  # [tokens, 2]: the main stream's, and the second's, which begins some words later


def table_rows(config: Dia2Config) -> int:
    """A step takes at most one entry and one token, so no cursor gets further."""
    return config.context + 3


def tables_of(entries: Sequence[ScriptEntry], config: Dia2Config) -> Tables:
    """Two more entries follow the script: its end, which counts as a word, and the waiting that goes on for ever."""
    words = [entry.tokens for entry in entries if entry.tokens]
    ends = np.cumsum([0, *map(len, words)])
    skipped = ends[min(config.words_ahead, len(words))]
    holds = [*(entry.hold for entry in entries), 0, 0]
    are_words = [*(bool(entry.tokens) for entry in entries), config.words_ahead > 0, False]
    following = np.minimum(np.arange(len(holds)) + 1, len(holds) - 1)
    taken = np.cumsum(are_words)
    limits = ends.take(taken, mode="clip")
    look_limits = ends.take(taken + config.words_ahead, mode="clip") - skipped
    rows = np.stack([following, limits, look_limits, holds, are_words], 1, dtype=np.int64)
    tokens = np.zeros((ends[-1] + 1, 2), np.int64)
    tokens[:-1, 0] = [token for word in words for token in word]
    tokens[: len(tokens) - skipped, 1] = tokens[skipped:, 0]
    return Tables(rows[: table_rows(config)], tokens[: table_rows(config)])


def first_state(config: Dia2Config, bos: int) -> np.ndarray:
    return np.array([0, 0, 0, FIRST_HOLD, 0, 0, FIRST_HOLD, bos, config.pad], np.int64)


def advance(
    xp: Any,
    state: Any,
    slots: Any,
    entries: Any,
    tokens: Any,
    wants_word: Any,
    config: Dia2Config,
    forced: bool = False,
) -> Any:
    """The next state, `[FIELDS, slots]`. `xp` is `numpy` or `torch`, and the tables have the slots as a first axis."""
    entry, limit, _, hold, cursor, look, budget = state[: TEXT.start]
    takes = (cursor >= limit) & (wants_word if forced else (hold <= 0) & (wants_word | (budget <= 0)))
    row = entries[slots, entry].T
    entry, limit, look_limit, hold = xp.where(takes, row[:4], state[:4])
    word = takes & (row[4] > 0)
    speaks, looks = cursor < limit, ~word & (look < look_limit)
    if not config.words_ahead:  # then both streams are the same, and a word's mark takes a step of its own
        speaks = speaks & ~word
    main = xp.where(speaks, tokens[..., 0][slots, cursor], config.pad)
    second = xp.where(word, config.new_word, xp.where(looks, tokens[..., 1][slots, look], config.pad))
    if not config.words_ahead:
        main = second = xp.where(word, config.new_word, main)
    hold, budget = xp.where(word, hold, hold - 1), xp.where(word, WORD_BUDGET, budget - 1)
    return xp.stack([entry, limit, look_limit, hold, cursor + speaks, look + looks, budget, main, second])
