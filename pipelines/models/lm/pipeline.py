"""`pipeline=lm`."""

from typing import Any

from ...contract.model import Model
from ...pipeline import Pipeline
from .causal_lm import CausalLM
from .model import LanguageModel
from .request import TextRequest


class LM(Pipeline[TextRequest]):
    """A language model, a token a frame. `model` is a `CausalLM`, a `TorchLM`, a hub id or a folder."""

    name = "lm"
    model_type = LanguageModel

    def open_checkpoint(self, *name: Any) -> Model:
        return CausalLM(*name)
