"""One piece of a dialogue on the host: its forced opening, and the frames and words that its steps add up to.

The model works in delayed time: at step `t`, codebook `c` reads its code of frame `t - delay[c]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...engine.sequence import Job
from . import machine
from .config import Dia2Config
from .prefix import Prefix
from .script import Entry


@dataclass(frozen=True)
class Prompt:
    ids: np.ndarray  # [prefix frames, 2 + codebooks]: the main branch's input in each forced step
    state: np.ndarray  # the machine's, after them
    codes: np.ndarray  # the first free step's input
    tables: machine.Tables


def closing_steps(config: Dia2Config) -> int:
    """From the script's end: time for the last word, and for its most delayed codes."""
    return max(config.delays) + machine.WORD_BUDGET


def first_free_step(prefix_frames: int) -> int:
    """As in the original, the prefix's last step is taken twice."""
    return max(prefix_frames - 1, 0)


class Piece:
    def __init__(
        self, config: Dia2Config, bos: int, prefix: Prefix, script: Sequence[Entry], keeps_prefix: bool
    ) -> None:
        self._config, self._entries, frames = config, [*prefix.entries, *script], len(prefix.codes)
        self._delays, self._codebooks = np.array(config.delays), np.arange(config.codebooks)
        self.first_step = first_free_step(frames)
        self._first_frame = 0 if keeps_prefix else self.first_step  # of the output
        self._first_heard = 0 if keeps_prefix else len(prefix.entries)
        self.kept_frames = self.first_step - self._first_frame
        self.lag = max(config.delays) - 1 - self.kept_frames
        self._taken = 0  # entries
        self._words: list[tuple[str, int]] = []  # not yet handed to the job

        self._grid = np.full((config.context + 1, config.codebooks), config.audio_bos, np.int64)
        for codebook, delay in enumerate(config.delays):
            self._grid[delay:frames, codebook] = prefix.codes[: max(frames - delay, 0), codebook]
        tables, state = machine.tables_of(self._entries, config), machine.first_state(config, bos)[:, None]
        ids = np.concatenate([np.zeros((frames, 2), np.int64), self._grid[:frames]], 1)
        slot, lookups = np.zeros(1, np.int64), (tables.entries[None], tables.tokens[None])
        for step in range(frames):
            ids[step, :2] = state[machine.TEXT, 0]
            state = machine.advance(np, state, slot, *lookups, step in prefix.word_steps, config, forced=True)
            self._note_entry(int(state[machine.ENTRY, 0]), step)
        self.prompt = Prompt(ids, state[:, 0], self._grid[self.first_step].copy(), tables)

    def collate(self, job: Job, report: np.ndarray) -> list[np.ndarray]:
        """A step reports its codes, its action, and the number of the machine's next entry."""
        step = self.first_step + job.steps - 1
        self._grid[step + 1] = report[: len(self._delays)]
        if self._note_entry(int(report[-1]), step):
            # The device is at most two steps ahead, and the closing steps are more.
            frames = job.steps - 1 + closing_steps(self._config) - job.lag
            job.stop_at(max(frames, job.min_frames), "end", None)
        job.words += self._words
        self._words.clear()
        whole = range(self._first_frame + job.frames, self._first_frame + job.steps - job.lag)
        return [self._grid[frame + self._delays, self._codebooks] for frame in whole]

    def _note_entry(self, following: int, step: int) -> bool:
        """Returns whether this step took the script's end."""
        number, self._taken = self._taken, following
        if number < following <= len(self._entries) and number >= self._first_heard and self._entries[number].tokens:
            self._words.append((self._entries[number].word, step - self._first_frame))
        return number < following == len(self._entries) + 1
