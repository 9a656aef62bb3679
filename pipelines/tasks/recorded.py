"""The tasks that time a pipeline, and save and log the run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from ...components.audio.export import check_export, export
from ...components.terminal import say
from ...components.tracking.run_folder import AUDIO, TRACE, RunFolder
from ..pipeline import Pipeline
from ..request import Request
from . import profile
from .base import Job
from .measure import Outcome
from .record import files_of, result_of, summary_line, summary_of
from .writer import OutputWriter

log = logging.getLogger(__name__)


class RecordedTask(ABC):
    name: ClassVar[str]
    ends_by_interrupt: ClassVar[bool] = False
    fallbacks: ClassVar[Mapping[str, bool]]  # of a demo, as `Job.pipeline` takes them
    prompts: Mapping[str, str] = {}  # texts of its own in place of `input.text`, by where each comes from

    @abstractmethod
    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        """One request's output goes into `writer`."""

    def run(self, job: Job) -> None:
        folder, tracker = RunFolder(job.folder), job.tracker()
        with job.pipeline(**self.fallbacks) as pipeline:
            path, requests = job.output_path(), job.requests(pipeline, self.prompts)
            rate = pipeline.rate_of(requests[0])
            if path is not None:
                check_export("output.path", path, rate)
            with OutputWriter(job.folder, rate, pipeline.model.codebooks, pipeline.channels) as writer:
                outcome = self.measure(pipeline, requests, writer, job.started)
                files, record = files_of(outcome, writer, job.is_silent), result_of(pipeline, outcome, writer)
                if job.config["profile"] and record["finish_reason"] != "cancelled":
                    stages = profile.time_stages(pipeline, outcome.saved.request, outcome.rows)
                    record["stage_ms"] = {name: round(milliseconds, 4) for name, milliseconds in stages.items()}
                    files[TRACE] = profile.trace(pipeline, outcome.saved.request, outcome.rows)
                record |= job.identity_of(self.name, requests)
                folder.save(files, record)
        # The run is saved by now, so a failure from here on loses nothing.
        say(summary_of(record, job.folder))
        if path is not None and record["audio_seconds"]:
            export(job.folder / AUDIO, path)
            say(summary_line("copy", str(path)))
        elif path is not None:
            log.warning("The run made no sound, so %s was not written.", path)
        if logged := tracker.log(job.folder, record, job.content()):
            say(summary_line("W&B", logged))
        if record["finish_reason"] == "cancelled" and (job.in_sweep or not self.ends_by_interrupt):
            raise KeyboardInterrupt
