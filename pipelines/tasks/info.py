"""`task=info`."""

import math

from ...components.runtime.device import MEGABYTE
from ...components.terminal import say
from ..model import AudioModel
from ..speech.model import SpeechModel
from .base import Job
from .record import summary_line


class Info:
    """What a checkpoint offers, from its config. Its weights are neither downloaded nor read."""

    def run(self, job: Job) -> None:
        if "weights" in job.config["model"]:
            job.config["model"]["weights"] = "random"
        job.config["device"] = "cpu"
        with job.pipeline() as pipeline:
            model = pipeline.model
            lines = {"model": f"{model.record_name()}, for pipeline={pipeline.name}"}
            if isinstance(model, SpeechModel):
                lines["speakers"] = ", ".join(model.speakers) or "none"
                lines["languages"] = ", ".join(model.languages)
                extras = {"a recording to clone": model.clones, "an instruction": model.takes_instruction}
                lines["takes"] = ", ".join(["text", *(name for name, is_taken in extras.items() if is_taken)])
            if parameters := sum(map(math.prod, getattr(model.source, "shapes", {}).values())):
                lines["weights"] = f"{parameters:,} parameters, {2 * parameters / MEGABYTE:,.1f} MB in bfloat16"
            if isinstance(model, AudioModel):
                lines["cache"] = f"{4 * math.prod(model.cache_sizes) / 2**10:g} KiB a position in bfloat16"
                lines["sound"] = f"{pipeline.sample_rate} Hz, {'mono' if pipeline.channels == 1 else 'stereo'}"
                lines["frames"] = f"{pipeline.setup.codec.frames_per_second:g} a second, of {model.codebooks} code(s)"
        say("\n".join(summary_line(label, text) for label, text in lines.items()))
