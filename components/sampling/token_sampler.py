"""The captured sampler on its own, for someone else's model."""

from collections.abc import Sequence

import numpy as np
import torch

from ..errors import InputError, brief
from ..graph.function_runner import GraphRunner
from ..kernels.choice import KernelsOption, standalone_kernels
from ..runtime.rows import Halt, HostBatch, Rows, RowState
from ..validation import validated
from ..wording import counted
from .adjusting import check_same_adjustment, history_frames, with_adjustment
from .noise import Vocabulary, noise_key
from .samplers import SamplerOption, SamplingValues, Seed
from .state import ALL_FRAMES, HeadState, Sample


class TokenSampler:
    """A `Greedy`, `TopK` or `TopP` sampler as one captured graph, for use after a model of your own.

    Call it with logits `[rows, vocabulary]` to get ids `[rows]`. Minus infinity bars an id. A value that the sampler
    leaves out has no effect, except that `top_p` is 0.95. The attribute `kernels` names the kernels in use.
    """

    @validated()
    def __init__(
        self,
        sampler: SamplerOption,
        *,
        vocabulary: Vocabulary,
        rows: Rows = 1,
        seed: Seed = 0,
        device: str | torch.device = "auto",
        kernels: KernelsOption | None = None,
    ) -> None:
        chosen, device = standalone_kernels(kernels, device, torch.float32)
        self.kernels, self._kernels, self._sampler = chosen.name, with_adjustment(chosen, sampler), sampler
        self._rows, self._batch = RowState(rows, 1, device, history=history_frames(sampler)), HostBatch(rows, device)
        self._draw = Sample(self._rows, HeadState(rows, device, vocabulary), 0, vocabulary)
        self._logits = torch.zeros(rows, 1, vocabulary, dtype=torch.float32, device=device)
        self._runner = GraphRunner("sampler", self._sample, state=self._draw)
        self.reset(seed=seed)

    @torch.inference_mode()
    @validated()
    def reset(
        self, *, seed: Seed = 0, sampler: SamplerOption | None = None, prompt: Sequence[Sequence[int]] = ()
    ) -> None:
        """Start a new request, with no new capture.

        Row `i` draws from `seed + i`, and its repetition penalty covers the ids in `prompt[i]` too.
        """
        rows, _, vocabulary = self._logits.shape
        check_same_adjustment(sampler or self._sampler, self._sampler)
        prompts = [np.array(ids.tolist() if torch.is_tensor(ids) else ids) for ids in prompt]
        if len(prompts) not in (0, rows) or not all(_are_ids(ids, vocabulary) for ids in prompts):
            lists = counted(rows, "list")
            raise InputError(f"prompt is {brief(prompt)}. Give {lists} of ids from 0 to {vocabulary - 1}.")
        self._sampler = sampler or self._sampler
        slots, keys = range(rows), [noise_key(seed + row) for row in range(rows)]
        self._rows.start(slots, position=0, min_frames=0, max_frames=ALL_FRAMES, noise_key=keys)
        self._draw.head.start(dict.fromkeys(slots, self._sampler.first_values(SamplingValues())))
        for row, ids in enumerate(prompts):
            self._draw.head.count_as_drawn(row, ids)

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        rows, _, vocabulary = self._logits.shape
        if not torch.is_tensor(logits) or logits.shape != (rows, vocabulary) or logits.device != self._logits.device:
            found = f"{list(logits.shape)} on {logits.device}" if torch.is_tensor(logits) else brief(logits)
            raise InputError(f"The sampler's logits are {found}. Give [{rows}, {vocabulary}] on {self._logits.device}.")
        return self._runner(logits)

    @property
    def failed(self) -> torch.Tensor:
        """This bool `[rows]` marks the rows that met NaN or had nothing to draw.

        They repeat one valid id until `reset`.
        """
        return self._rows.halt == int(Halt.FAULT)

    def release(self) -> None:
        """Free the graph and its memory. A later call captures anew."""
        self._runner.release()

    @torch.inference_mode()
    def _sample(self, logits: torch.Tensor) -> torch.Tensor:
        self._logits[:, 0] = logits
        self._kernels.sample(self._logits, self._draw, self._batch)
        self._rows.advance()
        return self._rows.codes[0].clone()


def _are_ids(ids: np.ndarray, vocabulary: int) -> bool:
    return ids.ndim == 1 and (not len(ids) or (ids.dtype.kind == "i" and ids.min() >= 0 and ids.max() < vocabulary))
