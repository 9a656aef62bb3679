"""Dia2 on the device. A step's outputs are its codes, its action, and the word machine's state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from ....components.kernels.base import Kernels, Linear, tensors_of
from ....components.layers.embedding import SummedEmbedding
from ....components.loading.weights import WeightReader
from ....components.runtime.rows import Batch, RowState
from ....components.runtime.streams import upload
from ...contract.network import Head, Network, SlotResources
from ...contract.prompt import Prompt
from . import machine
from .config import BACKBONE, DEPTH, TEXT_STREAMS, Dia2Config


@dataclass(frozen=True)
class TextEmbedding:
    table: torch.Tensor
    projection: Linear  # of the main stream's vector beside the second's


@dataclass(eq=False, kw_only=True)
class DialogueNetwork(Network):
    """Guidance's branch hears the same sound as the main one, and reads no text."""

    config: Dia2Config
    codes: SummedEmbedding
    text: TextEmbedding
    depth_text: TextEmbedding | None

    extra_outputs = machine.FIELDS
    shifts_rope = adds_to_depth = guidance_picks_candidates = True
    hooked_heads = (0,)  # the action's

    @property
    def embedding_weights(self) -> Sequence[torch.Tensor]:
        return tensors_of(self.text.projection)

    @property
    def known_frames(self) -> int:
        return self.config.context + max(self.config.delays)

    def allocate(self, resources: SlotResources) -> None:
        config, sets, codes = self.config, list(self.config.depth_sets), resources.rows.codes
        self._state = codes[-machine.FIELDS :]
        self._slots = torch.arange(resources.rows.slots, device=codes.device)
        self._entries = codes.new_zeros(resources.rows.slots, machine.table_rows(config), machine.ENTRY_COLUMNS)
        self._tokens = codes.new_zeros(resources.rows.slots, machine.table_rows(config), TEXT_STREAMS)
        self._delays = codes.new_tensor(config.delays)
        self._no_text = codes.new_tensor([config.zero, config.pad])
        self._schedule = codes.new_tensor([sets.index(n) for n in config.schedule])

    def start(self, slot: int, prompt: Prompt) -> None:
        for target, values in ((self._entries, prompt.extra.entries), (self._tokens, prompt.extra.tokens)):
            upload(target[slot, : len(values)], values)

    def before_step(self, ids: torch.Tensor, batch: Batch) -> None:
        assert batch.rope_start is not None
        too_soon = batch.rope_start.view(len(ids), -1, 1) < self._delays
        ids[:, :, : self.config.codebooks].masked_fill_(too_soon, self.config.audio_bos)
        if ids.shape[1] > 1:
            ids[:, 1, -TEXT_STREAMS:] = self._no_text

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        sound = self.codes(ids[:, :, : self.config.codebooks], ops)
        return self._add_text(ops, self.text, ids[:, :, -TEXT_STREAMS:], sound)

    def after_head(self, index: int, rows: RowState) -> None:
        wants_word, state = rows.codes[self.config.codebooks] == 1, self._state
        moved = machine.advance(torch, state, self._slots, self._entries, self._tokens, wants_word, self.config)
        torch.where(rows.halt == 0, moved, state, out=state)

    def to_depth(self, ops: Kernels, hidden: torch.Tensor, inputs: torch.Tensor, batch: Batch) -> None:
        """A set's projection serves all of its stages, so it is read once."""
        assert self.depth_projection is not None
        projected = ops.project(hidden, self.depth_projection, norm=self.backbone.norm)
        torch.index_select(projected.unflatten(2, (-1, inputs.shape[3])).movedim(2, 0), 0, self._schedule, out=inputs)
        if self.depth_text is not None:  # here guidance's branch reads the text too
            text = self._state[machine.TEXT].T[batch.slots, None]
            self._add_text(ops, self.depth_text, text.repeat_interleave(len(hidden) // len(text), 0), inputs[0])

    def _add_text(self, ops: Kernels, embedding: TextEmbedding, text: torch.Tensor, to: torch.Tensor) -> torch.Tensor:
        vectors = F.embedding(text, embedding.table)
        vectors[:, :, 1].mul_(text[:, :, 1:] != self.config.pad)
        return ops.project(vectors.flatten(2), embedding.projection, out=to, accumulate=True)


def read_network(config: Dia2Config, reader: WeightReader) -> DialogueNetwork:
    reader = reader.compact()
    first = config.depth_sets[config.schedule[0]].load(reader)
    stacks = {
        n: first if n == config.schedule[0] else stack.with_own_attention(first, reader)
        for n, stack in config.depth_sets.items()
    }
    tables = [*(reader.read(f"{DEPTH}.audio_embeds.{n}.weight") for n in range(config.codebooks - 1)), None]
    heads = [
        Head(reader.linear(f"{BACKBONE}.action_head"), "action", output=config.codebooks),
        Head(reader.linear(f"{BACKBONE}.cb0_head"), allowed=config.codes, next_input=tables[0], output=0),
    ]
    for stage, n in enumerate(config.schedule):
        linear = reader.packed(reader.read(f"{DEPTH}.logits.{stage}.weight")[: config.codes])
        heads.append(Head(linear, "depth", depth=stacks[n], next_input=tables[stage + 1], output=stage + 1))
    resident: dict[str, Any] = {
        "heads": heads,
        "depth_projection": reader.linear(*(f"{DEPTH}.depformer_in.{n}" for n in stacks)),  # each set's, stacked
        "codes": SummedEmbedding.read(reader, [f"{BACKBONE}.audio_embeds.{n}.weight" for n in range(config.codebooks)]),
        "text": _read_text_embedding(reader, BACKBONE),
        "depth_text": _read_text_embedding(reader, DEPTH) if config.depth_reads_text else None,
    }
    return DialogueNetwork(backbone=config.backbone.load(reader, list(resident.values())), config=config, **resident)


def _read_text_embedding(reader: WeightReader, stack: str) -> TextEmbedding:
    projections = [reader.read(f"{stack}.text_embed.{stream}_proj.weight") for stream in ("main", "second")]
    return TextEmbedding(reader.read(f"{stack}.text_embed.embedding.weight"), Linear(torch.cat(projections, 1)))
