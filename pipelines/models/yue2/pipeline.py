"""`pipeline=song`."""

import os
from typing import Any

from ....components.cache.options import FlashCache
from ....components.errors import InputError, brief
from ....components.validation import validated
from ...pipeline import Pipeline
from .model import YuE2
from .request import SongRequest

SONG_POSITIONS = 24_576  # the official model's context


class Song(Pipeline[SongRequest]):
    """A pipeline from a style and lyrics to a stereo song, which takes a `SongRequest`.

    `model` is a `YuE2`, a hub id or a folder. With `low_memory`, only the phase that runs has its weights on the
    device. The other arguments are those of `Pipeline`, but `rows` must be 1, and the default cache is a `FlashCache`
    of 24,576 positions.

    A stream opens with a chunk that has the score and no sound. Streams and generations have `phases`.
    """

    name = "song"
    model_type = YuE2

    @validated("pipeline.")
    def __init__(
        self, model: YuE2 | str | os.PathLike | None = None, *, low_memory: bool = False, **parts: Any
    ) -> None:
        rows = parts.get("rows", 1)
        if rows != 1:
            raise InputError(f"batch.rows is {brief(rows)}, and a song's flow takes the whole device. Set it to 1.")
        parts["cache"] = parts.get("cache") or FlashCache(capacity=SONG_POSITIONS)
        self.low_memory = low_memory
        super().__init__(model, **parts)
