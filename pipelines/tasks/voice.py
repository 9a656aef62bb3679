"""`task=voice`."""

import logging
from typing import Any

from ...components.errors import InputError
from ...components.files import check_is_free, check_writable
from ...components.terminal import say, summary_line
from ..speech.model import SpeechModel
from ..speech.voice import is_saved_voice
from .base import Job

log = logging.getLogger(__name__)

VOICE = "voice.safetensors"


class SaveVoice:
    """Prepares the voice of a reference, and says nothing."""

    def run(self, job: Job) -> None:
        with job.pipeline() as pipeline:
            model, path = pipeline.model, job.output_path() or job.folder / VOICE
            if not isinstance(model, SpeechModel):
                raise InputError(f"task=voice is for pipeline=talker, and this is pipeline={pipeline.name}.")
            inputs = job.config["input"]
            if inputs.get("ref_audio") is None:
                raise InputError("task=voice needs a recording. Give input.ref_audio.")
            for key in ("text", "text_file", "instruct", "voice"):
                if inputs.get(key) is not None:
                    raise InputError(f"input.{key} is set, and task=voice only prepares a reference. Leave it out.")
            if path.suffix.lower() != ".safetensors":
                raise InputError(f"output.path is '{path}', and a voice is a safetensors file. End it in .safetensors.")
            check_writable(path)
            if job.output_path() is None and not is_saved_voice(path):
                check_is_free(path, "hydra.run.dir")
            if model.weights == "random":
                log.warning("The weights are random, so the voice is noise.")
            fields: dict[str, Any] = {**model.request_type.read_files(inputs), "text": model.warm_up_text}
            request = model.request_type(**fields)
            pipeline.encode_voice(request).save(path)
        say(summary_line("voice", f"{path}\ngive it as input.voice, with the same model"))
