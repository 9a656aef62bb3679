"""The keys of `output` that change a whole sound: its speed, its level, its room tone and its length."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from ..errors import InputError
from ..validation import Validated, between
from .filters import FilterGraph, Filters, tempo_filters
from .formats import Layout
from .resampling import Resampler

log = logging.getLogger(__name__)

USUAL_CEILING_DB = -1.0  # for the true peaks of a sound that is set to a level
LIMITER_MARGIN_DB = 0.2  # for what the limited peaks gain when they are brought back to the sound's rate
OVERSAMPLING = 4  # at which ITU-R BS.1770 finds the peaks between samples
SILENT_LUFS = -70  # the meter's gate
METER_SECONDS = 0.5  # a shorter sound may fill none of the meter's windows
TOLERANCE_LU = 0.1
MOST_MISS_LU = 0.5
MOST_CORRECTIONS = 12
LEAST_SLOPE = 0.1  # LU for each dB of gain; a limiter that works hard takes back most of a gain
MOST_EXTRA_GAIN_DB = 30  # to make up for the limiter
ATTACK_MS = 5  # of the limiter at its slowest
RELEASE_MS = 50
MOST_QUICKNESS = 50  # times as quick as that

FADE_SECONDS = 0.5  # at the end of a clip of a given length
LONGEST_FADE_SHARE = 0.25  # of a short one

TOO_PEAKY = "output.%s is %g, and this sound reaches only %.1f %s with its peaks at %g dB. Choose a lower one."

Blocks = Iterable[np.ndarray]  # float32 [samples] or [samples, channels]


class Level(NamedTuple):
    """A sound's level, as ITU-R BS.1770 measures it."""

    loudness: float  # integrated, in LUFS; or else the RMS in dB of full scale, where that is what is asked for
    true_peak: float  # dB of full scale


class WholeSound(NamedTuple):
    """A sound that can be read any number of times."""

    read: Callable[[], Blocks]
    samples: int
    layout: Layout


@dataclass(frozen=True, kw_only=True)
class Effects(Validated):
    """Changes to a whole sound. It is false if there are none."""

    key_prefix = "output."

    speed: Annotated[float, between(0.5, 4)] = 1.0  # it keeps the pitch
    loudness: Annotated[float, between(-50, -10)] | None = None  # LUFS
    rms: Annotated[float, between(-50, -10)] | None = None  # dB of full scale, over all samples, pauses included
    peak: Annotated[float, between(-20, 0)] | None = None  # dB of full scale: the ceiling for the true peaks
    room_tone: Annotated[float, between(-90, -60)] | None = None  # dB RMS, of a noise that lies under all the sound
    seconds: Annotated[float, between(0.1, 86_400)] | None = None  # the length at which the sound fades out

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loudness is not None and self.rms is not None:
            raise InputError("Both output.loudness and output.rms are set, and a sound has one level. Set one to null.")

    def __bool__(self) -> bool:
        return self != Effects()

    def apply(self, sound: WholeSound) -> Iterator[np.ndarray]:
        """Yield the changed sound, as float32 `[samples, channels]`."""
        if self.seconds is not None:
            sound = _faded_out(sound, self.seconds * self.speed, FADE_SECONDS * self.speed)
        # The filters give a few milliseconds at a time, which `asetnsamples` gathers for Python.
        filters = [*tempo_filters(self.speed), *self._leveling(sound), ("asetnsamples", f"n={sound.layout.rate}:pad=0")]
        blocks = _through(FilterGraph(filters, sound.layout, self.speed), sound.read())
        return blocks if self.room_tone is None else _with_noise(blocks, self.room_tone)

    @property
    def _ceiling(self) -> float:
        return USUAL_CEILING_DB if self.peak is None else self.peak

    def _leveling(self, sound: WholeSound) -> Filters:
        """Return one gain for the whole sound, and a limiter if its peaks need one."""
        target = self.loudness if self.rms is None else self.rms
        if target is None and self.peak is None:
            return []
        level = self._level_after([], sound)
        gain = 0.0 if target is None or level.loudness <= SILENT_LUFS else target - level.loudness
        if level.true_peak + gain <= self._ceiling:
            return [("volume", f"{gain}dB")]
        return self._limiting(sound, target, gain)

    def _limiting(self, sound: WholeSound, target: float | None, gain: float) -> Filters:
        """The limiter takes some loudness away, so the secant method finds the gain that brings it to any `target`."""
        plain_gain = gain
        most_gain = gain + MOST_EXTRA_GAIN_DB
        earlier: tuple[float, float] | None = None  # a gain, and the loudness that it gave
        for _ in range(MOST_CORRECTIONS):
            filters = _limiter(gain, gain - plain_gain, self._ceiling, sound.layout.rate)
            level = self._level_after(filters, sound)
            excess = max(level.true_peak - self._ceiling, 0.0)
            missing = 0.0 if target is None else target - (level.loudness - excess)
            if abs(missing) <= TOLERANCE_LU or gain == most_gain:
                break
            slope = 1.0
            if earlier is not None and earlier[0] != gain:
                slope = min(max((level.loudness - earlier[1]) / (gain - earlier[0]), LEAST_SLOPE), 1.0)
            earlier = gain, level.loudness
            gain = min(gain + missing / slope, most_gain)
        if target is not None and abs(missing) > MOST_MISS_LU:
            key, unit = ("loudness", "LUFS") if self.rms is None else ("rms", "dB")
            log.warning(TOO_PEAKY, key, target, target - missing, unit, self._ceiling)
        return [*filters, ("volume", f"{-excess}dB")]

    def _level_after(self, filters: Filters, sound: WholeSound) -> Level:
        """A sound that is too short for the meter's window is measured as if it were repeated."""
        rate, channels = sound.layout
        seconds = sound.samples / rate / self.speed
        repeats = math.ceil(1 / seconds) if seconds < METER_SECONDS else 1
        graph = FilterGraph([*tempo_filters(self.speed), *filters], sound.layout, self.speed)
        meter = FilterGraph([("ebur128", "metadata=1")], sound.layout)
        oversample = Resampler(rate, OVERSAMPLING * rate, channels)
        peak = np.finfo(np.float32).tiny
        energy = 0.0  # the sum of the samples' squares
        for block in _through(graph, (block for _ in range(repeats) for block in sound.read())):
            meter.push(block)
            energy += float(np.square(block).sum())
            peak = max(peak, np.abs(block).max(initial=0), np.abs(oversample(block)).max(initial=0))
        peak = max(peak, np.abs(oversample(np.zeros((0, channels), np.float32), last=True)).max(initial=0))
        loudness = float(meter.readings.get("lavfi.r128.I", SILENT_LUFS))
        if self.rms is not None and energy:
            loudness = 10 * math.log10(energy / (seconds * repeats * rate * channels))
        return Level(loudness, 20 * math.log10(peak))


