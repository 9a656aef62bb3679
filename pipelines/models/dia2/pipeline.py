"""`pipeline=dialogue`."""

from ...pipeline import Pipeline
from .model import Dia2
from .request import DialogueRequest


class Dialogue(Pipeline[DialogueRequest]):
    """A pipeline from a script for two speakers to sound, which takes a `DialogueRequest`.

    `model` is a `Dia2`, a hub id or a folder. The chunks and generations have the words' `timestamps`.
    """

    name = "dialogue"
    model_type = Dia2
