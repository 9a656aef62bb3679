"""The `logger` group's interface."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol


class Tracker(Protocol):
    def log(self, folder: Path, record: Mapping[str, Any], content: Mapping[str, Any]) -> str | None:
        """Log a run whose files are saved, and return a line for its summary. It never raises.

        `record` is its result or its failure, and `content` the keys that hold the user's words.
        """


class NoTracker:
    def log(self, folder: Path, record: Mapping[str, Any], content: Mapping[str, Any]) -> None:
        return None