def _limiter(gain: float, extra_gain: float, ceiling: float, rate: int) -> Filters:
    """It works at a higher rate, where it sees the peaks between the samples. The gains and the ceiling are in dB.

    A slow limiter is the least audible, but it lowers whole syllables, so no gain would take speech past -11 LUFS. So
    it gets quicker with the `extra_gain` that has had to make up for it.
    """
    limit = 10 ** ((ceiling - LIMITER_MARGIN_DB) / 20)
    quickness = min(2 ** max(extra_gain, 0), MOST_QUICKNESS)
    times = f"attack={ATTACK_MS / math.sqrt(quickness)}:release={RELEASE_MS / quickness}"
    return [
        ("volume", f"{gain}dB"),
        ("aresample", str(OVERSAMPLING * rate)),
        ("alimiter", f"limit={limit}:{times}:level=0:latency=1"),
        ("aresample", str(rate)),
    ]


def _faded_out(sound: WholeSound, seconds: float, fade_seconds: float) -> WholeSound:
    """Return at most so many seconds of a sound, which fall to silence at their end."""
    rate, channels = sound.layout
    samples = min(round(seconds * rate), sound.samples)
    fade_samples = max(min(fade_seconds * rate, LONGEST_FADE_SHARE * samples), 1)

    def read() -> Iterator[np.ndarray]:
        left = samples
        for block in sound.read():
            kept = block[:left].reshape(-1, channels)
            gains = np.minimum((left - 1 - np.arange(len(kept))) / fade_samples, 1)
            left -= len(kept)
            yield kept * gains[:, None].astype(np.float32)

    return WholeSound(read, samples, sound.layout)


def _with_noise(blocks: Blocks, level_db: float) -> Iterator[np.ndarray]:
    """The noise has a fixed seed, so that the same sound gives the same bytes."""
    random = np.random.default_rng(0)
    for block in blocks:
        yield block + np.float32(10 ** (level_db / 20)) * random.standard_normal(block.shape, np.float32)


def _through(graph: FilterGraph, blocks: Blocks) -> Iterator[np.ndarray]:
    yield from map(graph.push, blocks)
    yield graph.end()
