"""FFmpeg's filters over a sound that comes in blocks. They run outside Python's lock."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, cast

import numpy as np

from .formats import Layout

if TYPE_CHECKING:
    from av import AudioFrame

SLOWEST_TEMPO = 0.5  # of one `atempo` filter

Filters = Sequence[tuple[str, str]]  # FFmpeg's names, and their options


def tempo_filters(speed: float) -> Filters:
    """Return the filters that change a sound's speed and keep its pitch."""
    if speed == 1:
        return []
    tempos = [speed] if speed >= SLOWEST_TEMPO else [SLOWEST_TEMPO, speed / SLOWEST_TEMPO]
    return [("atempo", str(tempo)) for tempo in tempos]


def frame_of(samples: np.ndarray, layout: Layout, position: int) -> "AudioFrame":
    """Return FFmpeg's frame of float32 or int16 samples, whose first is at this `position` in the sound."""
    import av

    sample_format = "flt" if samples.dtype.kind == "f" else "s16"
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples).reshape(1, -1), sample_format, layout.name)
    frame.sample_rate = layout.rate
    frame.time_base = Fraction(1, layout.rate)
    frame.pts = position
    return frame


class FilterGraph:
    """Runs a sound through `filters`, which make it `speed` times as fast. Its output has exactly that length.

    Blocks are float32 `[samples]` or `[samples, channels]`, and the output is `[samples, channels]`. `readings` has
    the newest of the values that meters among the filters have given.
    """

    def __init__(self, filters: Filters, layout: Layout, speed: float = 1.0) -> None:
        import av

        self.readings: dict[str, str] = {}
        self._layout = layout
        self._speed = speed
        self._samples_in = 0
        self._samples_out = 0
        self._graph = av.filter.Graph()
        self._graph.threads = 1
        source = self._graph.add_abuffer(
            sample_rate=layout.rate, format="flt", layout=layout.name, time_base=Fraction(1, layout.rate)
        )
        nodes = [self._graph.add(name, options) for name, options in (*filters, ("aformat", "sample_fmts=flt"))]
        self._graph.link_nodes(source, *nodes, self._graph.add("abuffersink")).configure()

    def push(self, block: np.ndarray) -> np.ndarray:
        """Take a block, and return all the output that is ready. A filter holds back about as much as it was given."""
        if len(block):
            self._graph.push(frame_of(block, self._layout, self._samples_in))
            self._samples_in += len(block)
        return self._take_output()

    def end(self) -> np.ndarray:
        """Return the rest. A filter drops its last window, so silence pushes that out, and is cut off again."""
        missing = max(round(self._samples_in / self._speed) - self._samples_out, 0)
        silence = np.zeros((self._layout.rate // 2, self._layout.channels), np.float32)
        self._graph.push(frame_of(silence, self._layout, self._samples_in))
        self._graph.push(None)
        return self._take_output()[:missing]

    def _take_output(self) -> np.ndarray:
        output = np.concatenate([np.zeros(0, np.float32), *self._ready()]).reshape(-1, self._layout.channels)
        self._samples_out += len(output)
        return output

    def _ready(self) -> Iterator[np.ndarray]:
        while True:
            try:
                frame = cast("AudioFrame", self._graph.pull())
            except (BlockingIOError, EOFError):
                return
            self.readings.update(frame.metadata)
            yield frame.to_ndarray()[0]
