"""`task=load`."""

import json
import math
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from ...components.audio.formats import STREAM_FORMATS
from ...components.errors import InputError, brief, unknown_choice
from ...components.files import check_is_free, replacing
from ...components.terminal import say
from ...components.tracking.run_folder import read_record
from ...components.validation import Count, Text, between, validate, validated
from ..serving.keys import API_KEY_VARIABLE
from .base import Job
from .serve import require_extra

if TYPE_CHECKING:
    from ..serving.load_generator import Traffic, Visit

REPORT = "load.json"
FORMAT_VERSION = 1
CLIENTS_A_PROCESS = 32  # or requests a second; one event loop that reads many more adds delays of its own
START_SECONDS = 0.2  # for each process to get its work
PERCENTILES = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
COLUMNS = {  # the heading, then the key of the figures
    "x real time": "times_real_time",
    "sent": "sent",
    "refused": "refused",
    "failed": "failed",
    "underruns": "underruns",
    **{f"{name} ms": f"first_audio_ms_{name}" for name in PERCENTILES},
    "sent late, p95 ms": "send_delay_ms_p95",
}

Figures = dict[str, float | None]


class Load:
    """Times a running server under one load after another: Poisson `rates`, or `clients` that send back to back."""

    @validated("task.")
    def __init__(
        self,
        *,
        url: Text = "http://127.0.0.1:8000",
        rates: list[float] | float = 10,
        clients: list[int] | int | None = None,
        processes: Annotated[int, between(1, 256)] | None = None,
        format: Text = "pcm",
        seconds: Annotated[float, between(0.1, 3600)] = 60,
        frames: Annotated[int, between(1, 1000)] = 75,
        model: Text | None = None,
        voice: Text = "alloy",
        seed: Count = 0,
    ) -> None:
        require_extra("load", ("aiohttp",))
        if not url.startswith(("http://", "https://")):
            raise InputError(f"task.url is {brief(url)}. Give the server's, as in http://127.0.0.1:8000.")
        if format not in STREAM_FORMATS:
            raise unknown_choice("task.format", format, STREAM_FORMATS)
        self._has_clients = clients is not None
        if self._has_clients:
            self._loads = _each_of("task.clients", clients, Annotated[int, between(1, 100_000)])
        else:
            self._loads = _each_of("task.rates", rates, Annotated[float, between(0.01, 10_000)])
        self._url = url.rstrip("/").removesuffix("/v1")
        self._asked: dict[str, Any] = {
            "seconds": seconds,
            "frames": frames,
            "voice": voice,
            "model": model,
            "format": format,
        }
        self._seed = seed
        most_processes = max((os.cpu_count() or 1) // 2, 1)  # the server may be on this machine
        self._processes = processes or min(math.ceil(max(self._loads) / CLIENTS_A_PROCESS), most_processes)

    def run(self, job: Job) -> None:
        from ..serving.load_generator import Traffic

        path = job.folder / REPORT
        if read_record(path) is None:
            check_is_free(path, "hydra.run.dir")
        traffic = Traffic(self._url, os.environ.get(API_KEY_VARIABLE, "").strip(), **self._asked)
        kind = "clients" if self._has_clients else "rates"
        report = {"format_version": FORMAT_VERSION, **self._asked, "seed": self._seed, "rates": [], kind: []}
        columns = ({"clients": "clients"} if self._has_clients else {"requests/s": "rate"}) | COLUMNS
        with ProcessPoolExecutor(self._processes, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_check_server, [traffic] * self._processes))  # which also starts every process
            say("  ".join(heading.rjust(7) for heading in columns))
            for load in self._loads:
                figures = self._measure(pool, traffic, load)
                report[kind].append(figures)
                cells = {
                    heading: "-" if figures[key] is None else f"{figures[key]:g}" for heading, key in columns.items()
                }
                say("  ".join(cell.rjust(max(len(heading), 7)) for heading, cell in cells.items()))
                with replacing(path) as draft:
                    draft.write_text(json.dumps(report, indent=2))
        say(f"The columns in ms are the time to first audio. The figures are saved in {path}")

    def _measure(self, pool: Executor, traffic: "Traffic", load: float) -> Figures:
        from ..serving.load_generator import RAMP_SECONDS, LoadGenerator

        begin = time.perf_counter() + START_SECONDS + RAMP_SECONDS * self._has_clients
        work = []
        for number in range(self._processes):
            generator = LoadGenerator(traffic, f"{self._seed} {load} {number}", begin)
            if self._has_clients:
                work.append(pool.submit(generator.send_back_to_back, len(range(number, int(load), self._processes))))
            else:
                work.append(pool.submit(generator.arrive, load / self._processes))
        visits = [visit for each in work for visit in each.result()]
        figures: Figures = {"clients" if self._has_clients else "rate": load}
        figures["times_real_time"] = round(sum(visit.counted_seconds for visit in visits) / traffic.seconds, 1)
        return figures | _figures_of([visit for visit in visits if visit.scheduled >= begin])


def _each_of(key: str, given: object, kind: object) -> list[float]:
    return [validate(key, each, kind) for each in (given if isinstance(given, list) and given else [given])]


def _check_server(traffic: "Traffic") -> None:
    from ..serving.load_generator import LoadGenerator

    LoadGenerator(traffic, "check", begin=0.0).check_server()
    time.sleep(START_SECONDS)  # so that the pool gives the next check to another process


def _figures_of(visits: Sequence["Visit"]) -> Figures:
    firsts = [visit.first_audio for visit in visits if visit.first_audio is not None]
    refused = sum(visit.is_refused for visit in visits)
    return {
        "sent": len(visits),
        "refused": refused,
        "failed": len(visits) - refused - len(firsts),
        "underruns": sum(visit.ran_dry for visit in visits),
        **{f"first_audio_ms_{name}": _milliseconds(firsts, share) for name, share in PERCENTILES.items()},
        "send_delay_ms_p95": _milliseconds([visit.send_delay for visit in visits], 95),
    }


def _milliseconds(seconds: Sequence[float], percentile: int) -> float | None:
    return round(1e3 * float(np.percentile(seconds, percentile)), 1) if seconds else None
