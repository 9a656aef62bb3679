"""What every language model shares."""

from abc import abstractmethod
from collections import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....components.cache.options import Cache
from ....components.codecs.output import Output
from ....components.errors import CheckpointError, InputError, brief
from ....components.graph.placement import Placement
from ....components.kernels.base import Kernels
from ....components.runtime.streams import CudaStream
from ....components.sampling.noise import Vocabulary
from ....components.sampling.samplers import SamplingValues
from ....components.validation import validate
from ...contract.model import Model
from ...contract.plan import UNKNOWN_FRAMES, Plan
from ...contract.prompt import Prompt
from ...contract.sequence import UNBOUNDED, Limit, Sequence
from ...contract.setup import Setup
from .detokenizer import Detokenizer
from .request import TextRequest

USUAL_SAMPLING = SamplingValues(top_k=50)  # as `transformers` samples where a checkpoint says nothing
DEMO_TEXT = "Why is the sky blue? Answer in two sentences."
RANDOM_WEIGHTS_TOKENS = 50  # random weights have no reason ever to end


class LanguageModel(Model):
    request_type = TextRequest
    codebooks = 1
    sampling: Mapping[str, SamplingValues | None] = {"main": USUAL_SAMPLING}

    vocabulary: int
    """The model has this many token ids."""

    end_ids: abc.Sequence[int] = ()
    """Drawing one of these ids ends a request."""

    token_budget = 1024
    """A request with no `max_frames` is cut after this many tokens, with a warning."""

    @abstractmethod
    def encode(self, text: str, chat: bool | None) -> abc.Sequence[int]:
        """Return the prompt's ids. `chat` asks for the text as a user's turn, and None leaves that to the model."""

    @abstractmethod
    def decode(self, ids: abc.Sequence[int]) -> str:
        """Return the text of these ids."""

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"text": DEMO_TEXT} if fields.get("text") is None else fields

    def load_output(self, setup: Setup, ops: Kernels, placement: Placement, stream: CudaStream) -> Output:
        return Detokenizer(self.decode, stream)

    def plan(self, request: TextRequest, setup: Setup) -> Plan:
        sampling = setup.sampling_for(request)
        ids, random = self._ids_of(request, setup.cache), self.weights == "random"
        prompt, limit = Prompt([ids[:, None]], penalized=ids), Limit(request.max_frames or UNBOUNDED)
        sequence = Sequence(prompt, sampling, request.seed, request.min_frames or 0, limit)
        if request.max_frames is None:
            budget = max(RANDOM_WEIGHTS_TOKENS if random else self.token_budget, sequence.min_frames)
            warning = f"The text was cut at the model's budget of {budget} frames. Raise max_frames."
            sequence.stop_at(budget, "budget", None if random else warning)
        sequence.stop_within_cache(setup.cache, "text")
        if self.max_positions is not None:
            sequence.stop_within(self.max_positions, "text", "the model's context", "Shorten the prompt.")
        return Plan(lambda: iter([sequence]), expected_frames=request.max_frames or UNKNOWN_FRAMES)

    def _ids_of(self, request: TextRequest, cache: Cache) -> np.ndarray:
        validate(f"{type(self).__name__}.vocabulary", getattr(self, "vocabulary", None), Vocabulary)
        cache.check_could_fit("The text", request.text)
        ids = np.array(self.encode(request.text, request.chat), dtype=np.int64)
        if not len(ids):
            raise InputError(f"The text {brief(request.text)} makes no token for this model. Give other text.")
        if not 0 <= ids.min() <= ids.max() < self.vocabulary:
            raise CheckpointError(
                f"The tokenizer gives ids from {ids.min()} to {ids.max()}, and the model has {self.vocabulary}. "
                "Take both from the same checkpoint."
            )
        if self.max_positions is not None and len(ids) > self.max_positions:
            raise InputError(f"The prompt has {len(ids)} tokens, and the model takes {self.max_positions}. Shorten it.")
        cache.check_fits(len(ids))
        return ids
