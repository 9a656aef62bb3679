"""The parts and the sizes of a pipeline, as a model sees them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch

from ...components.cache.options import Cache
from ...components.codecs.base import Codec
from ...components.errors import InputError
from ...components.graph.step import GraphPolicy
from ...components.runtime.streams import OnDemand
from ...components.sampling.adjusting import check_same_adjustment
from ...components.sampling.samplers import OTHER_HEADS, Sampler, SamplingValues
from .request import Request

HeadSampling = Mapping[str, SamplingValues | None]  # a model's own, by the heads' names; None follows "main"


@dataclass(frozen=True, eq=False)
class Setup:
    """The parts and the sizes of a pipeline, as a model is given them."""

    own_sampling: HeadSampling
    opened_codec: Codec | None

    graph: GraphPolicy
    """This is the graph policy, such as `WholeStep`."""

    cache: Cache
    """This `Cache` has the kind and the size of the backbone's cache."""

    sampler: Sampler
    """This sampler is used for a request that has none of its own."""

    device: torch.device
    """The model runs on this device."""

    dtype: torch.dtype
    """The model computes in this dtype."""

    rows: int
    """This many sequences can run at once."""

    encoders: OnDemand
    """This keeps the encoders of recordings, which are loaded on first use.

    `with setup.encoders.use(setup.codec.load_encoder) as encoder` gives the codec's.
    """

    low_memory: bool = False
    """If this is true, a model that works in phases keeps only the running phase's weights on the device."""

    codec_rows: int | None = None  # the most whole chunks in one pass of the codec, if not the codec's own choice
    prefill_tokens: int | None = None  # of the only prompt, if the engine will have no other

    @property
    def codec(self) -> Codec:
        """This is the opened `Codec` of a model that makes sound."""
        assert self.opened_codec is not None
        return self.opened_codec

    @property
    def resident_gb(self) -> float | None:
        """This is the budget for weights on the device, in gigabytes, or None if no layer is streamed."""
        return getattr(self.graph, "resident_gb", None)

    def sampling_for(self, request: Request) -> dict[str, SamplingValues]:
        """Return each head's `SamplingValues`: the model's own, under the request's sampler or else the pipeline's."""
        if request.sampler is None:
            return dict(self._usual_sampling)
        return self._sampling_under(request.sampler)

    @cached_property
    def _usual_sampling(self) -> dict[str, SamplingValues]:
        return self._sampling_under(self.sampler)

    def _sampling_under(self, sampler: Sampler) -> dict[str, SamplingValues]:
        check_same_adjustment(sampler, self.sampler)
        values = {"main": sampler.first_values(self.own_sampling["main"] or SamplingValues())}
        for head in OTHER_HEADS:
            if head in self.own_sampling:
                values[head] = sampler.head_values(head, self.own_sampling[head] or values["main"])
                continue
            for key, value in getattr(sampler, head).items():
                if value is not None:
                    raise InputError(
                        f"sampler.{head}.{key} is set, and this model has no such head. Use sampler.{key}."
                    )
        return values
