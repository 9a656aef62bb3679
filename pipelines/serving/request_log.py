"""One line of JSON on standard output for each request and each refusal. No line holds a caller's text or voice."""

import json
import re
import secrets
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from queue import Full, Queue

from .keys import OPERATOR

OFFERED_ID = re.compile(r"[!-~][ -~]{0,199}")
MOST_WAITING_BATCHES = 1000  # about a minute of them
CLOSING_SECONDS = 1


@dataclass
class Caller:
    """Who is on one HTTP request or one socket."""

    request_id: str
    method: str
    route: str | None = None  # as the server names it, since a path may hold a voice's name
    key_name: str | None = None
    began_at: float = field(default_factory=time.perf_counter)
    figures: Mapping[str, object] = field(default_factory=dict)  # of its last call, until they are logged

    @property
    def is_socket(self) -> bool:
        return self.method == "WEBSOCKET"

    @property
    def owner(self) -> str | None:
        """The name under which the caller's voices are kept, or None if they are the shared ones."""
        return None if self.key_name == OPERATOR else self.key_name


current_caller: ContextVar[Caller] = ContextVar("current_caller")


def request_id_of(offered: str | None) -> str:
    """Return the caller's own id for a request, if a header can carry it back, or else a new one."""
    return offered if offered and OFFERED_ID.fullmatch(offered) else f"req_{secrets.token_hex(12)}"


class RequestLog:
    """A thread writes the lines, so a pipe that nobody reads holds up no caller. It counts the lines it drops."""

    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on
        self._lines: list[str] = []
        self._batches: Queue[list[str] | None] = Queue(MOST_WAITING_BATCHES)
        self._writer: threading.Thread | None = None
        self._dropped = 0

    def note(self, caller: Caller, status: int, code: str | None = None) -> None:
        if not self._is_on:
            return
        line: dict[str, object] = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "id": caller.request_id,
            "key": caller.key_name,
            "method": caller.method,
            "route": caller.route,
            "status": status,
            "code": code,
            **caller.figures,
        }
        if not caller.is_socket:
            line["total_ms"] = round(1e3 * (time.perf_counter() - caller.began_at), 1)
        caller.figures = {}
        self._lines.append(json.dumps(line))

    def flush(self) -> None:
        """Hand the new lines to the writer."""
        if not self._lines:
            return
        if self._writer is None:
            self._writer = threading.Thread(target=self._write, name="stepgraph log", daemon=True)
            self._writer.start()
        gap = [json.dumps({"dropped_lines": self._dropped})] if self._dropped else []
        try:
            self._batches.put_nowait([*gap, *self._lines])
            self._dropped = 0
        except Full:
            self._dropped += len(self._lines)
        self._lines = []

    def close(self) -> None:
        self.flush()
        if self._writer is not None:
            with suppress(Full):
                self._batches.put_nowait(None)
            self._writer.join(CLOSING_SECONDS)

    def _write(self) -> None:
        """Each line is one write, so that those of several processes never mix."""
        for batch in iter(self._batches.get, None):
            with suppress(OSError, ValueError):  # the output is closed, and the server goes on
                for line in batch:
                    sys.stdout.write(f"{line}\n")
                    sys.stdout.flush()
