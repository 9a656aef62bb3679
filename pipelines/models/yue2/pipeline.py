"""`pipeline=song`."""

import os
from typing import Any

from ....components.cache.kv_cache import FlashCache
from ....components.errors import InputError, brief
from ....components.validation import validated
from ...pipeline import Pipeline
from .model import YuE2
from .request import SongRequest

SONG_POSITIONS = 24_576  # the official model's context


class Song(Pipeline[SongRequest]):
    """One song at a time. With `low_memory`, only the phase that runs has its weights on the device."""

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
