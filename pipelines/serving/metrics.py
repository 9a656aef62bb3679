"""What `/metrics` shows, summed over all the server's processes. No label holds anything that a caller chose."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ..contract.sequence import UNBOUNDED
from .processes.board import Board, Tally

FIRST_AUDIO_BUCKETS = (0.005, 0.01, 0.015, 0.02, 0.025, 0.035, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, float("inf"))


class ServerMetrics(Collector):
    """Adds to one front end's tallies on the board, and collects those of all."""

    def __init__(self, board: Board, front_end: int, has_gpu: bool) -> None:
        self._board = board
        self._has_gpu = has_gpu
        self._own = board.front_ends[front_end].tallies
        self._by_name: dict[str, Tally] = {}
        board.front_ends[front_end].pid = os.getpid()

    def count_stream(self, outcome: str, was_late: bool) -> None:
        self._add(f"requests {outcome}")
        self._add("underruns", was_late)

    def count_error(self, code: str) -> None:
        self._add(f"errors {code}")

    def count_sound(self, seconds: float) -> None:
        self._add("audio", seconds)

    def count_first_audio(self, seconds: float) -> None:
        self._add(f"first_audio {bisect_left(FIRST_AUDIO_BUCKETS, seconds)}")
        self._add("first_audio_sum", seconds)

    def collect(self) -> Iterator[Metric]:
        totals: dict[str, float] = defaultdict(float)
        for front_end in self._board.front_ends:
            for tally in front_end.tallies:
                totals[tally.name.decode()] += tally.value
        yield _labelled("requests", "Streams, by how they ended", "outcome", totals)
        yield _labelled("errors", "Refusals and failures, by their code", "code", totals)
        since = self._board.made_at
        yield CounterMetricFamily("stepgraph_audio_seconds", "Sound made for callers", totals["audio"], created=since)
        yield CounterMetricFamily("stepgraph_underruns", "Streams whose sound came late", totals["underruns"])
        counts = accumulate(totals[f"first_audio {index}"] for index in range(len(FIRST_AUDIO_BUCKETS)))
        buckets = [(floatToGoString(bound), count) for bound, count in zip(FIRST_AUDIO_BUCKETS, counts, strict=True)]
        meaning = "From a request to its sound"
        yield HistogramMetricFamily("stepgraph_first_audio_seconds", meaning, buckets, totals["first_audio_sum"])
        for name, meaning, value in self._gauges():
            yield GaugeMetricFamily(f"stepgraph_{name}", meaning, value)

    def _gauges(self) -> Iterator[tuple[str, str, float]]:
        board = self._board
        engines = board.engines
        numbers = range(len(engines))
        is_ready = board.has_loaded and board.fault is None and not board.orders.signals
        yield "ready", "1 while /ready answers 200", is_ready
        yield "streams", "Open streams, waiting ones included", sum(map(board.streams, numbers))
        yield "streams_waiting", "Those that have had no row yet", sum(map(board.waiting, numbers))
        most = max(engine.timed_streams * (engine.timed_streams != UNBOUNDED) for engine in engines)
        yield "streams_limit", "What plays in real time, of the fastest model", most
        yield "rows", "Rows of the batches", sum(engine.rows for engine in engines)
        yield "rows_in_use", "Those that hold a request", sum(engine.rows_in_use for engine in engines)
        yield "models_loaded", "Models that hold their memory", sum(engine.is_loaded for engine in engines)
        pids = {status.pid for status in (*engines, *board.front_ends)}
        yield "resident_memory_bytes", "Of the engines and the front ends, on Linux", sum(map(_resident_bytes, pids))
        if self._has_gpu:
            yield "gpu_memory_bytes", "All that torch holds", sum(engine.gpu_bytes for engine in engines)

    def _add(self, name: str, amount: float = 1.0) -> None:
        if name not in self._by_name:  # a front end that died may have left a tally of that name
            tally = next(each for each in self._own if each.name in (name.encode(), b""))
            tally.name = name.encode()
            self._by_name[name] = tally
        self._by_name[name].value += amount


def _resident_bytes(pid: int) -> float:
    """Return 0 for a process that has gone."""
    families = ProcessCollector(pid=lambda: pid, registry=None).collect()
    return sum(family.samples[0].value for family in families if family.name == "process_resident_memory_bytes")


def _labelled(kind: str, meaning: str, label: str, totals: dict[str, float]) -> Metric:
    family = CounterMetricFamily(f"stepgraph_{kind}", meaning, labels=[label])
    for name, value in sorted(totals.items()):
        if name.startswith(f"{kind} "):
            family.add_metric([name.partition(" ")[2]], value)
    return family
