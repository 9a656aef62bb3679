"""`task=voice`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...components.errors import InputError
from ...components.files import check_writable
from ...components.text.wrapping import unwrap
from ..models.qwen3_tts.pipeline import Talker
from ..models.qwen3_tts.request import REFERENCE_KEYS
from ..pipeline import Pipeline
from ..request import pop_text
from .record import summary_line

log = logging.getLogger(__name__)

VOICE = "voice.safetensors"


class SaveVoice:
    """Prepares the voice of a reference, and says nothing."""

    def run_unloaded(self, pipeline: Pipeline, inputs: Mapping[str, Any], folder: Path, path: Path | None) -> str:
        if not isinstance(pipeline, Talker):
            raise InputError(f"task=voice is for pipeline=talker, and this is pipeline={pipeline.name}.")
        ref_text, inputs = pop_text(inputs, "ref_text", unwrap)
        if inputs.get("ref_audio") is None:
            raise InputError("task=voice needs a recording. Give input.ref_audio, and its words in input.ref_text.")
        for key in ("text", "text_file", "speaker", "instruct", "voice"):
            if inputs.get(key) is not None:
                raise InputError(f"input.{key} is set, and task=voice only prepares a reference. Leave it out.")
        path = path or folder / VOICE
        if path.suffix.lower() != ".safetensors":
            raise InputError(f"output.path is '{path}', and a voice is a safetensors file. End it in .safetensors.")
        check_writable(path)
        if pipeline._random_weights:
            log.warning("The weights are random, so the voice is noise.")
        reference = {key: inputs[key] for key in REFERENCE_KEYS if key in inputs}
        pipeline.prepare_voice(**reference, ref_text=ref_text).save(path)
        return summary_line("voice", f"{path}\ngive it as input.voice, with the same model")
