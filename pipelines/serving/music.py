"""From the messages of a music socket to what the pipeline is asked. No control here can name a file."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...components.errors import InputError, StepgraphError, brief
from ..models.magenta.changes import KEYS, STYLE_KEYS
from ..models.magenta.pipeline import OPENING_KEYS, Music
from ..models.magenta.request import MusicRequest
from .schemas import common_fields, given

log = logging.getLogger(__name__)

CONTROLS = tuple(key for key in KEYS if key != "prompt_audio")


class MusicParser:
    """The operator's `inputs` and `common` keys are every stream's defaults. Making it checks them."""

    def __init__(self, pipeline: Music, inputs: Mapping[str, Any], common: Mapping[str, Any]) -> None:
        for key in ("midi_file", "schedule", "schedule_file"):
            if inputs.get(key) is not None:
                raise InputError(f"input.{key} is set, and a server's music is steered by its callers. Leave it out.")
        self._pipeline, self._defaults = pipeline, pipeline.request_from(dict(inputs), **common)
        style = pipeline._opening_style(self._defaults)  # once, so that no caller's request reads a path
        self._defaults = replace(self._defaults, prompt=None, prompt_audio=None, blend=None, style_tokens=style)
        self._takes_prompts = True
        pipeline.check(self._defaults)

    def sample(self) -> MusicRequest:
        """For the warm-up, with all the rows that a caller can ask for."""
        return replace(self._defaults, guidance_style=0.0, guidance_notes=0.0)

    def prepare(self) -> None:
        """Load MusicCoCa, so that no caller waits for it."""
        try:
            self._pipeline._styles._loaded()
        except StepgraphError as error:
            self._takes_prompts = False
            log.warning("Callers can give style_tokens, but no prompts: %s", error)

    def read(self, body: Mapping[str, Any]) -> MusicRequest:
        controls = self.controls(given(body, *OPENING_KEYS))
        no_style: dict[str, Any] = {"style_tokens": None} if controls.keys() & set(STYLE_KEYS) else {}
        guidance = body.get("guidance") or {}
        if not isinstance(guidance, Mapping) or guidance.keys() - set(Music.grouped_keys["guidance"]):
            raise InputError(f"guidance is {brief(guidance)}. Give an object with any of: style, notes, tokens.")
        scales = {f"guidance_{key}": value for key, value in guidance.items()}
        return replace(self._defaults, **no_style | controls | scales | common_fields(body, self._pipeline._sampler))

    def controls(self, change: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := [key for key in change if key not in CONTROLS]:
            raise InputError(f"{brief(unknown[0])} is no control here. The keys are: {', '.join(CONTROLS)}.")
        parts = change.get("blend")
        if isinstance(parts, list) and any(isinstance(part, Mapping) and "audio" in part for part in parts):
            raise InputError('blend has a recording, which a caller can\'t name. Give {"text": ..., "weight": ...}.')
        if not self._takes_prompts and (change.get("prompt") is not None or parts is not None):
            raise InputError("prompt is set, and this server has no style encoder. Give style_tokens.")
        return dict(change)
