"""M4B and MP3 files, with chapters, a title, an author and a cover. FFmpeg's libraries do the work, through PyAV.

One core encodes about 200 times faster than real time, which is far slower than a GPU speaks. So a long sound is
encoded in segments, side by side. Each begins and ends a few frames early and late, and those frames are dropped, so
the packets join as one encoder's would. The segments are the same on any number of cores, and so are the bytes.
"""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import IO, Any, NamedTuple

import numpy as np

from ..errors import InputError

log = logging.getLogger(__name__)

CODECS = {".m4b": ("mp4", "aac"), ".m4a": ("mp4", "aac"), ".mp3": ("mp3", "libmp3lame")}  # with their containers
OPTIONS = {"aac": {"aac_coder": "fast"}, "libmp3lame": {"reservoir": "0"}}  # no frame may lean on another's bits
PICTURES = {b"\xff\xd8\xff": "mjpeg", b"\x89PNG": "png"}  # by their first bytes
COMMON_SAMPLES = 9216  # whole frames of either codec, which have 576, 1,024 or 1,152
SEGMENT_SAMPLES, OVERLAP_SAMPLES = 200 * COMMON_SAMPLES, COMMON_SAMPLES
MOST_THREADS = 16
MOST_MP3_CHAPTERS = 255  # its table of contents counts them in one byte
MOST_NERO_CHAPTERS = 255  # so does an MP4's `chpl` box, which repeats the chapter track for some players


class Chapter(NamedTuple):
    title: str
    start: float  # seconds
    end: float


@dataclass(frozen=True)
class Tags:
    title: str | None = None
    author: str | None = None
    cover: bytes | None = None  # a JPEG or PNG file
    chapters: tuple[Chapter, ...] = ()


class Sound(NamedTuple):
    read: Callable[[int, int], np.ndarray]  # int16 [samples, channels] from a start to an end, for any thread
    samples: int
    rate: int
    channels: int


def picture_size(name: str, cover: bytes) -> tuple[str, int, int]:
    """Its codec, width and height. `name` begins a message."""
    import av

    codec = next((codec for opening, codec in PICTURES.items() if cover.startswith(opening)), None)
    try:
        decoder: Any = codec and av.CodecContext.create(codec, "r")
        frames = [*decoder.decode(av.Packet(cover)), *decoder.decode(None)] if codec else []
    except av.FFmpegError:
        frames = []
    if codec is None or not frames:
        raise InputError(f"{name} is no JPEG or PNG picture, or a damaged one. Give output.cover one of those.")
    return codec, frames[0].width, frames[0].height


def write_chaptered(file: IO[bytes], suffix: str, sound: Sound, bitrate: int, tags: Tags) -> Iterator[None]:
    """It yields after each segment. `bitrate` is in bits a second."""
    import av

    (kind, codec), layout = CODECS[suffix], "mono" if sound.channels == 1 else "stereo"
    mp4 = {"brand": f"{suffix[1:].upper()} ", "movie_timescale": str(sound.rate)}
    if len(tags.chapters) > MOST_NERO_CHAPTERS:  # FFmpeg would cut that list short, and some players prefer it
        mp4["movflags"] = "disable_chpl"
    options = {"id3v2_version": "3"} if kind == "mp3" else mp4  # many players read no later ID3
    with av.open(file, "w", kind, container_options=options | {"fflags": "+bitexact"}) as container:
        stream: Any = container.add_stream(codec, sound.rate, OPTIONS[codec], layout=layout, bit_rate=bitrate)
        _write_tags(container, _for_mp3(tags) if kind == "mp3" else tags, is_book=suffix == ".m4b")
        for packets in _segments(sound, codec, layout, bitrate):
            for packet in packets:
                packet.stream = stream
            container.mux(packets)
            yield


def _for_mp3(tags: Tags) -> Tags:
    chapters, step = tags.chapters, -(-len(tags.chapters) // MOST_MP3_CHAPTERS)
    if step <= 1:
        return tags
    message = "An MP3 holds up to %d chapters, so each has %d of the book's %d. An M4B would hold them all."
    log.warning(message, MOST_MP3_CHAPTERS, step, len(chapters))
    groups = (chapters[first : first + step] for first in range(0, len(chapters), step))
    return replace(tags, chapters=tuple(group[0]._replace(end=group[-1].end) for group in groups))


def _write_tags(container: Any, tags: Tags, is_book: bool) -> None:
    import av

    fields = {"title": tags.title, "album": tags.title, "artist": tags.author, "album_artist": tags.author}
    container.metadata.update({key: text for key, text in fields.items() if text})
    container.metadata.update({"media_type": "2", "genre": "Audiobook"} if is_book else {})
    container.set_chapters(
        [
            {"id": number, "start": round(1000 * start), "end": round(1000 * end)}
            | {"time_base": Fraction(1, 1000), "metadata": {"title": title}}
            for number, (title, start, end) in enumerate(tags.chapters)
        ]
    )
    if tags.cover is not None:
        codec, width, height = picture_size("The cover", tags.cover)
        stream = container.add_mux_stream(codec, width=width, height=height)
        stream.disposition = av.stream.Disposition.attached_pic
        stream.metadata["comment"] = "Cover (front)"  # ID3's kind of picture
        packet = av.Packet(tags.cover)
        packet.stream, packet.pts, packet.dts, packet.time_base = stream, 0, 0, Fraction(1, 1000)
        container.mux(packet)


def _segments(sound: Sound, codec: str, layout: str, bitrate: int) -> Iterator[list[Any]]:
    """The packets of each, in order."""
    starts, threads = range(0, sound.samples, SEGMENT_SAMPLES), min(os.cpu_count() or 1, MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        under_way: deque[Future[list[Any]]] = deque()
        for start in starts:
            under_way.append(pool.submit(_encode, sound, start, codec, layout, bitrate))
            while len(under_way) > (0 if start == starts[-1] else threads):
                yield under_way.popleft().result()


def _encode(sound: Sound, start: int, codec: str, layout: str, bitrate: int) -> list[Any]:
    import av

    encoder: Any = av.CodecContext.create(codec, "w")
    encoder.sample_rate, encoder.layout, encoder.format = sound.rate, layout, "fltp"
    encoder.bit_rate, encoder.options, encoder.time_base = bitrate, dict(OPTIONS[codec]), Fraction(1, sound.rate)
    encoder.flags |= av.codec.context.Flags.bitexact
    first, end = max(start - OVERLAP_SAMPLES, 0), start + SEGMENT_SAMPLES
    samples = sound.read(first, min(end + OVERLAP_SAMPLES, sound.samples))
    frame: Any = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", layout)
    frame.sample_rate, frame.time_base, frame.pts = sound.rate, encoder.time_base, first
    packets = [*encoder.encode(frame), *encoder.encode(None)]
    return [each for each in packets if (not start or each.pts >= start) and (end >= sound.samples or each.pts < end)]
