"""One piece of a dialogue on the host: its forced opening, and the frames and words that its steps add up to.

The model works in delayed time: at step `t`, codebook `c` reads its code of frame `t - delay[c]`.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ....components.sampling.state import Guidance
from ...contract.patterns import Delayed, delay_frames
from ...contract.prompt import Prompt
from ...contract.sequence import FramedWord, Hooks, Limit, Sampling, Sequence
from . import machine
from .config import TEXT_STREAMS, Dia2Config
from .prefix import Prefix
from .request import DialogueRequest
from .script import ScriptEntry


def closing_steps(config: Dia2Config) -> int:
    """From the script's end: time for the last word, and for its most delayed codes."""
    return max(config.delays) + machine.WORD_BUDGET


def first_free_step(prefix_frames: int) -> int:
    """As in the original, the prefix's last step is taken twice."""
    return max(prefix_frames - 1, 0)


class DialogueHooks(Hooks):
    """Writes a piece's sequence, and follows its words. `word_spans` has a span for each word of the `script`."""

    watched_output = machine.ENTRY - machine.FIELDS

    def __init__(
        self,
        config: Dia2Config,
        bos: int,
        prefix: Prefix,
        script: list[ScriptEntry],
        word_spans: Iterable[tuple[int, int]],
        keeps_prefix: bool,
    ) -> None:
        frames = len(prefix.codes)
        self._first_step = first_free_step(frames)
        self._config = config
        self._entries = [*prefix.entries, *script]
        self._first_frame = 0 if keeps_prefix else self._first_step  # of the output
        self._first_heard = 0 if keeps_prefix else len(prefix.entries)
        self._taken = 0  # entries
        self._words: list[FramedWord] = []  # not yet handed to the sequence
        words = (number for number, entry in enumerate(script, len(prefix.entries)) if entry.tokens)
        self._spans = dict(zip(words, word_spans, strict=False))  # by the entries' numbers

        codes = delay_frames(prefix.codes, config.delays, self._first_step + 1, config.audio_bos)
        self._pattern = Delayed(config.delays, codes[self._first_frame :])
        tables, states = machine.tables_of(self._entries, config), [machine.first_state(config, bos)[:, None]]
        slot, lookups = np.zeros(1, np.int64), (tables.entries[None], tables.tokens[None])
        for step in range(frames):
            states.append(machine.advance(np, states[-1], slot, *lookups, step in prefix.word_steps, config, True))
            self._note_entry(int(states[-1][machine.ENTRY, 0]), step)
        actions = np.zeros((frames + 1, 1), np.int64)
        ids = np.concatenate([codes[[*range(frames), self._first_step]], actions, np.concatenate(states, 1).T], 1)
        unguided = ids.copy()
        unguided[:, -TEXT_STREAMS:] = config.zero, config.pad
        shared = min(sorted(prefix.word_steps)[-config.words_ahead - 1 :], default=0)  # later ones look at the script
        self._prompt = Prompt([ids, unguided], rope_offset=self._first_step - frames, shared=shared, extra=tables)

    def sequence(self, request: DialogueRequest, sampling: Sampling, seed: int, fewest: int, most: int) -> Sequence:
        prompt = replace(self._prompt, ids=self._prompt.ids[: request.branches])
        kept = self._first_step - self._first_frame
        guidance = Guidance([request.guidance_scale - 1], request.guidance_filter_k if request.branches > 1 else 0)
        sequence = Sequence(prompt, sampling, seed, fewest + kept, Limit(most + kept), guidance, self._pattern, self)
        frames = self._config.context - self._first_step - self._pattern.delay
        warning = (
            f"The speech was cut after {frames} frames, at the end of the model's context. The timestamps show "
            "how far it got: split the script there, or shorten its voice prefixes."
        )
        sequence.stop_at(frames, "budget", warning)
        return sequence

    def after_step(self, sequence: Sequence, outputs: np.ndarray) -> None:
        if self._note_entry(int(outputs[self.watched_output]), self._first_step + sequence.steps - 1):
            # The device is at most two steps ahead, and the closing steps are more.
            frames = sequence.steps - 1 + closing_steps(self._config) - self._pattern.delay
            sequence.stop_at(max(frames, sequence.min_frames), "end", None)
        sequence.words += self._words
        self._words.clear()

    def _note_entry(self, following: int, step: int) -> bool:
        """Returns whether this step took the script's end."""
        number, self._taken = self._taken, following
        if number < following <= len(self._entries) and number >= self._first_heard and self._entries[number].tokens:
            span = self._spans.get(number, (0, 0))
            self._words.append(FramedWord(self._entries[number].word, step - self._first_frame, span))
        return number < following == len(self._entries) + 1
