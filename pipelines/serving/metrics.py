"""What `/metrics` shows. No label holds anything that a caller chose."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

FIRST_AUDIO_BUCKETS = (0.005, 0.01, 0.015, 0.02, 0.025, 0.035, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("stepgraph_requests", "Streams, by how they ended", ["outcome"], registry=registry)
        self.errors = Counter("stepgraph_errors", "Refusals and failures, by their code", ["code"], registry=registry)
        self.audio = Counter("stepgraph_audio_seconds", "Sound made for callers", registry=registry)
        self.underruns = Counter("stepgraph_underruns", "Streams whose sound came late", registry=registry)
        name, meaning = "stepgraph_first_audio_seconds", "From a request to its sound"
        self.first_audio = Histogram(name, meaning, buckets=FIRST_AUDIO_BUCKETS, registry=registry)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"stepgraph_{name}", meaning, registry=self.registry).set_function(read)
