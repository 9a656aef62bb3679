"""`task=load`."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from ...components.errors import InputError, brief, check_integer, check_number, check_text
from ...components.files import replacing
from ...components.terminal import say
from ...components.tracking.tracker import Tracker
from ..serving.settings import API_KEY_VARIABLE
from .serve import require_extra

REPORT, FORMAT_VERSION = "load.json", 1
COLUMNS = {  # the heading, then the key of a rate's figures
    "requests/s": "rate",
    "sent": "sent",
    "refused": "refused",
    "failed": "failed",
    "underruns": "underruns",
    **{f"{name} ms": f"first_audio_ms_{name}" for name in ("p50", "p95", "p99", "max")},
    "sent late, p95 ms": "send_delay_ms_p95",
}


class Load:
    """Sends Poisson arrivals to a running server, one rate after another, and times their first audio."""

    def __init__(
        self,
        *,
        url: str = "http://127.0.0.1:8000",
        rates: list[float] | float = 10,
        seconds: float = 60,
        frames: int = 75,
        voice: str = "alloy",
        seed: int = 0,
    ) -> None:
        require_extra("load", ("aiohttp",))
        check_text("task.url", url)
        if not url.startswith(("http://", "https://")):
            raise InputError(f"task.url is {brief(url)}. Give the server's, as in http://127.0.0.1:8000.")
        self._rates = rates if isinstance(rates, list) and rates else [rates]
        for rate in self._rates:
            check_number("task.rates", rate, 0.01, 1000)
        check_number("task.seconds", seconds, 0.1, 3600)
        check_integer("task.frames", frames, 1, 1000)
        check_text("task.voice", voice)
        check_integer("task.seed", seed, 0)
        self._settings: dict[str, Any] = {"seconds": seconds, "frames": frames, "voice": voice, "seed": seed}
        self._url = url.rstrip("/").removesuffix("/v1")

    def run_alone(self, folder: Path, tracker: Tracker) -> str:
        from ..serving.load_generator import LoadGenerator

        generator = LoadGenerator(self._url, os.environ.get(API_KEY_VARIABLE, "").strip(), **self._settings)
        report: dict[str, Any] = {"format_version": FORMAT_VERSION, **self._settings, "rates": []}
        say("  ".join(heading.rjust(7) for heading in COLUMNS))
        for rate in self._rates:
            report["rates"].append(figures := asyncio.run(generator.run(rate)))  # type: ignore[arg-type]
            cells = {heading: "-" if figures[key] is None else f"{figures[key]:g}" for heading, key in COLUMNS.items()}
            say("  ".join(cell.rjust(max(len(heading), 7)) for heading, cell in cells.items()))
            with replacing(folder / REPORT) as draft:
                draft.write_text(json.dumps(report, indent=2))
        return f"The ms are to first audio. Saved in {folder / REPORT}"
