"""`task=generate`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ...components.errors import CheckpointUnavailableError, InputError
from ...components.files import claimed
from ...components.interrupts import on_first_interrupt
from ...components.terminal import say
from ...components.text.documents import read_document
from ...components.text.prose import typed_prose
from ...components.tracking.run_folder import PIECES, unwritable
from ...components.validation import Text, validate, validated
from ..engine.stream import Stream
from ..pipeline import Pipeline
from ..request import MAX_SPOKEN_CHARACTERS, Chunk, Phase, Request
from ..speech.narrator import Narrator
from .base import Job
from .measure import Outcome, speed_metrics, timed_batch, timed_load
from .offline.book import Book, Pauses
from .offline.narration import Narration
from .offline.remaking import Standards
from .offline.sizing import Workload, with_an_end
from .offline.timeline import Timeline
from .outputs import effects_of
from .record import show_phase, summary_line
from .recorded import RecordedTask, closed_after
from .writer import OutputWriter


class Generate(RecordedTask):
    """One request is written as it streams. Speech of several pieces is a `Book`, whose pieces are stored."""

    name = "generate"
    fallbacks: ClassVar = {"small_model": True, "random_weights": True}
    applies_effects = True

    @validated("task.")
    def __init__(
        self,
        *,
        attempts: int = Standards.attempts,
        asr: str | None = None,
        max_word_error_rate: float = Standards.max_word_error_rate,
        paragraph_pause: float = Pauses.paragraph_pause,
        chapter_pause: float = Pauses.chapter_pause,
        clone_checkpoint: Text | None = "auto",
    ) -> None:
        self._standards = Standards(attempts, asr, max_word_error_rate)
        self._pauses = Pauses(paragraph_pause, chapter_pause)
        self._clone_checkpoint = clone_checkpoint
        self._book: Book | None = None
        self._cloner: Pipeline | None = None

    def requests(self, job: Job, pipeline: Pipeline) -> list[Request]:
        self._job, self._effects, inputs = job, effects_of(job), job.config["input"]
        self._standards.find_whisper(pipeline)
        if not isinstance(pipeline.model, Narrator):
            return super().requests(job, pipeline)
        prose, key = None, "input.text_file"
        if inputs.get("text_file") is not None and inputs.get("text") is None:
            prose = read_document(key, validate(key, inputs["text_file"], Text))
        # A book may be longer than a request, since only its pieces are sent.
        fields = {"text": prose.running_text[:MAX_SPOKEN_CHARACTERS], "text_file": None} if prose else {}
        request: Any = job.request(pipeline, fields)
        self._book = book = Book(pipeline, request, prose or typed_prose(request.text), self._pauses)
        if book.opening is not None and (checkpoint := pipeline.model.cloner()):
            self._cloner = self._open_cloner(job, pipeline, book, checkpoint)
        context, batch = 0 if book.opening is None else book.pieces[book.opening].frames, job.config["batch"]
        if len(book.pieces) > 1:
            workload = Workload.of(piece.frames for piece in book.pieces)
            workload.fit(self._cloner or pipeline, batch.get("rows") is None, context)
        elif batch.get("rows") is None:
            pipeline.fit(book.pieces[0].request(request), rows=True)
        batch["rows"] = (self._cloner or pipeline).setup.rows
        return [request]

    def _open_cloner(self, job: Job, pipeline: Pipeline, book: Book, usual: str) -> Pipeline | None:
        """Before any work, so that none is done for nothing."""
        if self._clone_checkpoint is None:
            book.opening = None
            pipeline.notices.append("task.clone_checkpoint is null, so the voice changes from piece to piece.")
            return None
        if job.config["profile"]:
            raise InputError("profile=true times one model, and this text takes two. Add task.clone_checkpoint=null.")
        name = usual if self._clone_checkpoint == "auto" else self._clone_checkpoint
        try:
            cloner = job.pipeline_maker({"model": job.config["model"] | {"checkpoint": name, "revision": None}})()
        except CheckpointUnavailableError as error:
            raise InputError(
                f"One voice throughout needs a checkpoint that clones the opening piece, but {error} "
                "Name its folder in task.clone_checkpoint, or set that to null for a new voice in each piece."
            ) from None
        if not getattr(cloner.model, "clones", False):
            raise InputError(f"task.clone_checkpoint is '{name}', which can't clone. Give one such as {usual}.")
        pipeline.setup.rows = 1
        return cloner

    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        if (book := self._book) is None:
            outcome = _stream(pipeline, with_an_end(pipeline, requests[0]), writer, started)
            writer.apply(self._effects)
            return replace(outcome, saved=replace(outcome.saved, audio_seconds=writer.seconds))
        timeline, faults = Timeline(book, writer, pipeline.rate_of(book.request)), list[str]()
        if not book.is_one_request or self._standards.asr is not None:
            outcome = self._narrate(pipeline, timeline, writer, started, attempts=0)
        else:
            outcome = _stream(pipeline, book.pieces[0].request(book.request), writer, started, faults)
            if faults and self._standards.attempts_for(pipeline, book.request) > 1:
                writer.start_again()
                startup = {key: outcome.metrics[key] for key in ("startup_s", "load_s")}
                outcome = self._narrate(pipeline, timeline, writer, started, attempts=1)
                outcome.metrics.update(startup)
            elif outcome.saved.pieces:
                timeline.place(outcome.saved.pieces, next(iter(faults), None))
        writer.apply(self._effects)
        timeline.finish(self._effects.speed)
        saved = replace(outcome.saved, request=book.request, pieces=timeline.pieces, audio_seconds=writer.seconds)
        return replace(outcome, saved=saved, files=timeline.files(), tags=timeline.tags())

    def _narrate(
        self, pipeline: Pipeline, timeline: Timeline, writer: OutputWriter, started: float, attempts: int
    ) -> Outcome:
        """Its speeds are of the pieces that this run made."""
        folder, narration = self._job.folder, Narration(self._job, pipeline, timeline, self._standards, attempts)
        record: dict[str, Any] = {"cloned_by": self._cloner.model.record_name()} if self._cloner else {}
        with closed_after(self._cloner) if self._cloner else nullcontext(), logging_redirect_tqdm():
            try:
                with claimed(folder, folder / PIECES, spared=writer.drafts):
                    startup, peak = timed_load(pipeline, started)
                    made = narration.run(self._cloner)
            except OSError as error:
                raise unwritable(folder, error) from None
            metrics = speed_metrics(narration.pipeline, [[made]] if made.frames else [], peak) | startup
        if not timeline.is_whole:
            say(summary_line("resume", f"run the same command with hydra.run.dir={folder}"))
        record["pieces_made"] = narration.made
        return Outcome(replace(made, frames=writer.frames), metrics, 1, [], record=record)


def _stream(
    pipeline: Pipeline, request: Request, writer: OutputWriter, started: float, faults: list[str] | None = None
) -> Outcome:
    """`faults` takes the stream's warnings, in place of the log."""
    startup, peak = timed_load(pipeline, started)
    progress = tqdm(desc="generating", total=request.max_frames, unit=" frames", leave=False, disable=None)
    phases: list[Phase] = []

    def keep(row: int, chunk: Chunk) -> None:
        writer.add(chunk)
        progress.update(0 if phases else len(chunk.codes))

    def around(stream: Stream) -> AbstractContextManager[None]:
        phases.extend(stream.phases)
        stream.on_wait = partial(show_phase, progress, phases)
        stream.warn = stream.warn if faults is None else faults.append
        return on_first_interrupt(stream.close)  # it ends between two chunks, and the run is saved whole

    with progress, logging_redirect_tqdm():
        batch = timed_batch(pipeline, [request], keep, around)
    metrics = speed_metrics(pipeline, [batch], peak) | startup
    return Outcome(batch[0], metrics, 1, [])
