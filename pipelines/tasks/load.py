"""`task=load`."""

import asyncio
import json
import os
from typing import Annotated, Any

from ...components.errors import InputError, brief
from ...components.files import check_is_free, replacing
from ...components.terminal import say
from ...components.tracking.run_folder import read_record
from ...components.validation import Count, Text, between, validate, validated
from ..serving.keys import API_KEY_VARIABLE
from .base import Job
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

    @validated("task.")
    def __init__(
        self,
        *,
        url: Text = "http://127.0.0.1:8000",
        rates: list[float] | float = 10,
        seconds: Annotated[float, between(0.1, 3600)] = 60,
        frames: Annotated[int, between(1, 1000)] = 75,
        voice: Text = "alloy",
        seed: Count = 0,
    ) -> None:
        require_extra("load", ("aiohttp",))
        if not url.startswith(("http://", "https://")):
            raise InputError(f"task.url is {brief(url)}. Give the server's, as in http://127.0.0.1:8000.")
        listed = rates if isinstance(rates, list) and rates else [rates]
        self._rates = [validate("task.rates", rate, Annotated[float, between(0.01, 1000)]) for rate in listed]
        self._settings: dict[str, Any] = {"seconds": seconds, "frames": frames, "voice": voice, "seed": seed}
        self._url = url.rstrip("/").removesuffix("/v1")

    def run(self, job: Job) -> None:
        from ..serving.load_generator import LoadGenerator

        if read_record(job.folder / REPORT) is None:
            check_is_free(job.folder / REPORT, "hydra.run.dir")
        generator = LoadGenerator(self._url, os.environ.get(API_KEY_VARIABLE, "").strip(), **self._settings)
        report: dict[str, Any] = {"format_version": FORMAT_VERSION, **self._settings, "rates": []}
        say("  ".join(heading.rjust(7) for heading in COLUMNS))
        for rate in self._rates:
            report["rates"].append(figures := asyncio.run(generator.run(rate)))
            cells = {heading: "-" if figures[key] is None else f"{figures[key]:g}" for heading, key in COLUMNS.items()}
            say("  ".join(cell.rjust(max(len(heading), 7)) for heading, cell in cells.items()))
            with replacing(job.folder / REPORT) as draft:
                draft.write_text(json.dumps(report, indent=2))
        say(f"The ms are to first audio. Saved in {job.folder / REPORT}")
