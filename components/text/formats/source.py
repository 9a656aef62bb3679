"""The file that a reader is at work on."""

import re
from dataclasses import dataclass, field

from ...errors import InputError
from ..omissions import Omission, Reason
from ..wrapping import one_line


@dataclass
class Source:
    """A source names its file in errors, and collects what is left out of it."""

    key: str  # the setting that names the file
    path: str
    left_out: list[Omission] = field(default_factory=list)

    def error(self, fault: str) -> InputError:
        """`fault` goes on from "which", and ends with the remedy."""
        return InputError(f"{self.key} is '{self.path}', which {fault}.")

    def check_size(self, count: int, limit: int, unit: str) -> None:
        if count > limit:
            raise self.error(f"has at least {count:,} {unit}, over the limit of {limit:,}. Split it")

    def leave_out(self, reason: Reason, text: str) -> None:
        passage = one_line(text)
        if passage:
            self.left_out.append(Omission(reason, passage))

    def remove(self, reason: Reason, pattern: re.Pattern[str], text: str) -> str:
        """Returns the text without the matches of the pattern, which are recorded as left out."""

        def leave_out_match(found: re.Match[str]) -> str:
            self.leave_out(reason, found[0])
            return ""

        return pattern.sub(leave_out_match, text)
