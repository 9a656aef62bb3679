"""The device side of the model contract. The engine builds prefill and decode from a `Network`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import torch

from ...components.cache.kv_cache import KVCache
from ...components.errors import InputError
from ...components.graph.step import Segment, Step
from ...components.kernels.base import Kernels, Linear
from ...components.kernels.steps import StepKernels
from ...components.layers.decoder import Decoder
from ...components.layers.passes import BackbonePass
from ...components.runtime.rows import Batch, RowState
from ...components.wording import counted
from .latents import LatentHead
from .prompt import Prompt


@dataclass(frozen=True)
class SlotResources:
    """What `Network.allocate` is given, to make state of its own for each slot."""

    ops: Kernels
    """These are the pipeline's `Kernels`."""

    rows: RowState
    """This `RowState` has the number of `slots`, and each slot's newest `codes`."""

    cache: KVCache
    """This is the backbone's `KVCache`."""

    capture: Callable[[Step], Callable[[], None]]
    """This function captures a `Step` of the network's own under the pipeline's policy, and returns what runs it."""

    has_branches: bool = False  # a sequence may have several rows of the cache

    def stack_segments(self, stack: Decoder, hidden: torch.Tensor, cache: KVCache, batch: Batch) -> list[Segment]:
        """Return what `stack.segments` does, for a `Network.layers` of your own. `hidden` must be contiguous.

        Unlike that method, this one lets the persistent kernel run a small step of a model without guidance branches.
        """
        backbone = BackbonePass(stack, hidden, cache, batch, batch, self.rows)
        is_plain_step = batch.packing is None and not self.has_branches
        bound = cast(StepKernels, self.ops).bind_backbone(backbone) if is_plain_step else None
        return bound or backbone.unroll(self.ops)


@dataclass(frozen=True)
class TorchHead:
    """Any tensor code that stands in for a `Head`'s projection."""

    run: Callable[[torch.Tensor], torch.Tensor]
    """This function turns the last layer's output, before the final norm, into logits `[rows, 1, outputs]`."""

    outputs: int
    """The head has this many ids."""

    weights: Sequence[torch.Tensor] = ()
    """The function reads these tensors. A benchmark counts them in the least time that a frame could take."""


@dataclass(frozen=True)
class Head:
    """One draw of a step. It reads the output of the backbone or, if it has one, of its `depth` stack."""

    linear: Linear | TorchHead
    """A `Linear` reads the stack's output after its final norm, and a `TorchHead` reads it before."""

    sampling: str = "main"
    """This names the head's sampling values: `"main"`, `"depth"` or `"action"`.

    Only `"main"` heads have a repetition penalty, and each has its own.
    """

    allowed: int | None = None
    """Ids from this one on are barred, except those in `eos`. Bar every id that the codec lacks."""

    eos: tuple[int, ...] = ()
    """Drawing one of these ids ends the sequence."""

    depth: Decoder | None = None
    """This `Decoder` runs before the head, over the inputs that it has not yet seen in this step."""

    next_input: torch.Tensor | None = None
    """This table, `[ids, depth width]`, embeds the head's draw as the depth stack's next input."""

    output: int | None = None
    """The head writes this output of the step. By default that is its own place among the heads."""

    first_id: int = 0
    """In a flattened network, this number is added to the head's draw before `embed` reads it."""

    soft_cap: float | None = None
    """If this is set, the logits are squashed to `soft_cap * tanh(logits / soft_cap)` before the draw."""

    penalty_history: int | None = None
    """If this is set, the repetition penalty compounds: an id is penalised once for each time that it was drawn.

    The value is the most steps that the penalty can look back over.
    """

    def output_at(self, index: int) -> int:
        """Return the output that it writes, given its place among the heads."""
        return index if self.output is None else self.output


