"""How far a long job has come."""

import sys
import time
from typing import Self

from tqdm import tqdm

from .terminal import say
from .wording import duration

SECONDS_BETWEEN_LINES = 30.0
LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"


class ProgressMeter:
    """Shows the share of some work that is done, and the time left, on standard error.

    A terminal gets a bar. A log or a pipe gets a line now and then, and none for work that is soon over. `done` is the
    part of the `total` that an earlier run did.
    """

    def __init__(self, label: str, total: float, done: float = 0) -> None:
        self._label = label
        self._total = total
        self._done = done
        self._done_before = done
        self._place = ""
        self._began_at = time.monotonic()
        self._printed_at = self._began_at
        self._bar = tqdm(
            desc=label, total=total, initial=done, bar_format=LAYOUT, smoothing=0, leave=False, disable=None
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def set_place(self, place: str) -> None:
        """Say where in the work the job is, such as "chapter 3 of 12"."""
        if place != self._place:
            self._place = place
            self._bar.set_postfix_str(place)

    def advance(self, amount: float) -> None:
        """Count this much more as done."""
        self.advance_to(self._done + amount)

    def advance_to(self, done: float) -> None:
        """Count this much as done in all. The total may be an estimate, so the count stops there."""
        step = max(min(done, self._total) - self._done, 0)
        self._done += step
        self._bar.update(step)
        now = time.monotonic()
        is_due = self._bar.disable and now - self._printed_at >= SECONDS_BETWEEN_LINES
        if is_due and self._done > self._done_before:
            self._printed_at = now
            say(self._line(now - self._began_at), sys.stderr)

    def _line(self, seconds: float) -> str:
        left = seconds * (self._total - self._done) / (self._done - self._done_before)
        parts = [f"{self._done / self._total:.0%} done", f"about {duration(left)} left", self._place]
        return f"{self._label}: {', '.join(filter(None, parts))}"
