"""Pocket TTS on a device. A position is a latent, a mark or a token of text."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from ....components.codecs.latent_mimi import NORM_EPS
from ....components.kernels.base import Kernels, Linear
from ....components.loading.weights import WeightReader
from ....components.runtime.rows import Batch
from ...contract.network import Head, Network
from .config import (
    BEFORE_VOICE,
    FINAL_NORM,
    FIRST_LATENT,
    FRAME_INPUT,
    STOP,
    TEXT_PROJECTION,
    TEXT_TABLE,
    VOICE_INPUT,
    PocketTTSConfig,
)
from .flow import after_bottleneck, read_flow

LATENT = 0  # as an id. The stop head's other draw, 1, marks a latent too.
VOICE_START, SPEECH_START, FIRST_TOKEN = 2, 3, 4


@dataclass(eq=False, kw_only=True)
class PocketTTSNetwork(Network):
    table: torch.Tensor  # [ids, width]; the rows of the ids that mark a latent are zero
    frame_input: Linear
    voice_input: Linear

    @property
    def embedding_weights(self) -> list[torch.Tensor]:
        return [self.frame_input.weight]

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        """The latents of a prefill are a recording's, and those of a step are the model's own."""
        assert batch.latents is not None
        dtype = self.backbone.dtype
        linear = self.frame_input if batch.packing is None else self.voice_input
        return ops.project(batch.latents.to(dtype), linear).add_(ops.embed(ids, self.table, None, dtype))


def read_network(config: PocketTTSConfig, reader: WeightReader) -> PocketTTSNetwork:
    """Only the backbone is rounded to int8, as in the makers' package."""
    unrounded = replace(reader, int8=False).compact()
    norm = reader.norm(FINAL_NORM, NORM_EPS)
    table = _read_table(config, reader)
    frame_input = unrounded.packed(reader.read(FRAME_INPUT))
    voice_input = unrounded.packed(reader.read(VOICE_INPUT))
    stop = _read_stop(config, unrounded)
    flow = read_flow(config, unrounded, norm)
    backbone = config.backbone.load(reader, [table, frame_input, voice_input, stop, flow])
    return PocketTTSNetwork(
        backbone=replace(backbone, norm=norm),
        heads=[Head(stop, "action")],
        latent_head=flow,
        table=table,
        frame_input=frame_input,
        voice_input=voice_input,
    )


def _read_table(config: PocketTTSConfig, reader: WeightReader) -> torch.Tensor:
    text = reader.exact(TEXT_TABLE)
    if config.table_rank is not None:
        text = F.linear(text, reader.exact(TEXT_PROJECTION))
    table = F.pad(text, (0, 0, FIRST_TOKEN, 0))
    table[SPEECH_START] = reader.exact(FRAME_INPUT) @ reader.exact(FIRST_LATENT)
    if config.marks_voice:
        table[VOICE_START] = reader.exact(BEFORE_VOICE).flatten()
    return table.to(reader.dtype)


def _read_stop(config: PocketTTSConfig, reader: WeightReader) -> Linear:
    """Turn the checkpoint's one logit into two: 0 for going on, and its excess over the threshold for stopping."""
    weight = after_bottleneck(config, reader, f"{STOP}.weight")
    bias = reader.exact(f"{STOP}.bias") - config.stop_threshold
    return reader.packed(F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0)).to(reader.dtype))
