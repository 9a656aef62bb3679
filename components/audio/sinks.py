"""Where sound leaves stepgraph. A sink takes blocks of samples, and writes one format to a file object.

`open_sink` is the one way in. Each kind of sink is the library that suits its job: FFmpeg gives a listener every packet
at once, libsndfile writes plain files, and MP3 and AAC files are encoded in segments on all cores.
"""

import io
import math
import os
import wave
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from typing import IO, TYPE_CHECKING, Self, cast

import numpy as np

from .filters import frame_of
from .formats import FORMATS, OPUS_KILOBITS, Format, Layout
from .samples import pcm16, rounded
from .tags import Tags, container_options, libsndfile_tags, write_tags

if TYPE_CHECKING:
    from av import AudioCodecContext, AudioStream, Packet

VORBIS_BLOCK_SAMPLES = 2**15  # that codec puts a block on the stack
COMMON_SAMPLES = 9216  # whole frames of MP3 or AAC, which have 576, 1,024 or 1,152
SEGMENT_SAMPLES = 200 * COMMON_SAMPLES
OVERLAP_SAMPLES = COMMON_SAMPLES
SEGMENT_OPTIONS = {"aac": {"aac_coder": "fast"}, "libmp3lame": {"reservoir": "0"}}  # no frame leans on another's bits
MOST_THREADS = 16
BITEXACT = {"fflags": "+bitexact"}  # leaves out FFmpeg's version and Ogg's random serial, so a seed gives equal bytes


class SoundSink(ABC):
    """Takes float32 or int16 blocks, `[samples]` or `[samples, channels]`. Floats are clipped, and not normalised."""

    @abstractmethod
    def write(self, block: np.ndarray) -> None:
        """Add a block to the sound."""

    @abstractmethod
    def finish(self) -> None:
        """Write the last of the sound and close the sink. The file object stays open."""

    def abandon(self) -> None:
        """Free the sink without finishing its file."""
        self.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        if error_type is None:
            self.finish()
        else:
            self.abandon()


def open_sink(
    file: IO[bytes],
    name: str,
    layout: Layout,
    *,
    for_listener: bool = False,
    kilobits: int | None = None,
    tags: Tags | None = None,
) -> SoundSink:
    """Return a sink for the format of this name. One that is `for_listener` holds back as little as it can."""
    chosen = FORMATS[name]
    if chosen.container is None:
        return _RawSink(file)
    if for_listener:
        return _StreamSink(file, chosen, layout)
    if chosen.holds_tags:
        assert kilobits is not None
        return _SegmentSink(file, name, layout, 1000 * kilobits, tags or Tags())
    if name == "wav" and isinstance(file, io.BytesIO):  # libsndfile would call Python twenty times, for the same bytes
        return _ShortWavSink(file, layout)
    assert chosen.libsndfile is not None
    return LibsndfileSink(file, *chosen.libsndfile, layout, kilobits, tags)


class _RawSink(SoundSink):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, block: np.ndarray) -> None:
        self._file.write(pcm16(block))

    def finish(self) -> None:
        """Raw samples have no trailer."""


class _ShortWavSink(SoundSink):
    def __init__(self, file: IO[bytes], layout: Layout) -> None:
        self._wave = wave.open(file, "wb")  # noqa: SIM115
        self._wave.setparams((layout.channels, 2, layout.rate, 0, "NONE", ""))

    def write(self, block: np.ndarray) -> None:
        self._wave.writeframesraw(pcm16(block))

    def finish(self) -> None:
        self._wave.close()


class LibsndfileSink(SoundSink):
    """Writes one of libsndfile's containers and subtypes, to a file object or to a path."""

    def __init__(
        self,
        file: IO[bytes] | os.PathLike,
        container: str,
        subtype: str,
        layout: Layout,
        kilobits: int | None = None,
        tags: Tags | None = None,
    ) -> None:
        import soundfile

        least, most = OPUS_KILOBITS
        level = None if kilobits is None else (most - kilobits / layout.channels) / (most - least)
        self._file = soundfile.SoundFile(file, "w", *layout, subtype, format=container, compression_level=level)
        for name, text in libsndfile_tags(tags).items():
            setattr(self._file, name, text)

    def write(self, block: np.ndarray) -> None:
        for start in range(0, len(block), VORBIS_BLOCK_SAMPLES):
            self._file.buffer_write(pcm16(block[start : start + VORBIS_BLOCK_SAMPLES]), "int16")

    def finish(self) -> None:
        self._file.close()


