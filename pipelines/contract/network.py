"""The device side of the model contract. The engine builds prefill and decode from a `Network`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from ...components.cache.kv_cache import KVCache
from ...components.errors import InputError
from ...components.graph.step import Segment, Step
from ...components.kernels.base import Kernels, Linear
from ...components.layers.decoder import Decoder
from ...components.runtime.rows import Batch, RowState
from .latents import LatentHead
from .prompt import Prompt


@dataclass(frozen=True)
class SlotResources:
    """What a network is given to make state of its own for each slot."""

    ops: Kernels
    rows: RowState  # has `slots`, and each slot's latest `codes`
    cache: KVCache
    capture: Callable[[Step], Callable[[], None]]  # captures a step of the network's own, under the pipeline's policy


@dataclass(frozen=True)
class TorchHead:
    """In place of a head's projection: any tensor code from the last layer's output to the logits of `outputs` ids."""

    run: Callable[[torch.Tensor], torch.Tensor]
    outputs: int
    weights: Sequence[torch.Tensor] = ()  # that it reads, for the benchmark's floor


@dataclass(frozen=True)
class Head:
    """One draw of a step. It reads the backbone's output or, with a `depth` stack, that one's."""

    linear: Linear | TorchHead
    sampling: str = "main"  # `sampler.*`, with the repetition penalty, or one of `sampler.depth.*` and `action.*`
    allowed: int | None = None  # ids from here on are barred, but for `eos`
    eos: tuple[int, ...] = ()  # they end the sequence
    depth: Decoder | None = None  # runs before this head, over the inputs that it has not yet seen in this step
    next_input: torch.Tensor | None = None  # [ids, depth width]: embeds the draw as the next of those inputs
    output: int | None = None  # which of the step's outputs it writes; by default, its place among the heads
    first_id: int = 0  # what its id 0 is to `embed`
    soft_cap: float | None = None
    penalty_history: int | None = None  # if set, the penalty compounds, for up to this many steps

    def output_at(self, index: int) -> int:
        """Return the output that it writes, given its place among the heads."""
        return index if self.output is None else self.output


@dataclass(eq=False, kw_only=True)
class Network(ABC):
    """A model's weights on a device. A step embeds the last step's outputs and its feed, runs the backbone, and draws.

    The methods that take `ops` or a `batch` are captured: they keep to tensor code, with no wait for the device.
    """

    backbone: Decoder
    heads: Sequence[Head]
    depth_projection: Linear | None = None  # from the backbone's normed output to the first depth input
    first_stage: Sequence[Head] = ()  # the heads of sequences that are first stages; such a network takes one slot
    is_flattened: bool = False  # its one stream has each head's draw in turn, as the `Flattened` pattern says
    latent_head: LatentHead | None = None  # makes each frame, if the model `makes_latents`

    extra_outputs: ClassVar[int] = 0  # of a step, after the heads' own
    feed_streams: ClassVar[int] = 0
    shifts_rope: ClassVar[bool] = False  # by its prompts' `rope_offset`
    adds_to_depth: ClassVar[bool] = False  # `to_depth` fills every depth input, and the draws are added to them
    guidance_picks_candidates: ClassVar[bool] = False  # see `GuidanceState`
    sizes_its_cache: ClassVar[bool] = False  # its model's plans or sequences ask for caches of their own sizes
    hooked_heads: ClassVar[tuple[int, ...] | None] = None  # the heads that `after_head` follows; None is all of them

    @abstractmethod
    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Embed `[rows, steps, streams]` as `[rows, steps, width]`, in prefill and decode alike. Padding is all 0."""

    @property
    def outputs(self) -> int:
        return len(self.heads) + self.extra_outputs

    @property
    def streams(self) -> int:
        return 1 if self.is_flattened else self.outputs + self.feed_streams

    @property
    def has_window(self) -> bool:
        """Whether a layer of the backbone has a sliding window of its own."""
        return any(layer.attention.window is not None for layer in self.backbone.layers)

    @property
    def embedding_weights(self) -> Sequence[torch.Tensor]:
        """The weights that `embed` reads in full, for the benchmark's floor."""
        return ()

    @property
    def feed_padding(self) -> int:
        """The id that steps read once their feed is used up."""
        return -1

    @property
    def known_frames(self) -> int:
        """The most that a sequence's pattern can know beforehand, plus its longest delay, if that is over 16."""
        return 0

    def check(self, passes: int) -> None:
        """Refuse what no step can be built from. `passes` are those of its model's pattern."""
        if passes != (own := len(self.heads) if self.is_flattened else 1):
            raise InputError(
                f"The network runs its backbone {own} time(s) a frame, and the model's pattern {passes}. "
                "Give a flattened network's model pattern = Flattened(its number of heads)."
            )
        has_more = self.extra_outputs or self.feed_streams or self.first_stage
        if self.is_flattened and (has_more or any(head.depth or head.next_input is not None for head in self.heads)):
            raise InputError("A flattened network has only plain heads. Leave out its feed, depth stack and the like.")

    def check_latents(self, makes_latents: bool, branches: int) -> None:
        """Refuse a network that does not suit its model's kind of frame. The arguments are the model's."""
        if makes_latents != (self.latent_head is not None):
            raise InputError(
                f"The model's makes_latents is {makes_latents}, and its network "
                f"{'has no' if makes_latents else 'has a'} latent_head. Give both, or neither."
            )
        has_stop_head = bool(self.heads) and self.heads[0].linear.outputs == 2
        if makes_latents and (not has_stop_head or self.is_flattened or self.first_stage or branches > 1):
            raise InputError(
                "A network with a latent_head needs a first head of two ids, which decides when to stop, and "
                "max_branches = 1. Apply any guidance inside the latent head, and leave out flattening and stages."
            )

    def layers(self, ops: Kernels, hidden: torch.Tensor, cache: KVCache, batch: Batch) -> list[Segment]:
        """Return the segments that run the backbone over `hidden`, `[rows, steps, width]`, and change it in place."""
        return self.backbone.segments(ops, hidden, cache, batch)

    def prompt_layers(
        self, ops: Kernels, hidden: torch.Tensor, ids: torch.Tensor, cache: KVCache, batch: Batch
    ) -> list[Segment]:
        """Return the prefill's segments, for a network whose layers depend on the `ids` that `embed` was given."""
        return self.layers(ops, hidden, cache, batch)

    def logits(self, ops: Kernels, hidden: torch.Tensor, head: Head) -> torch.Tensor:
        """Return a head's logits, as float32 `[rows, 1, ids]`."""
        if isinstance(head.linear, TorchHead):
            return head.linear.run(hidden).float().contiguous()
        out = hidden.new_empty(len(hidden), 1, head.linear.outputs, dtype=torch.float32)
        return ops.project(hidden, head.linear, norm=(head.depth or self.backbone).norm, out=out)

    def to_depth(self, ops: Kernels, hidden: torch.Tensor, inputs: torch.Tensor, batch: Batch) -> None:
        """Fill in the first of the depth stack's `inputs`, `[positions, rows, 1, width]`."""
        if self.depth_projection is not None:
            ops.project(hidden, self.depth_projection, norm=self.backbone.norm, out=inputs[0])
        elif self.backbone.norm is not None:
            ops.normalize(hidden, self.backbone.norm, inputs[0])
        else:
            inputs[0].copy_(hidden)

    def before_step(self, ids: torch.Tensor, batch: Batch) -> None:
        """Change a step's input in place, `[sequences, branches, streams]`. `batch` has a row for each branch."""

    def after_head(self, index: int, rows: RowState) -> None:
        """Write extra outputs, in the slots that run."""

    def is_finished(self, outputs: torch.Tensor) -> torch.Tensor | None:
        """Given a step's outputs, `[outputs, slots]`, return where the step is no frame and ends its sequence."""
        return None

    def allocate(self, resources: SlotResources) -> None:
        """Make any state that the network keeps for each slot."""

    def start(self, slot: int, prompt: Prompt) -> None:
        """Queue the upload of a prompt's `extra`."""

    def update(self, slot: int, extra: Any) -> None:
        """Queue the upload of an `Update`'s `extra`, between two steps."""
