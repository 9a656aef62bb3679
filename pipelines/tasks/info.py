"""`task=info`."""

import math
from dataclasses import MISSING
from functools import partial
from typing import Any, Literal, get_args, get_origin

from annotated_types import Interval

from ...components.runtime.device import MEGABYTE
from ...components.terminal import say, summary_line
from ...components.wording import counted
from ..contract.model import AudioModel
from ..contract.request import Mark, Request
from ..speech.model import SpeechModel
from .base import Job
from .outputs import effects_of
from .preview import preview_of


class Info:
    """What a checkpoint offers, from its config. Its weights are neither downloaded nor read.

    Given a text file, it shows what would be read of that instead, and needs no checkpoint at all.
    """

    applies_effects = True  # so that it can be added to a book's own command

    def run(self, job: Job) -> None:
        inputs = job.config["input"]
        if inputs.get("text_file") is not None:
            say(preview_of(inputs["text_file"], inputs.get("chapters"), effects_of(job).speed))
            return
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
                unit = "latent value" if model.makes_latents else "code"
                rate = pipeline.setup.codec.frames_per_second
                lines["frames"] = f"{rate:g} a second, of {counted(model.codebooks, unit)}"
            if own := list(map(partial(_describe, model.request_type), model.request_type.outside_fields())):
                lines["fields"] = "\n".join(own)
        say("\n".join(summary_line(label, text) for label, text in lines.items()))


def _describe(kind: type[Request], name: str) -> str:
    """A field of the model's own."""
    parts, default = kind.marks()[name], kind.__dataclass_fields__[name].default
    words = [_type_of(parts), *[f"default {default!r}"] * (default is not MISSING)]
    words += ["private"] * any(mark in parts for mark in (Mark.TEXT, Mark.FILE, Mark.NESTED, Mark.PRIVATE))
    words += ["a server's callers may set it"] * (Mark.REMOTE in parts)
    return f"{kind.key_of(name)}: {'; '.join(words)}"


def _type_of(parts: list[Any]) -> str:
    if get_origin(parts[0]) is Literal:
        return " or ".join(map(str, get_args(parts[0])))
    bounds = [f" from {part.ge} to {part.le}" for part in parts if isinstance(part, Interval)]
    return "".join([getattr(parts[0], "__name__", str(parts[0])), *bounds])
