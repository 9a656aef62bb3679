"""The tasks that time a pipeline, and save and log the run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

from ...components.audio.chaptered import Tags
from ...components.interrupts import deferred_interrupts, one_interrupt
from ...components.terminal import say
from ...components.tracking.run_folder import AUDIO, TEXT, TRACE, RunFolder
from ...components.tracking.tracker import Metrics
from ..pipeline import Pipeline
from ..request import Request
from . import profile
from .base import Job
from .measure import Outcome
from .objective import objective_of
from .outputs import Copy
from .prompt_sets import Prompts
from .record import files_of, output_files, result_of, rounded, summary_line, summary_of
from .writer import OutputWriter

log = logging.getLogger(__name__)


@dataclass
class Findings:
    """What a task adds to its run after the timing."""

    metrics: Metrics = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    input_id: str | None = None  # if its requests do not tell its input


class RecordedTask(ABC):
    name: ClassVar[str]
    ends_by_interrupt: ClassVar[bool] = False
    fallbacks: ClassVar[Mapping[str, bool]]  # of a demo, as `Job.pipeline` takes them
    prompts: Prompts = MappingProxyType({})  # of its own, in place of `input.text`
    objective: str | list[str] | None = None

    @abstractmethod
    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        """One request's output goes into `writer`."""

    def requests(self, job: Job, pipeline: Pipeline) -> list[Request]:
        return job.requests(pipeline, self.prompts)

    def assess(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], rows: int, files: Mapping[str, Any]
    ) -> Findings:
        """After `measure`, which ran `rows` requests at once and made `files`. It may close the pipeline."""
        return Findings()

    def run(self, job: Job) -> object:
        if (earlier := job.resumed(self.prompts)) is not None:
            say(summary_line("skipped", f"{job.folder} has this job's finished run"))
            return objective_of(earlier, self.objective)
        folder, tracker = RunFolder(job.folder), job.tracker()
        with closed_after(job.pipeline(**self.fallbacks)) as pipeline:
            job.output_path()  # before an input is read, since it may be that file
            requests = self.requests(job, pipeline)
            copy = Copy(job, rate := pipeline.rate_of(requests[0]), pipeline.channels)
            writer = OutputWriter(job.folder, rate, pipeline.model.codebooks, pipeline.channels)
            with writer, one_interrupt(), _keeping_fragment(folder, writer, job.is_silent):
                files, record, tags = self._record(job, pipeline, requests, writer)
                is_take = self.ends_by_interrupt and pipeline.model.is_endless and requests[0].max_frames is None
                is_fragment = record["finish_reason"] == "cancelled" and not (is_take and record["frames"])
                with deferred_interrupts():
                    if is_fragment:
                        folder.keep_earlier_run()
                    folder.save(files, record)
                    say(summary_of(record, folder))
        # The run is saved by now, so a failure from here on loses nothing.
        if copy.path is not None and record["audio_seconds"]:
            say(summary_line("copy", str(copy.write(folder.file(AUDIO), tags, is_fragment))))
        elif copy.path is not None:
            log.warning("The run made no sound, so %s was not written.", copy.path)
        if not folder.tag and (logged := tracker.log(job.folder, record, job.content())):
            say(summary_line("W&B", logged))
        if record["finish_reason"] == "cancelled" and (job.in_sweep or not self.ends_by_interrupt):
            raise KeyboardInterrupt
        return objective_of(record, self.objective)

    def _record(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter
    ) -> tuple[dict[str, bytes | Path], dict[str, Any], Tags]:
        outcome = self.measure(pipeline, requests, writer, job.started)
        with deferred_interrupts():
            files, record = files_of(outcome, writer, job.is_silent), result_of(pipeline, outcome, writer)
        if job.config["profile"] and record["finish_reason"] != "cancelled":
            stages = profile.time_stages(pipeline, outcome.saved.request, outcome.rows)
            record["stage_ms"] = {name: round(milliseconds, 4) for name, milliseconds in stages.items()}
            files[TRACE] = profile.trace(pipeline, outcome.saved.request, outcome.rows)
        findings = self.assess(job, pipeline, requests, outcome.rows, files)
        for notice in findings.notices:
            log.warning(notice)
        record["metrics"] |= rounded(findings.metrics)
        record["notices"] += findings.notices
        record |= job.identity_of(self.name, requests)
        return files | findings.files, record | {"input_id": findings.input_id or record["input_id"]}, outcome.tags


@contextmanager
def closed_after(pipeline: Pipeline) -> Iterator[Pipeline]:
    """Python aborts at its exit if the engine's thread is still at work, so no interrupt cuts this short."""
    try:
        yield pipeline
    finally:
        with deferred_interrupts():
            pipeline.close()


@contextmanager
def _keeping_fragment(folder: RunFolder, writer: OutputWriter, is_silent: bool) -> Iterator[None]:
    """Of a run that is stopped before it is saved, the output is kept with no record."""
    try:
        yield
    except KeyboardInterrupt:
        if (writer.frames or writer.score) and not is_silent and all(map(Path.exists, writer.finish().values())):
            folder.keep_earlier_run()
            folder.write(files := output_files(writer))
            say(summary_line("kept", str(folder.file(AUDIO if AUDIO in files else TEXT))))
        raise
