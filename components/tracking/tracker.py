"""The `logger` group's interface."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol


class Tracker(Protocol):
    def log(self, folder: Path, config: Mapping[str, Any], result: Mapping[str, Any]) -> str | None:
        """Log a run whose files are saved, and return a line for its summary. It never raises."""


class NoTracker:
    def log(self, folder: Path, config: Mapping[str, Any], result: Mapping[str, Any]) -> None:
        return None
