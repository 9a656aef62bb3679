"""Turning a backbone or a depth loop into programs for the persistent kernel."""

from collections.abc import Callable
from functools import partial

import torch

from ...cache.kv_cache import KVCache
from ...graph.step import Segment
from ...layers.decoder import Decoder
from ...layers.passes import BackbonePass, DepthLoop, Readout
from ...runtime.rows import Batch, RowState
from ...sampling.state import Sample
from ..base import PersistentUse, tensors_of
from .fitting import DoesNotFitError, is_aligned, plan_for, suitable_card
from .measured import is_measured_faster, streaming_for
from .plan import GROUP_TOKENS, MOST_TOKENS, DrawPlan, KernelPlan
from .program import Argument, PersistentProgram

LARGEST_VOCABULARY = 4096  # that one program draws from


class PersistentBinder:
    """It binds the stacks that fit the kernel: all of them if `is_forced`, or else those that were measured faster."""

    def __init__(self, *, is_forced: bool) -> None:
        self.use = PersistentUse()
        self._is_forced = is_forced

    def bind_backbone(self, backbone: BackbonePass) -> list[Segment] | None:
        if backbone.cache_size_varies and not self._is_forced:
            return None
        decoder, hidden, cache = backbone.decoder, backbone.hidden, backbone.cache
        plan = self._choose("backbone", hidden, cache, partial(plan_for, [decoder], len(hidden)))
        if plan is None:
            return None
        arguments = _cache_arguments(decoder, cache, backbone.batch)
        arguments |= _sequence_arguments(backbone.state, backbone.sequences, None)
        program = PersistentProgram(plan, streaming_for(plan, len(cache.layers)), arguments)
        segments = [
            Segment(program.add_layer(layer, layer_cache, hidden[None]), tensors_of(layer), layer.streamed)
            for layer, layer_cache in zip(decoder.layers, cache.layers, strict=True)
        ]
        program.upload()
        return segments

    def bind_depth(self, loop: DepthLoop, own_sampler: Callable[..., None]) -> list[list[Segment]] | None:
        """`own_sampler` is the method for which the kernel's draws stand. Any other draw ends a launch."""
        rows = loop.inputs.shape[1]
        readouts = [depth_pass.readout for depth_pass in loop.passes]
        last_sample = readouts[-1].sample
        is_inside = [_can_draw(readout, last_sample, own_sampler) for readout in readouts]
        drawn_inside = last_sample if any(is_inside) else None
        plan = self._choose("depth", loop.inputs[0], loop.cache, partial(_depth_plan, loop, drawn_inside))
        if plan is None:
            return None
        arguments = _cache_arguments(loop.passes[0].decoder, loop.cache, loop.batch, is_depth=True)
        arguments |= _sequence_arguments(last_sample.rows, readouts[0].batch, drawn_inside)
        program = PersistentProgram(plan, streaming_for(plan, len(loop.cache.layers)), arguments)
        assert plan.head is not None
        logits = loop.inputs.new_zeros(rows, 1, plan.head.outputs, dtype=torch.float32)

        bound = []
        for depth_pass, draws_inside in zip(loop.passes, is_inside, strict=True):
            decoder, readout = depth_pass.decoder, depth_pass.readout
            end = depth_pass.position + depth_pass.steps
            segments = _add_layers(program, loop, decoder, depth_pass.position, end)
            assert readout.linear is not None
            head = program.add_head(decoder.norm, readout.linear, loop.inputs[end - 1], logits)
            if draws_inside:
                segments.append(Segment(program.add_draw(readout.sample, readout.next_input), readout.weights))
            else:
                segments += [Segment(head, readout.weights), Segment(partial(readout.draw, logits))]
            bound.append(segments)
        program.upload()
        return bound

    def _choose(
        self, stack: str, hidden: torch.Tensor, cache: KVCache, make_plan: Callable[[], KernelPlan]
    ) -> KernelPlan | None:
        """The plan, if the kernel is to run this stack on activations like `hidden`. Either way, `use` says so."""
        tokens = len(hidden)
        try:
            card = suitable_card(hidden.device)
            plan = make_plan()
        except DoesNotFitError as reason:
            name = "the backbone" if stack == "backbone" else "the depth stack"
            if self._is_forced:
                self._report(f"kernels.persistent is true, but {name} takes the other kernels, since {reason}.")
            return None
        if not self._is_forced and not is_measured_faster(card, plan, tokens, cache.window):
            return None
        if cache.scales is not None:
            self._report(
                "The persistent kernel can't read cache.dtype=int8, so the backbone takes the other kernels. "
                f"Those are slower for up to {MOST_TOKENS} rows; for so few, use cache.dtype=auto."
            )
            return None
        self.use.tokens[stack] = sorted({*self.use.tokens.get(stack, ()), tokens})
        return plan

    def _report(self, notice: str) -> None:
        """Add a notice, unless a step of another size has given it already."""
        if notice not in self.use.notices:
            self.use.notices.append(notice)