class _StreamSink(SoundSink):
    def __init__(self, file: IO[bytes], chosen: Format, layout: Layout) -> None:
        import av

        self._layout = layout
        self._samples = 0
        options = {**chosen.stream_options, **BITEXACT, "flush_packets": "1"}
        self._container = av.open(file, "w", chosen.container, container_options=options)
        self._stream = cast("AudioStream", self._container.add_stream(chosen.codec, layout.rate, layout=layout.name))
        if chosen.stream_bitrate:
            self._stream.bit_rate = min(chosen.stream_bitrate, 4 * layout.rate)
        self._stream.options = dict(chosen.stream_codec_options)
        self._container.start_encoding()

    def write(self, block: np.ndarray) -> None:
        if len(block):
            self._container.mux(self._stream.encode(frame_of(rounded(block), self._layout, self._samples)))
            self._samples += len(block)

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()  # only now are the last packets written

    def abandon(self) -> None:
        self._container.close()


class _SegmentSink(SoundSink):
    """One core encodes about 200 times faster than real time, which is far slower than a GPU speaks.

    So a long sound is encoded in segments, side by side. Each begins and ends a few frames early and late, and those
    frames are dropped, so the packets join as one encoder's would. The bytes are the same on any number of cores.
    """

    def __init__(self, file: IO[bytes], name: str, layout: Layout, bitrate: int, tags: Tags) -> None:
        import av

        self._codec = FORMATS[name].codec
        self._layout = layout
        self._bitrate = bitrate
        options = container_options(name, layout.rate, tags) | BITEXACT
        self._container = av.open(file, "w", FORMATS[name].container, container_options=options)
        codec_options = dict(SEGMENT_OPTIONS[self._codec])
        self._stream = self._container.add_stream(
            self._codec, layout.rate, codec_options, layout=layout.name, bit_rate=bitrate
        )
        write_tags(self._container, name, tags)
        self._threads = min(os.cpu_count() or 1, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)
        self._under_way: deque[Future[list[Packet]]] = deque()
        self._start = 0  # of the next segment
        self._held = np.zeros((0, layout.channels), np.int16)  # from that segment's overlap on

    def write(self, block: np.ndarray) -> None:
        self._held = np.concatenate([self._held, rounded(block).reshape(-1, self._layout.channels)])
        while len(self._held) >= self._lead + SEGMENT_SAMPLES + OVERLAP_SAMPLES:
            length = self._lead + SEGMENT_SAMPLES + OVERLAP_SAMPLES
            self._under_way.append(self._pool.submit(self._encode, self._held[:length], self._start, is_last=False))
            self._held = self._held[length - 2 * OVERLAP_SAMPLES :]
            self._start += SEGMENT_SAMPLES
            if len(self._under_way) > self._threads:
                self._mux(self._under_way.popleft().result())

    def finish(self) -> None:
        try:
            last = self._encode(self._held, self._start, is_last=True) if len(self._held) else []
            while self._under_way:
                self._mux(self._under_way.popleft().result())
            self._mux(last)
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._container.close()

    @property
    def _lead(self) -> int:
        """The samples that are held from before the next segment."""
        return min(self._start, OVERLAP_SAMPLES)

    def _encode(self, samples: np.ndarray, start: int, is_last: bool) -> list["Packet"]:
        """Return the packets of the segment at `start`, given its samples with their overlaps."""
        import av

        encoder = cast("AudioCodecContext", av.CodecContext.create(self._codec, "w"))
        encoder.sample_rate = self._layout.rate
        encoder.layout = self._layout.name
        encoder.format = "fltp"
        encoder.bit_rate = self._bitrate
        encoder.options = dict(SEGMENT_OPTIONS[self._codec])
        encoder.time_base = Fraction(1, self._layout.rate)
        encoder.flags |= av.codec.context.Flags.bitexact
        frame = frame_of(samples, self._layout, max(start - OVERLAP_SAMPLES, 0))
        first = start or -math.inf  # the encoder's lead-in comes before 0
        end = math.inf if is_last else start + SEGMENT_SAMPLES
        return [each for each in (*encoder.encode(frame), *encoder.encode(None)) if first <= cast(int, each.pts) < end]

    def _mux(self, packets: list["Packet"]) -> None:
        for packet in packets:
            packet.stream = self._stream
        self._container.mux(packets)
