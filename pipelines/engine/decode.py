"""One step of a network, as stages of segments."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from ...components.cache.eviction import Eviction
from ...components.cache.kv_cache import KVCache
from ...components.graph.step import Segment, Stage, Step
from ...components.kernels.base import Linear, tensors_of
from ...components.kernels.steps import StepKernels
from ...components.layers.decoder import Decoder
from ...components.layers.passes import BackbonePass, DepthLoop, DepthPass, Readout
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

    def __init__(self, network: Network, ops: StepKernels, state: SlotState, batch: Batch, branches: int) -> None:
        self._network = network
        self._ops = ops
        self._state = state
        self._batch = self._wide = batch
        self._branches = branches
        if state.has_branch_rows:
            self._wide = Batch(*batch.slots.new_zeros(3 + network.shifts_rope, len(batch.slots) * branches))
        self._hidden = network.backbone.new_hidden(len(self._wide.slots), 1)
        if state.latents is not None:
            state.latents.attach(batch)
            self._wide.latents = batch.latents

    def build(
        self, heads: Sequence[Head], cache: KVCache, depth_cache: KVCache | None, eviction: Eviction | None = None
    ) -> Step:
        network, stages = self._network, list[Stage]()
        if network.is_flattened:
            for index, head in enumerate(heads):
                own = self._backbone(partial(self._embed_token, index, heads[index - 1].first_id), cache, eviction)
                own["sample"] = [self._readout(index, head, None).segment(self._hidden)]
                stages += [Stage(f"{name} {index + 1}", segments) for name, segments in own.items()]
        else:
            own = self._backbone(partial(self._embed_outputs, heads[-1].first_id), cache, eviction)
            self._add_heads(own, heads, depth_cache)
            if self._state.latents is not None and network.latent_head is not None:
                own["latent"] = self._state.latents.segments(network.latent_head, self._ops, self._hidden, self._batch)
            stages += [Stage(name, segments) for name, segments in own.items()]
        return Step("frame", [*stages, Stage("advance", [Segment(self._advance)])])

    def _backbone(self, embed: Callable[[], None], cache: KVCache, eviction: Eviction | None) -> Stages:
        stages, batch = {"embed": [Segment(embed, self._network.embedding_weights)]}, self._wide
        if eviction is not None:
            batch = Batch(batch.slots, torch.zeros_like(batch.start), batch.count, torch.zeros_like(batch.start))
            stages["evict"] = [Segment(partial(eviction.make_room, self._wide, batch))]
        return stages | {"backbone": self._backbone_layers(cache, batch)}

    def _backbone_layers(self, cache: KVCache, batch: Batch) -> list[Segment]:
        network = self._network
        if not isinstance(network.backbone, Decoder) or self._overrides("layers"):
            return network.layers(self._ops, self._hidden, cache, batch)
        rows = self._state.rows
        backbone = BackbonePass(
            network.backbone, self._hidden, cache, batch, self._batch, rows, network.sizes_its_cache
        )
        return self._ops.bind_backbone(backbone) or backbone.unroll(self._ops)

    def _add_heads(self, stages: Stages, heads: Sequence[Head], depth_cache: KVCache | None) -> None:
        """The backbone's heads go into the stage "sample", and each pass of the depth loop is a stage of its own."""
        network = self._network
        segments = stages["backbone"]
        passes: list[DepthPass] = []
        inputs = None  # of the depth stack, [positions, rows, 1, width]
        filled = int(not network.adds_to_depth)  # how many of them have a value
        seen = 0  # and how many a pass has run over
        for index, head in enumerate(heads):
            if head.depth is None:
                segments = stages.setdefault("sample", [])
            if inputs is None and (head.depth or head.next_input is not None):
                stack = next(head.depth for head in heads if head.depth)
                inputs = stack.new_hidden(depth_positions(network), len(self._wide.slots), 1)
                to_depth = partial(network.to_depth, self._ops, self._hidden, inputs, self._batch)
                segments.append(Segment(to_depth, tensors_of([network.backbone.norm, network.depth_projection])))
            next_input = None if head.next_input is None or inputs is None else inputs[filled]
            readout = self._readout(index, head, next_input)
            if head.depth is None:
                segments.append(readout.segment(self._hidden))
            else:
                passes.append(DepthPass(head.depth, seen, filled - seen, readout))
                stages[f"depth {len(passes)}"] = []  # so that it keeps its place among the stages
                seen = filled
            filled += next_input is not None
        if passes:
            assert inputs is not None
            assert depth_cache is not None
            loop = DepthLoop(passes, inputs, depth_cache, self._wide)
            for number, own in enumerate(self._ops.bind_depth(loop) or loop.unroll(self._ops), 1):
                stages[f"depth {number}"] = own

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

    def _readout(self, index: int, head: Head, next_input: torch.Tensor | None) -> Readout:
        network, state = self._network, self._state
        sample = Sample(
            state.rows,
            state.head_state(index, head),
            codebook=head.output_at(index),
            open_ids=head.allowed or head.linear.outputs,
            end_ids=torch.tensor(head.eos, device=self._hidden.device) if head.eos else None,
            table=head.next_input,
            adds=network.adds_to_depth,
            guidance=state.guidance if self._branches > 1 else None,
            soft_cap=head.soft_cap,
            name=head.sampling,
        )
        return Readout(
            logits=lambda hidden: network.logits(self._ops, hidden, head),
            linear=head.linear if isinstance(head.linear, Linear) and not self._overrides("logits") else None,
            weights=tensors_of([(head.depth or network.backbone).norm, head.linear]),
            sampler=self._ops.sample,
            sample=sample,
            batch=self._batch,
            next_input=None if next_input is None else next_input.view(len(self._batch.slots), self._branches, -1),
            after_draw=self._after_draw(index, head),
        )

    def _after_draw(self, index: int, head: Head) -> Callable[[], None] | None:
        """Return the code that follows a head's draw, or None, which lets kernels run on to the next head."""
        network = self._network
        calls: list[Callable[[], None]] = []
        if self._state.edges is not None and head.eos:
            calls.append(self._state.edges.go_on)
        if self._overrides("after_head") and (network.hooked_heads is None or index in network.hooked_heads):
            calls.append(partial(network.after_head, index, self._state.rows))

        def call_each() -> None:
            for call in calls:
                call()

        return call_each if calls else None

    def _overrides(self, method: str) -> bool:
        """Whether the network has code of its own for this method, which no kernel may then stand in for."""
        return getattr(getattr(self._network, method), "__func__", None) is not getattr(Network, method)

    def _advance(self) -> None:
        rows = self._state.rows
        if self._state.edges is not None:
            self._state.edges.settle()
        finished = self._network.is_finished(rows.codes)
        if finished is not None:
            rows.halt.masked_fill_(finished & (rows.halt == 0) & (rows.frames >= rows.min_frames), int(Halt.END))
        self._ops.advance(rows)
        if self._state.latents is not None:
            self._state.latents.halt_finished()
