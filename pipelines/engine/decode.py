"""One step of a network, as stages of segments."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from ...components.cache.eviction import Eviction
from ...components.cache.kv_cache import KVCache
from ...components.graph.step import Segment, Stage, Step
from ...components.kernels.base import Kernels, tensors_of
from ...components.runtime.rows import Batch, Halt
from ...components.sampling.state import Sample
from ..contract.network import Head, Network
from .slots import SlotState

Stages = dict[str, list[Segment]]


def depth_positions(network: Network) -> int:
    return sum(head.next_input is not None for head in network.heads) + (not network.adds_to_depth)


class DecodeStep:
    """For the slots of `batch`, of which none has more than `branches`. It changes nothing in a halted slot.

    Activations have a row for each branch, with a sequence's next to each other.
    """

    def __init__(self, network: Network, ops: Kernels, state: SlotState, batch: Batch, branches: int) -> None:
        self._network = network
        self._ops = ops
        self._state = state
        self._batch = self._wide = batch
        self._branches = branches
        if state.has_branch_rows:
            self._wide = Batch(*batch.slots.new_zeros(3 + network.shifts_rope, len(batch.slots) * branches))
        self._hidden = network.backbone.new_hidden(len(self._wide.slots), 1)

    def build(
        self, heads: Sequence[Head], cache: KVCache, depth_cache: KVCache | None, eviction: Eviction | None = None
    ) -> Step:
        network, stages = self._network, list[Stage]()
        if network.is_flattened:
            for index, head in enumerate(heads):
                own = self._backbone(partial(self._embed_token, index, heads[index - 1].first_id), cache, eviction)
                own["sample"] = [self._sample_segment(index, head, self._hidden, None)]
                stages += [Stage(f"{name} {index + 1}", segments) for name, segments in own.items()]
        else:
            own = self._backbone(partial(self._embed_outputs, heads[-1].first_id), cache, eviction)
            self._add_heads(own, heads, depth_cache)
            stages += [Stage(name, segments) for name, segments in own.items()]
        return Step("frame", [*stages, Stage("advance", [Segment(self._advance)])])

    def _backbone(self, embed: Callable[[], None], cache: KVCache, eviction: Eviction | None) -> Stages:
        stages, batch = {"embed": [Segment(embed, self._network.embedding_weights)]}, self._wide
        if eviction is not None:
            batch = Batch(batch.slots, torch.zeros_like(batch.start), batch.count, torch.zeros_like(batch.start))
            stages["evict"] = [Segment(partial(eviction.make_room, self._wide, batch))]
        return stages | {"backbone": self._network.layers(self._ops, self._hidden, cache, batch)}

    def _add_heads(self, stages: Stages, heads: Sequence[Head], depth_cache: KVCache | None) -> None:
        network, ops, wide = self._network, self._ops, self._wide
        segments, inputs = stages["backbone"], None
        filled, seen = int(not network.adds_to_depth), 0  # positions of the depth stack
        for index, head in enumerate(heads):
            x = self._hidden
            if head.depth is None:
                segments = stages.setdefault("sample", [])
            if inputs is None and (head.depth or head.next_input is not None):
                stack = next(head.depth for head in heads if head.depth)
                inputs = stack.new_hidden(depth_positions(network), len(wide.slots), 1)
                to_depth = partial(network.to_depth, ops, x, inputs, self._batch)
                segments.append(Segment(to_depth, tensors_of([network.backbone.norm, network.depth_projection])))
            if head.depth is not None:
                assert inputs is not None
                assert depth_cache is not None
                x = inputs[seen:filled, :, 0].transpose(0, 1)
                segments = head.depth.segments(ops, x, depth_cache, wide.at(seen, filled - seen))
                stages[f"depth {sum(name.startswith('depth') for name in stages) + 1}"], seen = segments, filled
            following = None if head.next_input is None or inputs is None else inputs[filled]
            filled += following is not None
            segments.append(self._sample_segment(index, head, x[:, -1:], following))

    def _embed_outputs(self, first_id: int) -> None:
        ids = self._state.locate(self._ops, self._batch, self._wide)[:, None]
        self._embed(ids + first_id if first_id else ids)

    def _embed_token(self, index: int, first_id: int) -> None:
        """Of the draw before head `index`, which for the first is the last frame's last."""
        rows, batch = self._state.rows, self._batch
        if index:
            rows.position += rows.halt == 0
        outputs = self._state.locate(self._ops, batch, self._wide)
        self._embed(((outputs[:, index - 1] + first_id) * batch.count)[:, None, None])

    def _embed(self, ids: torch.Tensor) -> None:
        ids = ids.repeat(1, self._branches, 1) if self._branches > 1 else ids
        self._network.before_step(ids, self._wide)
        self._hidden.copy_(self._network.embed(self._ops, ids.view(len(self._hidden), 1, -1), self._wide))

    def _sample_segment(self, index: int, head: Head, x: torch.Tensor, following: torch.Tensor | None) -> Segment:
        network, state, size = self._network, self._state, len(self._batch.slots)
        sample = Sample(
            state.rows,
            state.head_state(head),
            codebook=index if head.output is None else head.output,
            open_ids=head.allowed or head.linear.outputs,
            end_ids=torch.tensor(head.eos, device=x.device) if head.eos else None,
            table=head.next_input,
            adds=network.adds_to_depth,
            guidance=state.guidance if self._branches > 1 else None,
            soft_cap=head.soft_cap,
            name=head.sampling,
        )
        out = None if following is None else following.view(size, self._branches, -1)

        def draw() -> None:
            logits = network.logits(self._ops, x, head)
            self._ops.sample(logits.view(size, self._branches, -1), sample, self._batch, out)
            network.after_head(index, state.rows)

        return Segment(draw, tensors_of([(head.depth or network.backbone).norm, head.linear]))

    def _advance(self) -> None:
        rows = self._state.rows
        if (finished := self._network.is_finished(rows.codes)) is not None:
            rows.halt.masked_fill_(finished & (rows.halt == 0) & (rows.frames >= rows.min_frames), int(Halt.END))
        self._ops.advance(rows)
