"""Dia2's steps: the prefill of a voice prefix, and one step in delayed time."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from ....components.cache.options import Cache
from ....components.graph.policy import GraphPolicy
from ....components.graph.step import Segment, Stage, Step
from ....components.kernels.base import Kernels
from ....components.kernels.operands import tensors_of
from ....components.runtime.rows import Batch, RowState
from ....components.runtime.streams import CudaStream, upload
from ....components.sampling.samplers import SamplingValues
from ....components.sampling.state import GuidanceState, HeadState, Sample
from ...branches import Branches
from ...drawing import draw_segment
from ...parts import FrameMaker
from ...prefill import LONGEST_BUCKET, BucketedPass
from . import machine
from .config import TEXT_STREAMS, Dia2Config
from .model import Dia2Weights, TextEmbedding
from .piece import Prompt

BRANCHES = 2  # the main one, and guidance's, which hears the same sound and reads no text


@dataclass(frozen=True)
class Admission:
    prompt: Prompt
    first_sampling: SamplingValues
    depth_sampling: SamplingValues
    action_sampling: SamplingValues
    branches: int
    guidance_scale: float
    filter_k: int


class DialogueFrames(FrameMaker):
    branch_counts = (1, BRANCHES)

    def __init__(
        self,
        config: Dia2Config,
        weights: Dia2Weights,
        kernels: Kernels,
        cache: Cache,
        policy: GraphPolicy,
        cuda_stream: CudaStream,
        slots: int,
    ) -> None:
        self._config, self._weights, self._kernels, device = config, weights, kernels, cuda_stream.device

        def integers(*shape: int) -> torch.Tensor:
            return torch.zeros(shape, dtype=torch.int64, device=device)

        self.rows = RowState(slots, config.codebooks + 2, device)  # then the action, and the machine's next entry
        self.cache = cache.allocate(weights.backbone.cache_shape, BRANCHES * slots, prompt_pass=LONGEST_BUCKET)
        self._depth_cache = weights.depth_stacks[0].new_cache(BRANCHES * slots, config.codebooks - 1)  # scratch
        self._first_head = HeadState(slots, device, penalized_vocabulary=config.vocabulary)
        self._depth_head, self._action_head = HeadState(slots, device), HeadState(slots, device)
        self._guidance = GuidanceState(slots, BRANCHES - 1, device, picks_candidates=True)
        self._branches, self._repeated_steps = Branches(slots, BRANCHES, device), integers(slots)
        self._state = integers(machine.FIELDS, slots)
        self._entries = integers(slots, machine.table_rows(config), machine.ENTRY_COLUMNS)
        self._tokens = integers(slots, machine.table_rows(config), TEXT_STREAMS)
        self._delays = torch.tensor(config.delays, device=device)
        self._code_offsets = torch.arange(config.codebooks, device=device) * config.vocabulary
        self._no_text = torch.tensor([config.zero, config.pad], device=device)
        self._arriving = integers(machine.FIELDS + config.codebooks)  # of the request being admitted, as is the next
        self._ids = integers(cache.capacity + LONGEST_BUCKET, TEXT_STREAMS + config.codebooks)
        self._prefill = BucketedPass(self._prefill_step, self.cache.capacity, policy, cuda_stream, rows=BRANCHES)

    def admit(self, slot: int, prompt: Admission) -> int:
        forced, tables = prompt.prompt.ids, prompt.prompt.tables
        for target, values in (
            (self._ids, forced),
            (self._entries[slot], tables.entries),
            (self._tokens[slot], tables.tokens),
            (self._arriving, np.concatenate([prompt.prompt.state, prompt.prompt.codes])),
        ):
            upload(target[: len(values)], values)
        self._state[:, slot] = self._arriving[: machine.FIELDS]
        self.rows.codes[: self._config.codebooks, slot] = self._arriving[machine.FIELDS :]
        self._branches.start(slot, prompt.branches, self.cache, self._depth_cache, len(forced))
        self._prefill(self._branches.caches_of(slot).start, len(forced), rows=prompt.branches)
        self._repeated_steps[slot].fill_(int(len(forced) > 0))
        self._guidance.set(slot, [prompt.guidance_scale - 1], prompt.filter_k if prompt.branches > 1 else 0)
        self._first_head.start(slot, prompt.first_sampling)
        self._depth_head.start(slot, prompt.depth_sampling)
        self._action_head.start(slot, prompt.action_sampling)
        return len(forced)

    def release(self) -> None:
        self._prefill.release()

    def _embed(self, text: torch.Tensor, codes: torch.Tensor, hidden: torch.Tensor, branches: int) -> None:
        """From the main branch's `text`, `[requests, steps, 2]`, and `codes`, `[requests, steps, codebooks]`."""
        sound = F.embedding(codes + self._code_offsets, self._weights.code_table).sum(2)
        hidden.unflatten(0, (-1, branches)).copy_(sound[:, None])
        if branches > 1:
            text = torch.stack([text, self._no_text.expand_as(text)], 1).flatten(0, 1)
        self._add_text(self._weights.text, text, hidden)

    def _add_text(self, embedding: TextEmbedding, text: torch.Tensor, hidden: torch.Tensor) -> None:
        vectors = F.embedding(text, embedding.table)
        vectors[:, :, 1].mul_(text[:, :, 1:] != self._config.pad)
        self._kernels.project(vectors.flatten(2), embedding.projection, out=hidden, accumulate=True)

    def _prefill_step(self, span: Batch, tokens: int) -> Step:
        backbone = self._weights.backbone
        hidden = backbone.new_hidden(BRANCHES, tokens)
        offsets = torch.arange(tokens, device=hidden.device)

        def embed() -> None:
            ids = self._ids[span.start[:1, None] + offsets]
            self._embed(ids[:, :, :TEXT_STREAMS], ids[:, :, TEXT_STREAMS:], hidden, BRANCHES)

        layers = backbone.segments(self._kernels, hidden, self.cache, span)
        return Step("prefill", [Stage("backbone", [Segment(embed), *layers])])

    def step(self, span: Batch, branches: int = 1) -> Step:
        weights, config, kernels = self._weights, self._config, self._kernels
        batch, stages = len(span.slots) * branches, config.codebooks - 1
        wide = self._branches.new_span(span, branches)
        hidden, norm = weights.backbone.new_hidden(batch, 1), weights.backbone.norm
        depth_inputs = weights.depth_stacks[0].new_hidden(stages, batch, 1)
        guidance = self._guidance if branches > 1 else None

        def draw(head: HeadState, codebook: int) -> tuple[Sample, Batch, torch.Tensor | None]:
            """Each code but the last is added to the input of the stage that follows it."""
            table = weights.depth_tables[codebook] if codebook < stages else None
            following = None if table is None else depth_inputs[codebook].view(len(span.slots), branches, -1)
            return Sample(self.rows, head, codebook, config.codes, None, table, True, guidance), span, following

        sample = [
            draw_segment(kernels, hidden, norm, weights.action_head, *draw(self._action_head, config.codebooks)),
            self._machine_segment(),
            self._hand_over_segment(span, hidden, depth_inputs),
            draw_segment(kernels, hidden, norm, weights.first_head, *draw(self._first_head, 0)),
        ]
        steps = [
            Stage("embed", [self._input_segment(span, wide, hidden)]),
            Stage("backbone", weights.backbone.segments(kernels, hidden, self.cache, wide)),
            Stage("sample", sample),
        ]
        for stage, (stack, head, x) in enumerate(
            zip(weights.depth_stacks, weights.depth_heads, depth_inputs, strict=True)
        ):
            places = wide.at(stage)
            code = draw_segment(kernels, x, stack.norm, head, *draw(self._depth_head, stage + 1))
            steps.append(Stage(f"depth {stage + 1}", [*stack.segments(kernels, x, self._depth_cache, places), code]))
        return Step("frame", [*steps, Stage("advance", [Segment(self.rows.advance)])])

    def _input_segment(self, span: Batch, wide: Batch, hidden: torch.Tensor) -> Segment:
        rows, config, branches = self.rows, self._config, len(wide.slots) // len(span.slots)
        wide.rope_start = torch.zeros_like(wide.start)
        steps = wide.rope_start.view(-1, branches)

        def embed() -> None:
            rows.locate(span)
            self._branches.locate(span, wide)
            slots = span.slots[:, None]
            torch.sub(wide.start.view_as(steps), self._repeated_steps[slots], out=steps)
            codes = (
                rows.codes[: config.codebooks].T[slots].masked_fill(steps[:, :1, None] < self._delays, config.audio_bos)
            )
            self._embed(self._state[machine.TEXT].T[slots], codes, hidden, branches)

        return Segment(embed, tensors_of(self._weights.text.projection))

    def _machine_segment(self) -> Segment:
        rows, state, config = self.rows, self._state, self._config
        slots = torch.arange(rows.slots, device=state.device)

        def advance() -> None:
            wants_word = rows.codes[config.codebooks] == 1
            moved = machine.advance(torch, state, slots, self._entries, self._tokens, wants_word, config)
            torch.where(rows.halt == 0, moved, state, out=state)
            rows.codes[-1] = state[machine.ENTRY]

        return Segment(advance)

    def _hand_over_segment(self, span: Batch, hidden: torch.Tensor, depth_inputs: torch.Tensor) -> Segment:
        """Every stage's input but for its code. A set's projection serves all of its stages, so it is read once."""
        weights, sets = self._weights, list(self._config.depth_sets)
        schedule = torch.tensor([sets.index(n) for n in self._config.schedule], device=hidden.device)

        def hand_over() -> None:
            projected = self._kernels.project(hidden, weights.to_depth, norm=weights.backbone.norm)
            torch.index_select(projected.unflatten(2, (len(sets), -1)).movedim(2, 0), 0, schedule, out=depth_inputs)
            if weights.depth_text is not None:  # here guidance's branch reads the text too
                text = self._state[machine.TEXT].T[span.slots, None]
                self._add_text(weights.depth_text, text.repeat_interleave(len(hidden) // len(text), 0), depth_inputs[0])

        return Segment(hand_over, tensors_of([weights.to_depth, weights.depth_text and weights.depth_text.projection]))
