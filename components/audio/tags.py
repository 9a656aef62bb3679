"""What an M4B or an MP3 says of itself: its title, author, cover and chapters."""

import logging
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple, cast

from ..errors import InputError

if TYPE_CHECKING:
    from av import VideoCodecContext
    from av.container import OutputContainer

log = logging.getLogger(__name__)

PICTURES = {b"\xff\xd8\xff": "mjpeg", b"\x89PNG": "png"}  # by their first bytes
MOST_MP3_CHAPTERS = 255  # its table of contents counts them in one byte
MOST_NERO_CHAPTERS = 255  # so does an MP4's `chpl` box, which repeats the chapter track for some players
MILLISECOND = Fraction(1, 1000)


class Chapter(NamedTuple):
    title: str
    start: float  # seconds
    end: float


class Track(NamedTuple):
    """The place of a file among those of a book that has one for each chapter."""

    number: int
    total: int
    title: str


@dataclass(frozen=True)
class Tags:
    title: str | None = None
    author: str | None = None
    cover: bytes | None = None  # a JPEG or PNG file
    chapters: tuple[Chapter, ...] = ()
    track: Track | None = None


def picture_size(subject: str, cover: bytes) -> tuple[str, int, int]:
    """Return a picture's codec, width and height. `subject` begins the message that refuses it."""
    import av

    refusal = InputError(f"{subject} is no JPEG or PNG picture, or a damaged one. Give output.cover one of those.")
    codec = next((codec for opening, codec in PICTURES.items() if cover.startswith(opening)), None)
    if codec is None:
        raise refusal
    decoder = cast("VideoCodecContext", av.CodecContext.create(codec, "r"))
    try:
        frames = [*decoder.decode(av.Packet(cover)), *decoder.decode(None)]
    except av.FFmpegError:
        raise refusal from None
    if not frames:
        raise refusal
    return codec, frames[0].width, frames[0].height


def container_options(format_name: str, rate: int, tags: Tags) -> dict[str, str]:
    """Return FFmpeg's options for a file that is to carry these tags."""
    if format_name == "mp3":
        return {"id3v2_version": "3"}  # many players read no later ID3
    options = {"brand": f"{format_name.upper()} ", "movie_timescale": str(rate)}
    if len(tags.chapters) > MOST_NERO_CHAPTERS:  # FFmpeg would cut that list short, and some players prefer it
        options["movflags"] = "disable_chpl"
    return options


def write_tags(container: "OutputContainer", format_name: str, tags: Tags) -> None:
    """Write the tags into a container that has its stream of sound, and no packet yet."""
    fields = {"title": tags.title, "album": tags.title, "artist": tags.author, "album_artist": tags.author}
    if tags.track is not None:
        fields |= {"title": tags.track.title, "track": f"{tags.track.number}/{tags.track.total}"}
    container.metadata.update({key: text for key, text in fields.items() if text})
    if format_name == "m4b":
        container.metadata.update({"media_type": "2", "genre": "Audiobook"})
    chapters = _for_mp3(tags.chapters) if format_name == "mp3" else tags.chapters
    container.set_chapters(
        [
            {
                "id": number,
                "start": round(start / MILLISECOND),
                "end": round(end / MILLISECOND),
                "time_base": MILLISECOND,
                "metadata": {"title": title},
            }
            for number, (title, start, end) in enumerate(chapters)
        ]
    )
    if tags.cover is not None:
        _write_cover(container, tags.cover)


def libsndfile_tags(tags: Tags | None) -> dict[str, str]:
    """Return the tags of a chapter's file, by libsndfile's names. Any other file of that library's has none."""
    if tags is None or tags.track is None:
        return {}
    fields = {"title": tags.track.title, "tracknumber": str(tags.track.number), "album": tags.title}
    return {key: text for key, text in (fields | {"artist": tags.author}).items() if text}


def _for_mp3(chapters: tuple[Chapter, ...]) -> tuple[Chapter, ...]:
    step = math.ceil(len(chapters) / MOST_MP3_CHAPTERS)
    if step <= 1:
        return chapters
    message = "An MP3 holds up to %d chapters, so each has %d of the book's %d. An M4B would hold them all."
    log.warning(message, MOST_MP3_CHAPTERS, step, len(chapters))
    groups = (chapters[first : first + step] for first in range(0, len(chapters), step))
    return tuple(group[0]._replace(end=group[-1].end) for group in groups)


def _write_cover(container: "OutputContainer", cover: bytes) -> None:
    import av

    codec, width, height = picture_size("The cover", cover)
    stream = container.add_mux_stream(codec, width=width, height=height)
    stream.disposition = av.stream.Disposition.attached_pic
    stream.metadata["comment"] = "Cover (front)"  # ID3's kind of picture
    packet = av.Packet(cover)
    packet.stream = stream
    packet.pts = packet.dts = 0
    packet.time_base = MILLISECOND
    container.mux(packet)
