"""`pipeline=dialogue`."""

from ...pipeline import Pipeline
from .model import Dia2
from .request import DialogueRequest


class Dialogue(Pipeline[DialogueRequest]):
    """A script to sound. `model` is a `Dia2`, a hub id or a folder."""

    name = "dialogue"
    model_type = Dia2
