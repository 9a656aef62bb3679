"""`pipeline=music`."""

from ...pipeline import Pipeline
from .model import MagentaRT2
from .request import MusicRequest


class Music(Pipeline[MusicRequest]):
    """Endless music that can be steered. `model` is a `MagentaRT2`, a hub id or a folder."""

    name = "music"
    model_type = MagentaRT2