@dataclass(eq=False, kw_only=True)
class Network(ABC):
    """The part of a model on the device: its weights and its tensor code.

    Subclass it as a dataclass with `eq=False, kw_only=True`, and write `embed`. A step embeds the last step's outputs
    and the feed, runs the backbone, and draws from each head.

    The methods that take `ops`, a `batch` or tensors are captured, so their Python runs only while the pipeline loads.
    Keep to fixed shapes in them. Do not read a tensor on the host, or make one from host data.
    """

    backbone: Decoder
    """The backbone is the main stack of layers. For layers that a `Decoder` lacks, use a `TorchNetwork`."""

    heads: Sequence[Head]
    """The network has a `Head` for each draw of a step, in order."""

    depth_projection: Linear | None = None
    """This `Linear` turns the backbone's normed output into a depth stack's first input."""

    first_stage: Sequence[Head] = ()
    """A sequence that `is_first_stage` draws from these heads instead. Such a network has only one slot."""

    is_flattened: bool = False
    """Set this under the `Flattened` pattern. The network's one stream then has each head's draw in turn."""

    latent_head: LatentHead | None = None
    """This `LatentHead` makes each frame, if the model sets `makes_latents`."""

    extra_outputs: ClassVar[int] = 0
    """A step has this many outputs after the heads' own, which `after_head` writes."""

    feed_streams: ClassVar[int] = 0
    """A position has this many streams after the outputs, which come from the prompt's `feed`."""

    shifts_rope: ClassVar[bool] = False
    """Set this if the prompts have a `rope_offset`."""

    adds_to_depth: ClassVar[bool] = False
    """Set this if `to_depth` fills in every depth input, so that the draws' embeddings are added to them."""

    guidance_picks_candidates: ClassVar[bool] = False
    """If this is set, guidance only picks the `filter_k` best ids, and the main branch's own logits decide among them.
    """

    sizes_its_cache: ClassVar[bool] = False
    """Set this if the model's plans or sequences ask for caches of their own sizes."""

    hooked_heads: ClassVar[tuple[int, ...] | None] = None
    """`after_head` is called only after the heads at these indices, which is faster. None means all of them."""

    @abstractmethod
    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Turn int64 `[rows, steps, streams]` into `[rows, steps, width]`, in the prefill and in a step alike.

        Padding has ids of 0. A model of latents finds each position's latent in `batch.latents`, and in a step its
        first id is the stop head's last draw.
        """

    @property
    def outputs(self) -> int:
        """A step has this many outputs: one for each head, and the `extra_outputs`."""
        return len(self.heads) + self.extra_outputs

    @property
    def streams(self) -> int:
        """A position has this many ids: the outputs and then the feed, or only one in a flattened network."""
        return 1 if self.is_flattened else self.outputs + self.feed_streams

    @property
    def has_window(self) -> bool:
        """This says whether any layer of the backbone has a sliding window of its own."""
        return any(layer.attention.window is not None for layer in self.backbone.layers)

    @property
    def embedding_weights(self) -> Sequence[torch.Tensor]:
        """`embed` reads these weights in full. A benchmark counts them in the least time that a frame could take."""
        return ()

    @property
    def feed_padding(self) -> int:
        """Steps read this id in the feed's streams once the feed is used up."""
        return -1

    @property
    def known_frames(self) -> int:
        """This is the most frames that a sequence's `Delayed` pattern knows beforehand, plus its longest delay.

        Override it only if that can be over 16.
        """
        return 0

    def check(self, passes: int) -> None:
        """Refuse what no step can be built from. `passes` are those of its model's pattern."""
        if passes != (own := len(self.heads) if self.is_flattened else 1):
            raise InputError(
                f"The network runs its backbone {counted(own, 'time')} a frame, and the model's pattern {passes}. "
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
        """Return the segments that run the backbone over `hidden`, `[rows, steps, width]`, and change it in place.

        Override it for a backbone that is more than one `Decoder`, and run each by `SlotResources.stack_segments`.
        """
        return self.backbone.segments(ops, hidden, cache, batch)

    def prompt_layers(
        self, ops: Kernels, hidden: torch.Tensor, ids: torch.Tensor, cache: KVCache, batch: Batch
    ) -> list[Segment]:
        """Return the prefill's segments, as `layers` does. Override it if they depend on the prompt's `ids`."""
        return self.layers(ops, hidden, cache, batch)

    def logits(self, ops: Kernels, hidden: torch.Tensor, head: Head) -> torch.Tensor:
        """Return a head's logits, as float32 `[rows, 1, ids]`.

        Override it for a head that is more than a projection.
        """
        if isinstance(head.linear, TorchHead):
            return head.linear.run(hidden).float().contiguous()
        out = hidden.new_empty(len(hidden), 1, head.linear.outputs, dtype=torch.float32)
        return ops.project(hidden, head.linear, norm=(head.depth or self.backbone).norm, out=out)

    def to_depth(self, ops: Kernels, hidden: torch.Tensor, inputs: torch.Tensor, batch: Batch) -> None:
        """Write the first of the depth stack's `inputs`, `[positions, rows, 1, width]`, from the backbone's output."""
        if self.depth_projection is not None:
            ops.project(hidden, self.depth_projection, norm=self.backbone.norm, out=inputs[0])
        elif self.backbone.norm is not None:
            ops.normalize(hidden, self.backbone.norm, inputs[0])
        else:
            inputs[0].copy_(hidden)

    def before_step(self, ids: torch.Tensor, batch: Batch) -> None:
        """Change a step's input, `[sequences, branches, streams]`, in place. `batch` has a row for each branch."""

    def after_head(self, index: int, rows: RowState) -> None:
        """Write any extra outputs into `rows.codes`, after the draw of the head at this index.

        Change only the slots that run, whose `halt` is 0.
        """

    def is_finished(self, outputs: torch.Tensor) -> torch.Tensor | None:
        """Detect an ending that is not one id. Given a step's outputs, `[outputs, slots]`, return bool `[slots]`.

        Where the result is true, the sequence ends, and that step makes no frame.
        """
        return None

    def allocate(self, resources: SlotResources) -> None:
        """Make any state that the network keeps for each slot. The method is called while the pipeline loads."""

    def start(self, slot: int, prompt: Prompt) -> None:
        """Fill in a slot's state from the prompt's `extra` when its sequence starts.

        Use `upload`, which does not wait.
        """

    def update(self, slot: int, extra: Any) -> None:
        """Change a slot's state by an `Update`'s `extra`, between two steps. Use `upload`, which does not wait."""
