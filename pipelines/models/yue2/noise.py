"""Where the flow starts from."""

import os

import numpy as np

from ....components.errors import InputError, first_line
from ....components.files import unreadable, user_path

KEY = "input.noise"


class Noise:
    """The user's rows, of which `most_frames` can matter, or else the seed's."""

    def __init__(self, given: np.ndarray | str | os.PathLike | None, seed: int, width: int, most_frames: int) -> None:
        self._seed, self._width = seed, width
        self._rows = None if given is None else _checked(_opened(given), width, most_frames)

    def check_covers(self, frames: int) -> None:
        if self._rows is not None and len(self._rows) < frames:
            raise InputError(
                f"{KEY} has {len(self._rows)} rows, and the song needs {frames}, one a frame. "
                "Give more, lower max_frames, or leave it out."
            )

    def first(self, frames: int) -> np.ndarray:
        self.check_covers(frames)
        if self._rows is not None:
            return self._rows[:frames].copy()
        return np.random.default_rng(self._seed).standard_normal((frames, self._width), np.float32)


def _opened(given: np.ndarray | str | os.PathLike) -> np.ndarray:
    if isinstance(given, np.ndarray):
        return given
    path = user_path(KEY, given)
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise unreadable(KEY, given, error) from None
    except Exception as error:  # a damaged header fails in many ways
        raise InputError(f"{KEY} is '{given}', which is no .npy file ({first_line(error)}). Use numpy.save.") from None


def _checked(rows: np.ndarray, width: int, most_frames: int) -> np.ndarray:
    if rows.ndim != 2 or rows.shape[1] != width or rows.dtype.kind != "f":
        raise InputError(f"{KEY} holds {rows.dtype}{list(rows.shape)}. Give float32[frames, {width}].")
    kept = np.array(rows[:most_frames], np.float32, order="C")
    if not np.isfinite(kept).all():
        raise InputError(f"{KEY} holds NaN or infinity. Give standard normal values.")
    return kept
