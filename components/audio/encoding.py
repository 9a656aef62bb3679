"""Mono sound as the bytes that a listener is sent, made as its samples come."""

import io
from typing import IO, cast

import numpy as np

from .filters import FilterGraph, tempo_filters
from .formats import FORMATS, Layout
from .sinks import SoundSink, open_sink

PUSHES_A_SECOND = 50  # to a filter of speed, which holds back as much as it was last given


class Encoder:
    """What `write` and `finish` return joins to one file, in the format of this `name`.

    If the file is to be `whole`, it all comes last and states its true length. `speed` keeps the pitch.
    """

    def __init__(self, name: str, rate: int, speed: float = 1.0, whole: bool = False) -> None:
        self.samples = 0  # encoded so far
        self.is_quick = speed == 1 and FORMATS[name].codec.startswith("pcm_")  # it takes only microseconds
        self._name = name
        self._layout = Layout(rate)
        self._speed = speed
        self._file = io.BytesIO() if whole else _Pipe()
        self._opening_bytes = FORMATS[name].stream_opening_bytes
        self._tempo: FilterGraph | None = None
        self._sink: SoundSink | None = None  # is opened with the first sound, so that no header is sent before it

    def write(self, audio: np.ndarray) -> bytes:
        """Take float32 `[samples]`, and return the bytes that are ready."""
        if self._speed == 1:
            self._encode(audio)
            return self._take()
        self._tempo = self._tempo or FilterGraph(tempo_filters(self._speed), self._layout, self._speed)
        step = self._layout.rate // PUSHES_A_SECOND
        parts = [self._tempo.push(audio[start : start + step]) for start in range(0, len(audio), step)]
        if parts:
            self._encode(np.concatenate(parts))
        return self._take()

    def flush(self) -> bytes:
        """Return what a change of speed holds back. A compressing codec still keeps its last frames."""
        self._opening_bytes = 0
        if self._tempo is not None:
            self._encode(self._tempo.end())
            self._tempo = None
        return self._take()

    def finish(self) -> bytes:
        """Return the rest of the file."""
        flushed = self.flush()
        self._opened_sink().finish()
        self._sink = None
        return flushed + (self._take() if isinstance(self._file, _Pipe) else self._file.getvalue())

    def __del__(self) -> None:
        """PyAV's objects refer to each other, so an unfinished codec would keep its megabytes until a collection."""
        if self._sink is not None:
            self._sink.abandon()

    def _encode(self, audio: np.ndarray) -> None:
        if len(audio):
            self._opened_sink().write(audio)
            self.samples += len(audio)

    def _opened_sink(self) -> SoundSink:
        if self._sink is None:
            self._sink = open_sink(cast(IO[bytes], self._file), self._name, self._layout, for_listener=True)
        return self._sink

    def _take(self) -> bytes:
        if not isinstance(self._file, _Pipe) or self._file.size < self._opening_bytes:
            return b""
        self._opening_bytes = 0
        return self._file.take()


class _Pipe:
    """It can't seek, so a container goes back to rewrite nothing that was sent."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    @property
    def size(self) -> int:
        return sum(map(len, self._parts))

    def write(self, data: bytes) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        data = b"".join(self._parts)
        self._parts.clear()
        return data
