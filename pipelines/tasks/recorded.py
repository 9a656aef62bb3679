"""The tasks that time a pipeline, and save and log the run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

from ...components.interrupts import deferred_interrupts, one_interrupt
from ...components.terminal import say, summary_line
from ...components.tracking.run_folder import (
    AUDIO,
    CODES,
    CUES,
    FRAME_TIMES,
    PROSE,
    SCHEDULE,
    SCORE,
    SUBTITLES,
    TEXT,
    TRACE,
    UTTERANCES,
    WEB_SUBTITLES,
    RunFolder,
)
from ...components.tracking.tracker import Metrics
from ..contract.model import AudioModel, Steerable
from ..contract.request import Request
from ..engine.demand import LoneRequest
from ..pipeline import Pipeline
from ..speech.narrator import Narrator
from ..streams.prepared import PreparedRequest
from . import profile
from .base import Job
from .measure import Outcome
from .migrations import files_of_run
from .objective import objective_of
from .outputs import Copy
from .prompt_sets import Prompts
from .record import files_of, output_files, result_of, rounded
from .summary import Summary
from .writer import OutputWriter

log = logging.getLogger(__name__)


@dataclass
class Findings:
    """What a task adds to its run after the timing."""

    metrics: Metrics = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    input_ids: dict[str, str] = field(default_factory=dict)  # for its record, if its requests do not tell its input


class RecordedTask(ABC):
    """Checks its requests, measures them, and then saves and logs the run."""

    name: ClassVar[str]
    ends_by_interrupt: ClassVar[bool] = False
    shows_figures: ClassVar[bool] = False  # its summary has its measurements, which `result.json` always has
    fallbacks: ClassVar[Mapping[str, bool]]  # of a demo, as `Job.pipeline` takes them
    times_words = False  # it writes the times of the words, whether or not the model tells them
    prompts: Prompts = MappingProxyType({})  # of its own, in place of `input.text`
    objective: str | list[str] | None = None
    prepared: Sequence[PreparedRequest] = ()  # the plans of its requests, each of which can be started once
    held: ExitStack  # what the task enters into this is held until the run and its copy are saved

    @abstractmethod
    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        """Run the requests, and put the output of one into `writer`."""

    def requests(self, job: Job, pipeline: Pipeline) -> list[Request]:
        """Check the task's requests, and suit the pipeline to them."""
        self.prepared = job.requests(pipeline, self.prompts)
        if not self.prompts:
            fit_to_request(job, pipeline, self.prepared[0])
        job.config["batch"]["rows"] = pipeline.setup.rows
        return [each.request for each in self.prepared]

    def copy_of(self, job: Job, rate: int, channels: int) -> Copy:
        """Check `output.path`, once the requests are known, and return what writes it."""
        return Copy(job, rate, channels)

    def assess(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], rows: int, files: Mapping[str, Any]
    ) -> Findings:
        """Judge a run that had `rows` requests at once and made `files`. It may close the pipeline."""
        return Findings()

    def run(self, job: Job) -> object:
        earlier = job.resumed(self.prompts)
        if earlier is not None:
            say(summary_line("skipped", f"this job has finished before, in {job.folder}"))
            return objective_of(earlier, self.objective)
        folder = RunFolder(job.folder, files_of_run)
        tracker = job.tracker()
        with ExitStack() as self.held:
            record = self._make_and_save(job, folder)
        logged = None if folder.tag else tracker.log(job.folder, record, job.content())
        if logged:
            say(summary_line("W&B", logged))
        if record["finish_reason"] == "cancelled" and (job.in_sweep or not self.ends_by_interrupt):
            raise KeyboardInterrupt
        return objective_of(record, self.objective)

    def _make_and_save(self, job: Job, folder: RunFolder) -> dict[str, Any]:
        with closed_after(job.pipeline(**self.fallbacks)) as pipeline:
            job.output_path()  # before an input is read, since it may be that file
            folder.refuse_others_files(self._file_names(job, pipeline))
            requests = self.requests(job, pipeline)
            rate = pipeline.rate_of(requests[0])
            copy = self.copy_of(job, rate, pipeline.channels)
            model = pipeline.model
            writer = OutputWriter(job.folder, rate, model.codebooks, pipeline.channels, model.code_dtype)
            with writer, one_interrupt(), _keeping_fragment(folder, writer, job.is_silent):
                files, record, outcome = self._record(job, pipeline, requests, writer)
                is_take = self.ends_by_interrupt and pipeline.model.is_endless and requests[0].max_frames is None
                is_fragment = record["finish_reason"] == "cancelled" and not (is_take and record["frames"])
                shows_figures = self.shows_figures or job.config["profile"]
                summary = Summary(record, folder, files, job.started, shows_figures, outcome.remarks)
                with deferred_interrupts():
                    if is_fragment:
                        folder.keep_earlier_run()
                    folder.save(files, record)
                    self.held.callback(lambda: say(summary.text()))  # after the copy, even if that fails
        # The run is saved by now, so a failure from here on loses nothing.
        if copy.path is not None and record["audio_seconds"]:
            summary.asked_for = copy.write(folder.file(AUDIO), outcome.tags, is_fragment)
        elif copy.path is not None:
            log.warning("The run made no sound, so %s was not written.", copy.path)
        return record

    def _file_names(self, job: Job, pipeline: Pipeline) -> list[str]:
        """Return the names of the files that a run of this pipeline may write."""
        model = pipeline.model
        may_write = {
            AUDIO if pipeline.sample_rate else TEXT: True,
            CODES: True,
            FRAME_TIMES: True,
            SUBTITLES: model.times_words or self.times_words,
            WEB_SUBTITLES: self.times_words,
            SCHEDULE: isinstance(model, Steerable),
            SCORE: isinstance(model, AudioModel) and not model.streams_codes,
            TRACE: job.config["profile"],
            UTTERANCES: self.name == "evaluate",
            PROSE: isinstance(model, Narrator) and self.name == "generate",
            CUES: isinstance(model, Narrator) and self.name == "generate",
        }
        return [name for name, is_possible in may_write.items() if is_possible]

    def _record(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter
    ) -> tuple[dict[str, bytes | Path], dict[str, Any], Outcome]:
        outcome = self.measure(pipeline, requests, writer, job.started)
        with deferred_interrupts():
            files = files_of(outcome, writer, job.is_silent)
            record = result_of(pipeline, outcome, writer)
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
        return files | findings.files, record | findings.input_ids, outcome


def fit_to_request(job: Job, pipeline: Pipeline, prepared: PreparedRequest) -> None:
    """Suit a pipeline to the only request that it will run, and note its rows in the config."""
    chooses_rows = job.config["batch"].get("rows") is None
    pipeline.plan_memory(LoneRequest(prepared.outline, chooses_rows, prepared.request.max_frames))
    job.config["batch"]["rows"] = pipeline.setup.rows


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
            files = output_files(writer)
            folder.keep_earlier_run(has_record=False)
            folder.write(files)
            say(summary_line("kept", str(folder.file(AUDIO if AUDIO in files else TEXT))))
        raise
