"""Making a model end at a chosen step, so that `check_model` can see what its ending does."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from .components.sampling.draw import Draw
from .components.sampling.samplers import TopK
from .pipelines.contract.latents import STOP
from .pipelines.contract.network import Network
from .pipelines.contract.sequence import Sequence as ModelSequence

Place = tuple[str, int]  # a head's sampling name, and the output that it writes


@dataclass(frozen=True, kw_only=True)
class EndsAtStep(TopK):
    """Draws the `forced` ids at one step, and never any of the `end_ids` before it."""

    step: int
    forced: Mapping[Place, int] = field(default_factory=dict)
    end_ids: Mapping[Place, Sequence[int]] = field(default_factory=dict)

    def adjust_draw(self, logits: torch.Tensor, draw: Draw) -> torch.Tensor:
        place = draw.head, draw.codebook
        ids = torch.arange(logits.shape[1], device=logits.device)
        steps = draw.frame[:, None]
        for end_id in self.end_ids.get(place, ()):
            logits = logits.masked_fill((ids == end_id) & (steps <= self.step), -math.inf)
        if place not in self.forced:
            return logits
        only_that = torch.zeros_like(logits).masked_fill(ids != self.forced[place], -math.inf)
        return only_that.where(steps == self.step, logits)


def forced_ending(
    network: Network, sequence: ModelSequence, step: int, outputs: Sequence[int] | None
) -> tuple[EndsAtStep, int] | None:
    """Return a sampler that ends a sequence at this step, and the frames that it should then have.

    `outputs` are the draws that satisfy the network's `is_finished`. With no known way to end it, return None.
    """
    heads = {(head.sampling, head.output_at(index)): head for index, head in enumerate(network.heads)}
    end_ids = {place: head.eos for place, head in heads.items() if head.eos}
    if outputs is not None:
        forced = {place: outputs[place[1]] for place in heads if place[1] < len(outputs)}
        frames = step - sequence.pattern.delay
    elif network.latent_head is not None:
        place = next(iter(heads))
        forced = {place: STOP}
        end_ids = {place: (STOP,)}
        frames = step + sequence.prompt.closing_frames
    elif end_ids:
        place = next(iter(end_ids))
        forced = {place: end_ids[place][0]}
        frames = step + int(np.broadcast_to(sequence.pattern.first_frames, network.outputs)[place[1]])
    else:
        return None
    return EndsAtStep(step=step, forced=forced, end_ids=end_ids), frames
