"""A stream's controls, frame by frame."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....components.sampling.state import Guidance
from ...contract.sequence import Hooks, Sequence, Update
from .changes import Change, ChangeChecker
from .config import PITCHES, STYLE_LEVELS

MASKED, SILENT, HELD, STRUCK, SOUNDING = -1, 0, 1, 2, 3
CHANNELS = {"style": slice(0, STYLE_LEVELS), "notes": slice(STYLE_LEVELS, STYLE_LEVELS + PITCHES)}
TOKEN_STEPS = {"style": 0.2, "notes": 0.2, "drums": 1.0}  # the width of a guidance token's bins, from -1 to 7


@dataclass(frozen=True)
class NewControls:
    """For the network."""

    controls: np.ndarray | None  # [branches, 144]; None if they stay as they were
    flush: bool


class ControlScheduler(Hooks):
    """`steer` is for any thread. The first of `script` sets every control."""

    def __init__(self, script: Iterable[tuple[int, Change]], check: ChangeChecker) -> None:
        self._script = deque(script)
        self._check = check
        self._live: deque[Change] = deque()
        self._state: Change = {"guidance": {"tokens": {}}}
        self._sounding: set[int] = set()  # in the last frame
        self._controls: np.ndarray | None = None
        self._is_steady = False  # with no change, the next frame's controls are the last one's

    def steer(self, change: Mapping[str, Any]) -> None:
        self._live.append(self._check(change, ""))
        self._check.warn()

    def before_step(self, sequence: Sequence) -> Update | None:
        """Make the changes that are due before the next frame, and note them as one entry that would replay them."""
        due = []
        while self._script and self._script[0][0] <= sequence.queued:
            due.append(self._script.popleft()[1])
        due += [self._live.popleft() for _ in range(len(self._live))]
        if not due and self._is_steady:
            return None
        entry = self._apply(due)
        if entry:
            sequence.changes.append({"frame": sequence.queued, **entry})
        before, self._controls = self._controls, self._frame_controls(set(entry.get("strike", ())))
        guidance = self._state["guidance"]
        values = {key: entry[key] for key in ("temperature", "top_k") if key in entry}
        sequence.sampling = {name: replace(head, **values) for name, head in sequence.sampling.items()}
        changed = before is None or not np.array_equal(before, self._controls)
        return Update(
            sequence.sampling if values else None,
            Guidance([guidance[key] for key in self._check.negatives]) if "guidance" in entry else None,
            NewControls(self._controls if changed else None, entry.get("flush", False)),
        )

    def _apply(self, changes: list[Change]) -> Change:
        """A note that comes and goes between two frames, or goes and comes again, is struck all the same."""
        entry: Change = {}
        strike, opening = set(), self._controls is None
        for change in changes:
            strike.update(change.get("strike", ()))
            if not opening:
                strike.update(set(change.get("notes") or ()) - set(self._state.get("notes") or ()))
            lasting = {key: value for key, value in change.items() if key not in ("strike", "flush")}
            _merge(entry, lasting)
            _merge(self._state, lasting)
            if change.get("flush"):
                entry["flush"] = True
        strike -= set(self._state["notes"] or ()) - self._sounding  # those are struck anyway
        return entry | ({"strike": sorted(strike)} if strike else {})

    def _frame_controls(self, strike: set[int]) -> np.ndarray:
        state, listed = self._state, set(self._state["notes"] or ())
        notes = np.full(PITCHES, SILENT if state["other_notes"] == "silent" and state["notes"] is not None else MASKED)
        struck = strike | (listed - self._sounding)
        notes[list(listed)] = HELD if state["onsets"] else SOUNDING
        notes[list(struck)] = STRUCK if state["onsets"] else SOUNDING
        self._sounding, self._is_steady = listed | strike, not struck
        scales = state["guidance"]["tokens"]
        tokens = [round((min(max(scales[key], -1), 7) + 1) / step) for key, step in TOKEN_STEPS.items()]
        style = state["style_tokens"] or [MASKED] * STYLE_LEVELS
        drums = MASKED if state["drums"] is None else state["drums"]
        controls = np.tile(np.array([*style, *notes, drums, *tokens], np.int64), (1 + len(self._check.negatives), 1))
        for branch, key in enumerate(self._check.negatives, 1):
            controls[branch, CHANNELS[key]] = MASKED
        return controls


def _merge(target: dict[str, Any], change: Mapping[str, Any]) -> None:
    for key, value in change.items():
        if isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        else:
            target[key] = list(value) if isinstance(value, list) else value
