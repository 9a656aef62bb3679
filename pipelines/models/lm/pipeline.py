"""`pipeline=lm`."""

import os
from typing import Any

import numpy as np
import torch

from ....components.cache.options import Cache
from ....components.errors import CheckpointError, InputError, brief, check_integer
from ....components.graph.placement import Placement
from ....components.graph.policy import GraphPolicy
from ....components.kernels.base import KernelChoice, Kernels
from ....components.runtime.streams import CudaStream
from ....components.sampling.noise import MAX_VOCABULARY
from ....components.sampling.samplers import Sampler
from ...engine.sequence import UNBOUNDED, Job
from ...parts import Parts
from ...pipeline import Pipeline, Plan
from ...request import check_characters, pop_text
from .causal_lm import DEFAULT_CHECKPOINT, CausalLM
from .detokenizer import Detokenizer
from .model import LanguageModel
from .network import Admission, TokenFrames
from .request import TextRequest

DEMO_TEXT = "Why is the sky blue? Answer in two sentences."
RANDOM_WEIGHTS_TOKENS = 50  # random weights have no reason ever to end


class LM(Pipeline[TextRequest]):
    """A language model, a token a frame. `model` is a `CausalLM`, a `TorchLM`, a hub id or a folder."""

    name = "lm"
    input_keys = ("text", "text_file", "chat")
    sample_rate, codebooks = 0, 1

    def __init__(
        self,
        model: LanguageModel | str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        graph: GraphPolicy | None = None,
        cache: Cache | None = None,
        kernels: KernelChoice | None = None,
        sampler: Sampler | None = None,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        rows: int = 1,
    ) -> None:
        super().__init__(
            graph=graph, cache=cache, kernels=kernels, sampler=sampler, device=device, dtype=dtype, rows=rows
        )
        if not isinstance(model, LanguageModel | str | os.PathLike):
            raise InputError(f"model is a {type(model).__name__}, and pipeline=lm needs a CausalLM or a TorchLM.")
        self._model = model if isinstance(model, LanguageModel) else CausalLM(model)
        kind = type(self._model).__name__
        check_integer(f"{kind}.vocabulary", getattr(self._model, "vocabulary", None), 1, MAX_VOCABULARY)
        self._checkpoint = self._model.record_name()
        self._random_weights, self._int8 = (
            self._model.weights == "random",
            isinstance(self._model, CausalLM) and self._model.int8,
        )

    def request_from(self, inputs: dict[str, Any], **common: Any) -> TextRequest:
        text, options = pop_text(inputs)
        return TextRequest(DEMO_TEXT if text is None else text, **options, **common)

    def _plan(self, request: TextRequest) -> Plan:
        if not isinstance(request, TextRequest):
            raise InputError(f"The request is {brief(request)}. Give a TextRequest, as in TextRequest('Hello.').")
        model, sampler = self._model, self._sampler_for(request)
        check_characters("The text", len(request.text), self._cache)
        ids = np.array(model.encode(request.text, request.chat), dtype=np.int64)
        if not len(ids):
            raise InputError(f"The text {brief(request.text)} makes no token for this model. Give other text.")
        if not 0 <= ids.min() <= ids.max() < model.vocabulary:
            raise CheckpointError(
                f"The tokenizer gives ids from {ids.min()} to {ids.max()}, and the model has {model.vocabulary}. "
                "Take both from the same checkpoint."
            )
        if model.max_positions is not None and len(ids) > model.max_positions:
            raise InputError(
                f"The prompt has {len(ids)} tokens, and the model takes {model.max_positions}. Shorten it."
            )
        self._cache.check_fits(len(ids))
        admission = Admission(ids, sampler.first_values(model.sampling))
        job = Job(admission, len(ids), request.seed, int(request.min_frames or 0), int(request.max_frames or UNBOUNDED))
        if request.max_frames is None:
            budget = max(RANDOM_WEIGHTS_TOKENS if self._random_weights else model.token_budget, job.min_frames)
            warning = f"The text was cut at the model's budget of {budget} frames. Raise max_frames."
            job.stop_at(budget, "budget", None if self._random_weights else warning)
        job.stop_within_cache(self._cache, "text")
        if model.max_positions is not None:
            job.stop_within(model.max_positions, "text", "the model's context", "Shorten the prompt.")
        return Plan(lambda: iter([job]))

    def _build(self, kernels: Kernels, dtype: torch.dtype, cuda_stream: CudaStream, placement: Placement) -> Parts:
        model = self._model
        network = model.load(self.device, dtype, placement)
        maker = TokenFrames(model, network, kernels, self._cache, self._graph, cuda_stream, self._rows)
        return Parts(maker, Detokenizer(model.decode, cuda_stream), model.fingerprint())
