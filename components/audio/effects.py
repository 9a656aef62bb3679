"""`output.speed` and `output.loudness`, for a sound that is whole."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from ..validation import Validated, between
from .filters import FilterGraph, Filters, tempo_filters
from .formats import Layout
from .resampling import Resampler

log = logging.getLogger(__name__)

CEILING_DB = -1.0  # for the true peaks of a sound that is set to a loudness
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

TOO_PEAKY = "output.loudness is %g, and this sound reaches only %.1f LUFS with its peaks at %g dB. Choose a lower one."

Blocks = Iterable[np.ndarray]  # float32 [samples] or [samples, channels]


class Level(NamedTuple):
    """A sound's level, as ITU-R BS.1770 measures it."""

    loudness: float  # integrated, in LUFS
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

    def __bool__(self) -> bool:
        return self.speed != 1 or self.loudness is not None

    def apply(self, sound: WholeSound) -> Iterator[np.ndarray]:
        """Yield the changed sound, as float32 `[samples, channels]`."""
        # The filters give a few milliseconds at a time, which `asetnsamples` gathers for Python.
        filters = [*tempo_filters(self.speed), *self._leveling(sound), ("asetnsamples", f"n={sound.layout.rate}:pad=0")]
        return _through(FilterGraph(filters, sound.layout, self.speed), sound.read())

    def _leveling(self, sound: WholeSound) -> Filters:
        """Return one gain for the whole sound, and a limiter if its peaks need one."""
        if self.loudness is None:
            return []
        level = self._level_after([], sound)
        if level.loudness <= SILENT_LUFS:
            return []
        gain = self.loudness - level.loudness
        if level.true_peak + gain <= CEILING_DB:
            return [("volume", f"{gain}dB")]
        return self._limiting(sound, self.loudness, gain)

    def _limiting(self, sound: WholeSound, target: float, gain: float) -> Filters:
        """The limiter takes some loudness away, so the secant method finds the gain that makes up for it."""
        plain_gain = gain
        most_gain = gain + MOST_EXTRA_GAIN_DB
        earlier: tuple[float, float] | None = None  # a gain, and the loudness that it gave
        for _ in range(MOST_CORRECTIONS):
            filters = _limiter(gain, gain - plain_gain, sound.layout.rate)
            level = self._level_after(filters, sound)
            excess = max(level.true_peak - CEILING_DB, 0.0)
            missing = target - (level.loudness - excess)
            if abs(missing) <= TOLERANCE_LU or gain == most_gain:
                break
            slope = 1.0
            if earlier is not None and earlier[0] != gain:
                slope = min(max((level.loudness - earlier[1]) / (gain - earlier[0]), LEAST_SLOPE), 1.0)
            earlier = gain, level.loudness
            gain = min(gain + missing / slope, most_gain)
        if abs(missing) > MOST_MISS_LU:
            log.warning(TOO_PEAKY, target, target - missing, CEILING_DB)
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
        for block in _through(graph, (block for _ in range(repeats) for block in sound.read())):
            meter.push(block)
            peak = max(peak, np.abs(block).max(initial=0), np.abs(oversample(block)).max(initial=0))
        peak = max(peak, np.abs(oversample(np.zeros((0, channels), np.float32), last=True)).max(initial=0))
        return Level(float(meter.readings.get("lavfi.r128.I", SILENT_LUFS)), 20 * math.log10(peak))


def _limiter(gain: float, extra_gain: float, rate: int) -> Filters:
    """It works at a higher rate, where it sees the peaks between the samples. Both gains are in dB.

    A slow limiter is the least audible, but it lowers whole syllables, so no gain would take speech past -11 LUFS. So
    it gets quicker with the `extra_gain` that has had to make up for it.
    """
    limit = 10 ** ((CEILING_DB - LIMITER_MARGIN_DB) / 20)
    quickness = min(2 ** max(extra_gain, 0), MOST_QUICKNESS)
    times = f"attack={ATTACK_MS / math.sqrt(quickness)}:release={RELEASE_MS / quickness}"
    return [
        ("volume", f"{gain}dB"),
        ("aresample", str(OVERSAMPLING * rate)),
        ("alimiter", f"limit={limit}:{times}:level=0:latency=1"),
        ("aresample", str(rate)),
    ]


def _through(graph: FilterGraph, blocks: Blocks) -> Iterator[np.ndarray]:
    yield from map(graph.push, blocks)
    yield graph.end()
