"""Mono sound as the bytes of one file, made as its samples come. FFmpeg's libraries do the work, through PyAV."""

import io
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from ..errors import InputError
from .export import RATES

SLOWEST_TEMPO = 0.5  # of one `atempo` filter


@dataclass(frozen=True)
class Format:
    media_type: str
    container: str | None  # none: the samples as they are
    codec: str
    rates: tuple[int, ...] = ()  # none: any
    bits_per_second: int = 0
    options: dict[str, str] = field(default_factory=dict)  # the container's
    implied_rate: int | None = None  # that readers assume, of a format with no header


FORMATS = {
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", RATES[".mp3"], 64_000, {"id3v2_version": "0"}),
    "opus": Format("audio/ogg", "ogg", "libopus", RATES[".opus"], 48_000, {"page_duration": "20000"}),  # microseconds
    "aac": Format("audio/aac", "adts", "aac", RATES[".m4a"], 64_000),
    "flac": Format("audio/flac", "flac", "flac", options={"metadata_header_padding": "0"}),
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    "pcm": Format("audio/pcm", None, "pcm_s16le", implied_rate=24000),
    "mulaw": Format("audio/pcmu", "mulaw", "pcm_mulaw", implied_rate=8000),
    "alaw": Format("audio/pcma", "alaw", "pcm_alaw", implied_rate=8000),
}


def rounded(audio: np.ndarray) -> np.ndarray:
    """To little-endian int16, clipped and not normalised."""
    if audio.dtype.kind == "f":
        audio = audio * 32768
        np.rint(audio, out=audio).clip(-32768, 32767, out=audio)
    return audio.astype("<i2", copy=False)


def pcm16(audio: np.ndarray) -> bytes:
    return rounded(audio).tobytes()


def check_rate(key: str, name: str, rate: int) -> None:
    if (rates := FORMATS[name].rates) and rate not in rates:
        raise InputError(f"{key} is {rate}, which {name} does not have. Choose one of: {', '.join(map(str, rates))}.")


class Encoder:
    """What `write` and `finish` return joins to one file. If `whole`, it all comes last, and states its true length.

    `speed` changes the tempo and keeps the pitch.
    """

    def __init__(self, name: str, rate: int, speed: float = 1.0, whole: bool = False) -> None:
        self._rate, self._whole, self._format = rate, whole, FORMATS[name]
        self._container: Any = None
        self._stretcher = None if speed == 1 else _Stretcher(rate, speed)
        self._sink: Any = io.BytesIO() if whole else _Pipe()
        self.samples = 0  # encoded so far

    @property
    def is_quick(self) -> bool:
        """Whether it takes only microseconds."""
        return self._stretcher is None and self._format.codec.startswith("pcm_")

    def write(self, audio: np.ndarray) -> bytes:
        """From float32 `[samples]`."""
        self._encode(audio if self._stretcher is None else self._stretcher(audio))
        return b"" if self._whole else self._sink.take()

    def flush(self) -> bytes:
        """What a change of speed holds back. A compressing codec still keeps its last frames."""
        if self._stretcher is not None:
            self._encode(self._stretcher(None))
            self._stretcher = _Stretcher(self._rate, self._stretcher.speed)
        return b"" if self._whole else self._sink.take()

    def finish(self) -> bytes:
        if self._stretcher is not None:
            self._encode(self._stretcher(None))
        if self._format.container is not None:
            self._container = self._container or self._open()
            self._container.mux(self._container.streams.audio[0].encode(None))
            self._container.close()  # only now are the last packets written
        return self._sink.getvalue() if self._whole else self._sink.take()

    def __del__(self) -> None:
        """PyAV's objects refer to each other, so an unfinished codec would keep its megabytes until a collection."""
        if self._container is not None:
            self._container.close()

    def _encode(self, audio: np.ndarray) -> None:
        if self._format.container is None:
            self._sink.write(pcm16(audio))
        elif len(audio):
            self._container = self._container or self._open()
            frame = _frame_of(np.frombuffer(pcm16(audio), "<i2"), "s16", self._rate, self.samples)
            self._container.mux(self._container.streams.audio[0].encode(frame))
        self.samples += len(audio)

    def _open(self) -> Any:
        import av

        chosen = self._format
        # `bitexact` leaves out the library's version and Ogg's random serial number, so that a seed gives equal bytes.
        options = chosen.options | {"flush_packets": "1", "fflags": "+bitexact"}
        container = av.open(self._sink, "w", chosen.container, container_options=options)
        stream: Any = container.add_stream(chosen.codec, self._rate, layout="mono")
        if chosen.bits_per_second:
            stream.bit_rate = min(chosen.bits_per_second, 4 * self._rate)
        elif chosen.codec == "flac":  # FLAC's own blocks are longer than a stream's first chunk
            stream.options = {"frame_size": "512"}
        container.start_encoding()
        return container


class _Pipe:
    """It can't seek, so a container goes back to rewrite nothing that was sent."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class _Stretcher:
    def __init__(self, rate: int, speed: float) -> None:
        import av

        self._rate, self.speed, self._read, self._written = rate, speed, 0, 0
        self._graph: Any = av.filter.Graph()
        self._graph.threads = 1
        source = self._graph.add_abuffer(sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate))
        tempos = [speed] if speed >= SLOWEST_TEMPO else [SLOWEST_TEMPO, speed / SLOWEST_TEMPO]
        filters = [self._graph.add("atempo", str(tempo)) for tempo in tempos]
        self._graph.link_nodes(source, *filters, self._graph.add("abuffersink")).configure()

    def __call__(self, audio: np.ndarray | None) -> np.ndarray:
        """None ends the sound. The filter drops its last window, so silence pushes that out, and is cut off again."""
        if audio is not None:
            self._read += len(audio)
        pushed, step = np.zeros(self._rate // 2, np.float32) if audio is None else audio, self._rate // 50
        for start in range(0, len(pushed), step):  # a filter holds back as much as it was last given
            self._graph.push(_frame_of(pushed[start : start + step], "flt", self._rate, None))
        parts = [np.zeros(0, np.float32)]
        try:
            while True:
                parts.append(self._graph.pull().to_ndarray()[0])
        except BlockingIOError:
            stretched = np.concatenate(parts)
        if audio is None:
            stretched = stretched[: max(round(self._read / self.speed) - self._written, 0)]
        self._written += len(stretched)
        return stretched


def _frame_of(samples: np.ndarray, kind: str, rate: int, position: int | None) -> Any:
    import av

    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], format=kind, layout="mono")
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), position
    return frame
