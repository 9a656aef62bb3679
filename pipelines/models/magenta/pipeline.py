"""`pipeline=music`."""

from ...pipeline import Pipeline
from .model import MagentaRT2
from .request import MusicRequest


class Music(Pipeline[MusicRequest]):
    """A pipeline for endless stereo music that can be steered while it plays, which takes a `MusicRequest`.

    `model` is a `MagentaRT2`, a hub id or a folder. `generate` needs the request's `max_frames`. The chunks and
    generations have the `changes` that took effect in them.
    """

    name = "music"
    model_type = MagentaRT2
