"""`output.speed` and `output.loudness`, by FFmpeg's filters, which run outside Python's lock."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import Annotated, Any

import numpy as np

from ..validation import Validated, between

CEILING = 10 ** (-1 / 20)  # of full scale, for the peaks of a sound that is set to a loudness
SILENT_LUFS = -70  # the meter's gate
TOLERANCE_LU, MOST_CORRECTIONS = 0.2, 3  # of a gain, for what the limiter takes away

Blocks = Iterable[np.ndarray]  # float32 [samples] or [samples, channels]
Filters = Sequence[tuple[str, str]]  # names and their options


@dataclass(frozen=True, kw_only=True)
class Effects(Validated):
    key_prefix = "output."

    speed: Annotated[float, between(0.5, 4)] = 1.0  # it keeps the pitch
    loudness: Annotated[float, between(-50, -10)] | None = None  # integrated LUFS, as ITU-R BS.1770 measures it

    def __bool__(self) -> bool:
        return self.speed != 1 or self.loudness is not None

    def apply(self, read: Callable[[], Blocks], samples: int, rate: int, channels: int) -> Blocks:
        """`read` gives all of a sound of so many `samples`, each time that it is called."""
        # The filters give a few milliseconds at a time, and Python takes a second.
        filters = [*self._tempo(), *self._level(read, rate, channels), ("asetnsamples", f"n={rate}:pad=0")]
        left = round(samples / self.speed)
        # A filter holds its last window back, so silence pushes that out, and is cut off again.
        for frame in _filtered(chain(read(), [np.zeros(rate * channels, np.float32)]), filters, rate, channels):
            block = frame.to_ndarray().reshape(-1, channels)[:left]
            left -= len(block)
            yield block

    def _tempo(self) -> Filters:
        return [("atempo", str(self.speed))] if self.speed != 1 else []

    def _level(self, read: Callable[[], Blocks], rate: int, channels: int) -> Filters:
        """One gain for the whole sound, and a limiter if its peaks need one."""
        if self.loudness is None or (heard := loudness_of(read(), rate, channels)) <= SILENT_LUFS:
            return []
        gain, peak = self.loudness - heard, max(np.abs(block).max(initial=0) for block in read())
        if peak * 10 ** (gain / 20) <= CEILING:
            return [("volume", f"{gain}dB")]
        limiter = ("alimiter", f"limit={CEILING}:level=0:latency=1")
        for _ in range(MOST_CORRECTIONS):
            lost = self.loudness - loudness_of(read(), rate, channels, [("volume", f"{gain}dB"), limiter])
            gain += lost
            if lost < TOLERANCE_LU:
                break
        return [("volume", f"{gain}dB"), limiter]


def loudness_of(blocks: Blocks, rate: int, channels: int, filters: Filters = ()) -> float:
    """In LUFS, after the `filters`. A sound under 0.4 s has none, and reads as silent."""
    heard = str(SILENT_LUFS)
    for frame in _filtered(blocks, [*filters, ("ebur128", "metadata=1")], rate, channels):
        heard = frame.metadata.get("lavfi.r128.I", heard)
    return float(heard)


def _filtered(blocks: Blocks, filters: Filters, rate: int, channels: int) -> Iterator[Any]:
    import av

    graph: Any = av.filter.Graph()
    graph.threads, layout, position = 1, "mono" if channels == 1 else "stereo", 0
    source = graph.add_abuffer(sample_rate=rate, format="flt", layout=layout, time_base=Fraction(1, rate))
    nodes = [graph.add(*each) for each in (*filters, ("aformat", "sample_fmts=flt"), ("abuffersink",))]
    graph.link_nodes(source, *nodes).configure()
    for block in chain((each for each in blocks if len(each)), [None]):
        frame: Any = None
        if block is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block).reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts, position = rate, position, position + frame.samples
        graph.push(frame)
        try:
            while True:
                yield graph.pull()
        except (BlockingIOError, EOFError):
            pass
