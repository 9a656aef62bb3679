"""The one table of sound formats, for files and for the server's streams, and the check of a choice among them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import InputError, brief

MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
AAC_RATES = (*MP3_RATES, 64000, 88200, 96000)
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
MP3_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
OPUS_KILOBITS = 6, 256  # for each channel: the ends of libsndfile's scale of compression
USUAL_BITS = 8 / 3  # for a sample: 64 kbit/s for 24 kHz mono, and 256 for 48 kHz stereo
TYPED_BITRATE = re.compile(r"(\d{1,3})(?:000|\s*k(?:bps|b/s|bit/s)?)?", re.IGNORECASE)


class Layout(NamedTuple):
    """How a sound's samples are laid out."""

    rate: int
    channels: int = 1

    @property
    def name(self) -> str:
        """FFmpeg's name for the channels."""
        return "mono" if self.channels == 1 else "stereo"


@dataclass(frozen=True)
class Format:
    """One way to store sound. The server streams it if it has a `media_type`. With `is_file`, a file may hold it."""

    codec: str  # FFmpeg's name
    container: str | None  # FFmpeg's name; with none, the samples are given as they are
    media_type: str = ""
    is_file: bool = False
    rates: tuple[int, ...] = ()  # an empty tuple allows any
    implied_rate: int | None = None  # that readers assume, of a format with no header
    libsndfile: tuple[str, str] | None = None  # its format and subtype, if that library writes the files
    stream_bitrate: int = 0  # bits a second
    stream_options: Mapping[str, str] = field(default_factory=dict)  # of the container
    stream_codec_options: Mapping[str, str] = field(default_factory=dict)  # a server takes each encoder's quick mode
    stream_opening_bytes: int = 0  # a stream's first write waits for so many

    @property
    def holds_tags(self) -> bool:
        """Whether its files carry a title, an author, a cover and chapters."""
        return self.is_file and self.libsndfile is None


FORMATS = {
    "wav": Format("pcm_s16le", "wav", "audio/wav", is_file=True, libsndfile=("WAV", "PCM_16")),
    "flac": Format(
        "flac",
        "flac",
        "audio/flac",
        is_file=True,
        libsndfile=("FLAC", "PCM_16"),
        stream_options={"metadata_header_padding": "0"},
        stream_codec_options={"frame_size": "512"},  # FLAC's own blocks are longer than a stream's first chunk
    ),
    "mp3": Format(
        "libmp3lame",
        "mp3",
        "audio/mpeg",
        is_file=True,
        rates=MP3_RATES,
        stream_bitrate=64_000,
        stream_options={"id3v2_version": "0"},
        stream_codec_options={"compression_level": "7"},
        stream_opening_bytes=256,  # a lone packet is so short that a player who began with it could run dry
    ),
    "opus": Format(
        "libopus",
        "ogg",
        "audio/ogg",
        is_file=True,
        rates=OPUS_RATES,
        libsndfile=("OGG", "OPUS"),
        stream_bitrate=48_000,
        stream_options={"page_duration": "20000"},  # microseconds
        stream_codec_options={"compression_level": "5"},
    ),
    "ogg": Format("vorbis", "ogg", is_file=True, libsndfile=("OGG", "VORBIS")),
    "m4a": Format("aac", "mp4", is_file=True, rates=AAC_RATES),
    "m4b": Format("aac", "mp4", is_file=True, rates=AAC_RATES),
    "aac": Format(
        "aac", "adts", "audio/aac", rates=AAC_RATES, stream_bitrate=64_000, stream_codec_options={"aac_coder": "fast"}
    ),
    "pcm": Format("pcm_s16le", None, "audio/pcm", implied_rate=24000),
    "mulaw": Format("pcm_mulaw", "mulaw", "audio/pcmu", implied_rate=8000),
    "alaw": Format("pcm_alaw", "alaw", "audio/pcma", implied_rate=8000),
}
STREAM_FORMATS = {name: each for name, each in FORMATS.items() if each.media_type}
FILE_SUFFIXES = tuple(f".{name}" for name, each in FORMATS.items() if each.is_file)
TAGGED_SUFFIXES = tuple(f".{name}" for name, each in FORMATS.items() if each.holds_tags)


def check_rate(key: str, name: str, rate: int) -> None:
    """Refuse a sample rate that the format does not have. `key` is the setting that gave the rate."""
    rates = FORMATS[name].rates
    if rates and rate not in rates:
        raise InputError(f"{key} is {rate}, which {name} does not have. Choose one of: {_listed(rates)}.")


def kilobits_of(name: str, layout: Layout, bitrate: object) -> int | None:
    """Return a file's kbit/s, given `output.bitrate`. An encoder would take the nearest that it has, and not say so."""
    known = _known_kilobits(name, layout)
    if bitrate is None:
        usual = USUAL_BITS * layout.rate * layout.channels / 1000
        return min(known, key=lambda each: abs(each - usual)) if FORMATS[name].holds_tags else None
    if not known:
        remedy = "Use .mp3, .m4a, .m4b or .opus, or add output.bitrate=null."
        raise InputError(f"output.bitrate is set, and .{name} has none to set. {remedy}")
    typed = TYPED_BITRATE.fullmatch(str(bitrate))
    if not typed or int(typed[1]) not in known:
        choices = f"from {known[0]} to {known[-1]}" if isinstance(known, range) else f"one of {_listed(known)}"
        raise InputError(f"output.bitrate is {brief(bitrate)}. For .{name} at {layout.rate} Hz, give kbit/s {choices}.")
    return int(typed[1])


def _known_kilobits(name: str, layout: Layout) -> Sequence[int]:
    rate, channels = layout
    codec = FORMATS[name].codec
    if codec == "libopus":
        return range(OPUS_KILOBITS[0] * channels, OPUS_KILOBITS[1] * channels + 1)
    if codec == "aac":
        return range(8 * channels, 6 * rate * channels // 1000 + 1)
    if codec != "libmp3lame":
        return ()
    if rate >= 32000:
        return [each for each in MP3_KILOBITS if each >= 32]
    return [each for each in MP3_KILOBITS if each <= (160 if rate >= 16000 else 64)]


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))