def _depth_plan(loop: DepthLoop, drawn_inside: Sample | None) -> KernelPlan:
    """`drawn_inside` is a draw like those that the kernel is to make, or None if it makes none."""
    positions, rows = loop.inputs.shape[:2]
    heads = [depth_pass.readout.linear for depth_pass in loop.passes if depth_pass.readout.linear is not None]
    if len(heads) < len(loop.passes):
        raise DoesNotFitError("a head has code of its own")
    if loop.passes[0].steps < 1 or any(depth_pass.steps != 1 for depth_pass in loop.passes[1:]):
        raise DoesNotFitError("its passes do not each take one new input")
    draw = None
    if drawn_inside is not None:
        draw = DrawPlan(heads[0].outputs, rows // len(loop.passes[0].readout.batch.slots), drawn_inside.adds)
    decoders = {id(depth_pass.decoder): depth_pass.decoder for depth_pass in loop.passes}
    return plan_for(list(decoders.values()), rows, positions, heads, draw)


def _can_draw(readout: Readout, other: Sample, own_sampler: Callable[..., None]) -> bool:
    """Whether the kernel can make this draw, beside others that have the sampling values of `other`."""
    sample = readout.sample
    if readout.sampler != own_sampler or readout.after_draw is not None or sample.head is not other.head:
        return False
    if sample.head.tally is not None or sample.end_ids is not None or sample.soft_cap is not None:
        return False
    if sample.table is not None and (sample.table.dtype != torch.bfloat16 or not is_aligned(sample.table)):
        return False
    return readout.linear is not None and readout.linear.outputs <= LARGEST_VOCABULARY


def _add_layers(program: PersistentProgram, loop: DepthLoop, decoder: Decoder, first: int, end: int) -> list[Segment]:
    """The layers over these positions: all at once if a product has room for their tokens, or else one by one."""
    rows = loop.inputs.shape[1]
    room = program.plan.qkv.token_groups * GROUP_TOKENS
    steps = end - first if (end - first) * rows <= room else 1
    segments = []
    for position in range(first, end, steps):
        for layer, cache in zip(decoder.layers, loop.cache.layers, strict=True):
            span = program.add_layer(layer, cache, loop.inputs[position : position + steps], position)
            weights = tensors_of(layer) if position == first else []  # the benchmark's floor counts a pass once
            segments.append(Segment(span, weights, layer.streamed))
    return segments


def _cache_arguments(decoder: Decoder, cache: KVCache, batch: Batch, is_depth: bool = False) -> dict[str, Argument]:
    """The kernel's `Context`. A depth stack's rows are all at one position, each in the slot of its own number."""
    by_row = {"slots": batch.slots, "starts": batch.start, "counts": batch.count, "rope_starts": batch.rope_start}
    return {
        "rows": len(batch.slots),
        "frequencies": decoder.layers[0].attention.frequencies,
        "capacity": cache.capacity,
        "window": cache.window,
        "pins": cache.pinned,
        "block_table": cache.layers[0].block_table,
        **(dict.fromkeys(by_row) if is_depth else by_row),
    }


def _sequence_arguments(rows: RowState, sequences: Batch, sample: Sample | None) -> dict[str, Argument]:
    """The kernel's `Sequences` and `Sampling`. `sample` has the sampling values, if the kernel draws."""
    guidance = None if sample is None else sample.guidance
    return {
        "sequence_count": len(sequences.slots),
        "sequence_slots": sequences.slots,
        "halts": rows.halt,
        "frames": rows.frames,
        "noise_keys": rows.noise_key,
        "slot_count": rows.slots,
        "temperatures": None if sample is None else sample.head.temperature,
        "top_ks": None if sample is None else sample.head.top_k,
        "top_ps": None if sample is None else sample.head.top_p,
        "guidance_weights": None if guidance is None else guidance.weights,
        "filter_ks": None if guidance is None else guidance.filter_k,
    }
