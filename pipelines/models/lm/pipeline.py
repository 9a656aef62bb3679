"""`pipeline=lm`."""

from typing import Any

from ...contract.model import Model
from ...pipeline import Pipeline
from .causal_lm import CausalLM
from .model import LanguageModel
from .request import TextRequest


class LM(Pipeline[TextRequest]):
    """A pipeline for a language model, which takes a `TextRequest` and no codec.

    `model` is a `CausalLM`, a `TorchLM`, a hub id or a folder. A frame, and so a chunk, is one token. Chunks and
    generations have `text` and `codes`. Their `audio` is empty, and their `sample_rate` is 0.
    """

    name = "lm"
    model_type = LanguageModel

    def open_checkpoint(self, *name: Any) -> Model:
        return CausalLM(*name)
