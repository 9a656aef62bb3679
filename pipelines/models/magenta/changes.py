"""Checking a change of the controls, whether it opens a request, is in a schedule or comes live.

A checked change has a schedule entry's keys and plain values, with any prompt turned into `style_tokens`.
"""

import logging
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import numpy as np

from ....components.errors import InputError, brief
from ....components.sampling.samplers import Temperature
from ....components.validation import Count, between, validate
from .config import PITCHES, STYLE_CODES, STYLE_LEVELS
from .styles import Part, StyleEncoder, blend_parts, text_part

log = logging.getLogger(__name__)

Change = dict[str, Any]

STYLE_KEYS = ("style_tokens", "prompt", "prompt_audio", "blend")
KEYS = (*STYLE_KEYS, "notes", "strike", "other_notes", "onsets", "drums", "guidance", "temperature", "top_k", "flush")
NEGATIVES = ("style", "notes")  # in the order of their branches
TOKEN_SCALES = {"style": 3.0, "notes": 1.0, "drums": 1.0}  # the model's own guidance, and its defaults
SAFE_SCALE, MAX_SCALE = 3.5, 100


class ChangeChecker:
    """For one request, which has rows for `negatives`."""

    def __init__(self, styles: StyleEncoder, negatives: Collection[str]) -> None:
        self._styles = styles
        self.negatives = negatives
        self.high_scale: tuple[str, float] | None = None  # the first, with its key
        self._warned = False

    def __call__(self, change: Mapping[str, Any], prefix: str) -> Change:
        """`prefix` goes before a key in a message."""
        if unknown := [key for key in change if key not in KEYS]:
            raise InputError(f"{prefix}{unknown[0]} is not a control. The keys are: {', '.join(KEYS)}.")
        checked = {key: self._value(key, change[key], prefix + key) for key in change if key not in STYLE_KEYS}
        styles = [key for key in STYLE_KEYS if change.get(key) is not None]
        if len(styles) > 1:
            raise InputError(f"Both {prefix}{styles[0]} and {prefix}{styles[1]} are set. Give one style, or a blend.")
        if change.keys() & set(STYLE_KEYS):
            checked["style_tokens"] = self._style(styles[0], change[styles[0]], prefix + styles[0]) if styles else None
        return checked

    def warn(self) -> None:
        """Once, so that a slider does not flood the log."""
        if self.high_scale is not None and not self._warned:
            self._warned = True
            log.warning("%s is %g. Above %g, the sound is reported to die away.", *self.high_scale, SAFE_SCALE)

    def _value(self, key: str, value: Any, name: str) -> Any:
        if value is None and key in ("notes", "drums"):
            return None
        if key in ("notes", "strike"):
            return sorted(set(_integers(name, value, "a list of MIDI pitches, as in [60,64,67]", 0, PITCHES - 1)))
        if key == "guidance":
            return self.guidance(value, name)
        if key == "temperature":
            return float(validate(name, value, Temperature))
        if key == "top_k":
            return int(validate(name, value, Count))
        return validate(name, value, Literal["free", "silent"] if key == "other_notes" else bool)

    def guidance(self, values: Any, name: str) -> dict[str, Any]:
        checked: dict[str, Any] = {}
        for key, value in _mapping(name, values, (*NEGATIVES, "tokens")).items():
            if key == "tokens":
                for token, scale in _mapping(f"{name}.tokens", value, TOKEN_SCALES).items():
                    validate(f"{name}.tokens.{token}", scale, Annotated[float, between(-MAX_SCALE, MAX_SCALE)])
                checked[key] = {token: float(scale) for token, scale in value.items()}
                continue
            if key not in self.negatives:
                raise InputError(
                    f"{name}.{key} is set, but the request has no row for that negative. Start with guidance.{key}=0."
                )
            checked[key] = float(validate(f"{name}.{key}", value, Annotated[float, between(-1, MAX_SCALE)]))
            if value > SAFE_SCALE:
                self.high_scale = self.high_scale or (f"{name}.{key}", value)
        return checked

    def _style(self, key: str, value: Any, name: str) -> list[int]:
        if key == "blend":
            return self._styles.tokens_of(blend_parts(name, value))
        if key != "style_tokens":
            return self._styles.tokens_of([text_part(name, value) if key == "prompt" else Part(name, None, value)])
        tokens = _integers(name, value, f"a list of {STYLE_LEVELS} tokens", -1, STYLE_CODES - 1)
        if len(tokens) != STYLE_LEVELS:
            raise InputError(f"{name} has {len(tokens)} tokens. Give exactly {STYLE_LEVELS}; -1 masks one.")
        return tokens


def _integers(name: str, values: Any, wanted: str, low: int, high: int) -> list[int]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(values, list | tuple | set | frozenset | range) or len(values) > 1000:
        raise InputError(f"{name} is {brief(values)}. Give {wanted}.")
    kind = Annotated[int, between(low, high)]
    return [validate(f"{name}[{index}]", value, kind) for index, value in enumerate(values)]


def _mapping(name: str, values: Any, keys: Collection[str]) -> Mapping[str, Any]:
    if not isinstance(values, Mapping) or values.keys() - set(keys):
        raise InputError(f"{name} is {brief(values)}. Give a mapping with any of: {', '.join(keys)}.")
    return values
