"""From the messages of a music socket to what the pipeline is asked. No control here can name a file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from ...components.errors import InputError, brief
from ..model import AudioModel, Steerable
from ..pipeline import Pipeline
from .schemas import given, remote_fields, request_fields


class MusicParser:
    """The operator's `inputs` and `common` keys are every stream's defaults. Making it checks them."""

    def __init__(self, pipeline: Pipeline, inputs: Mapping[str, Any], common: Mapping[str, Any]) -> None:
        self._pipeline = pipeline
        self._model = cast(AudioModel, pipeline.model)
        self.controls = cast(Steerable, pipeline.model)
        self._defaults = self._model.served(pipeline.request_from(inputs, **common))
        pipeline.check(self._defaults)

    def sample(self) -> Any:
        return self._model.warm_up_request(self._defaults)

    def prepare(self) -> None:
        self._defaults = self._model.preload(self._defaults, self._pipeline.setup)

    def read(self, body: Mapping[str, Any]) -> Any:
        """The keys of a group, such as `guidance`, come as an object."""
        kind, grouped = self._model.request_type, dict[str, Any]()
        for group in kind.groups:
            keys = [name.partition("_")[2] for name in remote_fields(kind) if name.startswith(f"{group}_")]
            values = body.get(group) or {}
            if not isinstance(values, Mapping) or values.keys() - set(keys):
                raise InputError(f"{group} is {brief(values)}. Give an object with any of: {', '.join(keys)}.")
            grouped |= {f"{group}_{key}": value for key, value in values.items()}
        style = given(body, *self.controls.style_controls)
        self.controls.check_remote(style)
        no_style = dict.fromkeys(self.controls.style_controls) if style else {}
        return replace(self._defaults, **no_style | request_fields(body, self._pipeline) | grouped)
