"""VoxCPM2 on the device: a patch encoder, two cached stacks with a quantizer between them, and two heads.

A step's `hidden` is twice as wide as a stack. It enters the layers as a position's embedding beside ones, if the
position is a patch, or else zeros. It leaves them as the base stack's output beside the residual stack's, both normed.
"""

from copy import copy
from dataclasses import dataclass, replace

import torch

from ....components.cache.kv_cache import KVCache
from ....components.graph.step import Segment
from ....components.kernels.base import Kernels, Linear, tensors_of
from ....components.layers.decoder import Decoder
from ....components.layers.embedding import SummedEmbedding
from ....components.loading.weights import WeightReader
from ....components.runtime.rows import Batch
from ...contract.network import Head, Network, SlotResources
from ...contract.prompt import NOTHING
from .config import ENCODER, TEXT_TABLE, VoxCPM2Config
from .diffusion import DiffusionHead

FIRST_TEXT_ID = 2  # is added to a token's id. The lower ids are the stop head's draws, and so mark a patch.


@dataclass(frozen=True)
class PatchEncoder:
    """Turns a patch of latents into one input of the base stack."""

    summary_token: torch.Tensor  # [1, 1, width]: it precedes the latents, and its output stands for them
    from_latent: Linear
    stack: Decoder
    to_base: Linear

    def __call__(self, ops: Kernels, patches: torch.Tensor) -> torch.Tensor:
        """From `[rows, steps, values]` to `[rows, steps, the base stack's width]`."""
        rows, steps, _ = patches.shape
        latents = patches.to(self.stack.dtype).view(rows * steps, -1, self.from_latent.inputs)
        summaries = self.summary_token.expand(rows * steps, -1, -1)
        hidden = torch.cat([summaries, ops.project(latents, self.from_latent)], 1)
        summary = self.stack.run_within_rows(ops, hidden, wanted=slice(1))
        return ops.project(summary, self.to_base).view(rows, steps, -1)


@dataclass(frozen=True)
class ScalarQuantizer:
    """Rounds a narrow projection of the base stack's output, which leaves the fine detail to the residual stack."""

    narrow: Linear
    widen: Linear
    steps: int  # to either side of zero

    def __call__(self, ops: Kernels, x: torch.Tensor) -> torch.Tensor:
        rounded = ops.project(x, self.narrow).tanh_().mul_(self.steps).round_().div_(self.steps)
        return ops.project(rounded, self.widen)


class BothStacks(Decoder):
    """The layers of the base stack and then of the residual one, so that the engine gives them one cache."""

    def new_hidden(self, *leading: int) -> torch.Tensor:
        return super().new_hidden(*leading, 2).flatten(-2)


@dataclass(eq=False, kw_only=True)
class VoxCPM2Network(Network):
    """A position is a text token or a patch. Text is only ever in the prompt."""

    text: SummedEmbedding
    patch_encoder: PatchEncoder
    base: Decoder
    quantizer: ScalarQuantizer
    to_residual: Linear
    residual: Decoder
    before_stop: Linear

    def allocate(self, resources: SlotResources) -> None:
        self._segments_of = resources.stack_segments

    @property
    def embedding_weights(self) -> list[torch.Tensor]:
        return tensors_of(self.patch_encoder)

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        assert batch.latents is not None
        is_patch = ids < FIRST_TEXT_ID
        text = self.text((ids - FIRST_TEXT_ID).clamp(min=NOTHING), ops)
        embedding = self.patch_encoder(ops, batch.latents).where(is_patch, text)
        return torch.cat([embedding, is_patch.to(embedding.dtype).expand_as(embedding)], 2)

    def layers(self, ops: Kernels, hidden: torch.Tensor, cache: KVCache, batch: Batch) -> list[Segment]:
        left, right = hidden.chunk(2, dim=2)
        stream = self.base.new_hidden(*hidden.shape[:2])  # each stack updates it in turn

        def enter_base() -> None:
            stream.copy_(left)

        def enter_residual() -> None:
            assert self.base.norm is not None
            embedding, is_patch = left, right
            normed = ops.normalize(stream, self.base.norm)
            output = self.quantizer(ops, normed).where(is_patch > 0, normed)
            ops.project(torch.cat([output, embedding * is_patch], 2), self.to_residual, out=stream)
            left.copy_(output)

        def leave_residual() -> None:
            assert self.residual.norm is not None
            ops.normalize(stream, self.residual.norm, out=right)

        first_residual = len(self.base.layers)
        return [
            Segment(enter_base),
            *self._segments_of(self.base, stream, _part_of(cache, slice(first_residual)), batch),
            Segment(enter_residual, tensors_of([self.quantizer, self.to_residual, self.before_stop])),
            *self._segments_of(self.residual, stream, _part_of(cache, slice(first_residual, None)), batch),
            Segment(leave_residual),
        ]

    def logits(self, ops: Kernels, hidden: torch.Tensor, head: Head) -> torch.Tensor:
        """Return the stop head's logits, which depend on the base stack alone."""
        base_output, _ = hidden.chunk(2, dim=2)
        return super().logits(ops, ops.project(base_output, self.before_stop, activation="silu"), head)


def _part_of(cache: KVCache, layers: slice) -> KVCache:
    """Return a view of some of a cache's layers."""
    part = copy(cache)
    part.layers = cache.layers[layers]
    return part


def read_network(config: VoxCPM2Config, reader: WeightReader, flow_steps: int, guidance_scale: float) -> Network:
    """Read all the weights. Only the base stack's layers can be streamed, and only the stacks are rounded to int8."""
    unrounded = replace(reader, int8=False)
    text = SummedEmbedding.read(reader.compact(), [TEXT_TABLE])
    patch_encoder = PatchEncoder(
        summary_token=reader.read(f"{ENCODER}.special_token")[0],
        from_latent=unrounded.linear(f"{ENCODER}.in_proj"),
        stack=config.encoder.load(reader),
        to_base=unrounded.linear("enc_to_lm_proj"),
    )
    quantizer = ScalarQuantizer(
        unrounded.linear("fsq_layer.in_proj"), unrounded.linear("fsq_layer.out_proj"), config.quantizer_steps
    )
    to_residual = unrounded.linear("fusion_concat_proj")
    residual = config.residual.load(reader)
    before_stop = unrounded.linear("stop_proj")
    stop = Head(unrounded.linear("stop_head"), "action")
    diffusion = DiffusionHead.read(config, reader, flow_steps, guidance_scale)
    resident = [text, patch_encoder, quantizer, to_residual, residual, before_stop, stop, diffusion]
    base = config.base.load(reader, resident)
    return VoxCPM2Network(
        backbone=BothStacks([*base.layers, *residual.layers], norm=None),
        heads=[stop],
        latent_head=diffusion,
        text=text,
        patch_encoder=patch_encoder,
        base=base,
        quantizer=quantizer,
        to_residual=to_residual,
        residual=residual,
        before_stop=before_stop,
    )
