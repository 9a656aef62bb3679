"""`task=generate`."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, ClassVar, Literal

from annotated_types import Len
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ...components.errors import CheckpointUnavailableError, InputError, brief
from ...components.files import remove_drafts
from ...components.interrupts import on_first_interrupt
from ...components.terminal import say, summary_line
from ...components.text.documents import read_document
from ...components.text.prose import typed_prose
from ...components.validation import Give, Text, validate, validated
from ...components.wording import counted
from ..contract.request import MAX_SPOKEN_CHARACTERS, Request, SpokenRequest
from ..contract.results import Chunk
from ..engine.demand import FixedRows
from ..pipeline import Pipeline
from ..speech.narrator import Narrator
from ..streams.prepared import PreparedRequest
from ..streams.stream import Stream
from ..text.markup import ignored_tags_notice
from .base import Job
from .chapter_files import ChapterFiles
from .lengths import check_seconds, with_an_end
from .measure import Outcome, speed_metrics, timed_batch, timed_load
from .migrations import upgrade_pieces
from .offline.book import Book
from .offline.captions import Captions
from .offline.narration import Narration
from .offline.pauses import Margins, Pauses, PauseSeconds
from .offline.piece_file import recovered_entry
from .offline.shelf import pieces_folder
from .offline.standards import Standards, is_sampled
from .offline.store import Store
from .offline.takes import TakeOrders, Takes
from .offline.timeline import Timeline
from .outputs import BOOK_KEYS, Copy, effects_of, refuse_output_keys
from .record import show_phase
from .recorded import RecordedTask, closed_after, fit_to_request
from .writer import OutputWriter

MarginSeconds = Annotated[
    list[PauseSeconds], Len(2, 2), Give("the seconds before and after the sound, each up to 60, as in [1,3]")
]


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
        scene_pause: float | None = None,
        retake: Sequence[int] | int | None = None,
        takes: Mapping[int, int] | None = None,
        clone_checkpoint: Text | None = "auto",
        prune: bool = False,
    ) -> None:
        self._standards = Standards(attempts, asr, max_word_error_rate)
        self._pauses = Pauses(paragraph_pause, chapter_pause, scene_pause)
        self._orders = TakeOrders(retake, takes)
        self.times_words = asr is not None
        self._clone_checkpoint = clone_checkpoint
        self._prunes = prune
        self._book: Book | None = None
        self._cloner: Pipeline | None = None

    def requests(self, job: Job, pipeline: Pipeline) -> list[Request]:
        self._job = job
        self._effects = effects_of(job)
        self._standards.find_whisper(pipeline)
        if isinstance(pipeline.model, Narrator):
            return [self._plan_book(job, pipeline, pipeline.model)]
        refuse_output_keys(job, BOOK_KEYS, "speech")
        if self._orders:
            raise InputError(f"task.retake and task.takes are for speech, and this is pipeline={pipeline.name}.")
        request = job.request(pipeline, {})
        self.prepared = [pipeline.prepare(with_an_end(pipeline, request, self._effects))]
        fit_to_request(job, pipeline, self.prepared[0])
        return [request]

    def copy_of(self, job: Job, rate: int, channels: int) -> Copy:
        if self._book is None or not self._is_split:
            return super().copy_of(job, rate, channels)
        return ChapterFiles(job, rate, channels, self._book.chapters, len(self._book.all_chapters))

    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        book = self._book
        if book is None:
            outcome = _stream(pipeline, self.prepared[0], writer, started, logs_faults=True)
            writer.apply(self._effects)
            return replace(outcome, saved=replace(outcome.saved, audio_seconds=writer.seconds))

        captions = Captions(book.prose.text, self._standards)
        timeline = Timeline(book, writer, pipeline.rate_of(book.request), captions, self._margins, self._is_split)
        if book.is_streamed:
            outcome = self._stream_only_piece(pipeline, timeline, writer, started)
        else:
            outcome = self._narrate(pipeline, timeline, writer, started, attempts=0)
        timeline.finish(self._effects)
        saved = replace(outcome.saved, request=book.request, audio_seconds=writer.seconds)
        record = {**outcome.record, "pieces": list(map(asdict, timeline.pieces))}
        return replace(outcome, saved=saved, files=timeline.files(), record=record, tags=timeline.tags())

    def _plan_book(self, job: Job, pipeline: Pipeline, model: Narrator) -> Request:
        self._read_output_keys(job, pipeline)
        inputs = job.config["input"]
        prose = None
        fields: dict[str, object] = {}
        if inputs.get("text_file") is not None and inputs.get("text") is None:
            prose = read_document("input.text_file", validate("input.text_file", inputs["text_file"], Text))
            # A book may be longer than a request, since only its pieces are sent.
            fields = {"text": prose.running_text[:MAX_SPOKEN_CHARACTERS], "text_file": None, "chapters": None}
        request = job.request(pipeline, fields)
        assert isinstance(request, SpokenRequest)
        choice = inputs.get("chapters")
        folder = pieces_folder(job, pipeline, request)
        self._store = Store(folder, folder, "hydra.run.dir", recovered_entry)
        self._takes = Takes(folder, self._orders)
        may_stream = self._standards.asr is None and not any(self._margins)
        prose = prose or typed_prose(request.whole_text)
        self._book = book = Book(pipeline, request, prose, choice, self._pauses, self._takes, may_stream)
        self._check_and_report(pipeline, book, choice)
        if book.openings and model.needs_cloner:
            self._cloner = self._open_cloner(job, pipeline, book, model.cloner())

        first = book.pieces[0].prepared
        if book.is_one_piece and first is not None:
            fit_to_request(job, pipeline, first)
            return request
        speaking = self._cloner or pipeline
        context = max((opening.expected_frames for opening in book.openings), default=0.0)
        chooses_rows = job.config["batch"].get("rows") is None
        speaking.plan_memory(replace(book.workload, chooses_rows=chooses_rows, context_frames=context))
        job.config["batch"]["rows"] = speaking.setup.rows
        return request

    def _read_output_keys(self, job: Job, pipeline: Pipeline) -> None:
        """The margins are seconds of the finished sound, so they are made as much longer as it will be faster."""
        check_seconds(pipeline, self._effects)
        output = job.config.get("output", {})
        self._is_split = validate("output.split", output.get("split"), Literal["chapters"] | None) is not None
        margins = validate("output.margins", output.get("margins"), MarginSeconds | None) or ()
        self._margins = Margins(*(seconds * self._effects.speed for seconds in margins))

    def _check_and_report(self, pipeline: Pipeline, book: Book, choice: object) -> None:
        """A retake is refused if nothing is stored, since all of the book would be made anew."""
        folder = self._store.folder
        if self._orders and not folder.exists() and not book.is_one_piece:
            raise InputError(
                f"task.retake and task.takes change a book that an earlier run has stored, and {folder} has none. "
                "Add them to that run's own command, with the same settings and any hydra.run.dir."
            )
        if self._orders.retaken and not is_sampled(pipeline, book.request):
            raise InputError("task.retake is set, and a greedy draw gives the same take again. Use sampler=top_k.")
        if self._prunes and choice is not None and len(book.chapters) < len(book.all_chapters):
            raise InputError("task.prune would delete the chapters that input.chapters leaves out. Give one of them.")
        if book.ignored_tags:
            pipeline.notices.append(ignored_tags_notice(book.ignored_tags))
        ordered = {*self._orders.retaken, *(self._orders.takes or ())}
        for piece in book.pieces:
            if piece.number in ordered:
                take = f"take {piece.takes.chosen} of {piece.takes.total}"
                say(summary_line("retake", f"piece {piece.number}, {take}: {brief(piece.piece.text)}"))

    def _open_cloner(self, job: Job, pipeline: Pipeline, book: Book, usual: str) -> Pipeline | None:
        """Open the checkpoint that keeps the opening piece's voice, before any work is done for nothing."""
        if self._clone_checkpoint is None:
            book.openings = []
            pipeline.notices.append("task.clone_checkpoint is null, so the voice changes from piece to piece.")
            return None
        if job.config["profile"]:
            raise InputError("profile=true times one model, and this text takes two. Add task.clone_checkpoint=null.")
        name = usual if self._clone_checkpoint == "auto" else self._clone_checkpoint
        model = job.config["model"] | {"checkpoint": name, "revision": None, "adapter": None}
        try:
            cloner = job.pipeline_maker({"model": model})()
        except CheckpointUnavailableError as error:
            raise InputError(
                f"One voice throughout needs a checkpoint that clones the opening piece, but {error} "
                "Name its folder in task.clone_checkpoint, or set that to null for a new voice in each piece."
            ) from None
        if not getattr(cloner.model, "clones", False):
            raise InputError(f"task.clone_checkpoint is '{name}', which can't clone. Give one such as {usual}.")
        pipeline.plan_memory(FixedRows(1))
        return cloner

    def _stream_only_piece(
        self, pipeline: Pipeline, timeline: Timeline, writer: OutputWriter, started: float
    ) -> Outcome:
        """If it turns out bad and may have another attempt, it is made again as any book's piece is."""
        book = timeline.book
        assert book.pieces[0].prepared is not None
        outcome = _stream(pipeline, book.pieces[0].prepared, writer, started, logs_faults=False)
        is_bad = any(piece.fault is not None for piece in outcome.saved.pieces)
        if is_bad and self._standards.attempts_for(pipeline, book.request) > 1:
            writer.start_again()
            book.is_streamed = False
            startup = {key: outcome.metrics[key] for key in ("startup_s", "load_s")}
            outcome = self._narrate(pipeline, timeline, writer, started, attempts=1)
            outcome.metrics.update(startup)
        elif outcome.saved.pieces:
            timeline.place(outcome.saved.pieces)
        return outcome

    def _narrate(
        self, pipeline: Pipeline, timeline: Timeline, writer: OutputWriter, started: float, attempts: int
    ) -> Outcome:
        """Speak the book. The outcome's speeds are those of the pieces that this run made."""
        folder = self._job.folder
        store = self._store
        self.held.enter_context(store.opened(partial(upgrade_pieces, store.folder)))
        remove_drafts(folder, spared=writer.drafts)
        self._takes.save()
        narration = Narration(self._job, pipeline, timeline, store, self._standards, attempts)
        with closed_after(self._cloner) if self._cloner else nullcontext(), logging_redirect_tqdm():
            startup, peak = timed_load(pipeline, started)
            made = narration.run(self._cloner)
            metrics = speed_metrics(narration.pipeline, [[made]] if made.frames else [], peak) | startup
        store.settle_claims()
        is_shared = store.folder.parent != folder  # the same command finds it again
        remarks = {"stored": str(store.folder)} if is_shared else {}
        if not timeline.is_whole:
            where = "again" if is_shared else f"with hydra.run.dir={folder}"
            remarks["resume"] = f"run the same command {where}"
        elif self._prunes:
            remarks["pruned"] = f"{counted(narration.prune(), 'stored piece')} that this book does not have"
        record: dict[str, object] = {"cloned_by": self._cloner.model.record_name()} if self._cloner else {}
        record["pieces_made"] = narration.made
        return Outcome(replace(made, frames=writer.frames), metrics, 1, [], record=record, remarks=remarks)


def _stream(
    pipeline: Pipeline, prepared: PreparedRequest, writer: OutputWriter, started: float, logs_faults: bool
) -> Outcome:
    """Write one request as it comes. Unless it `logs_faults`, the faults of its pieces are left to the caller."""
    startup, peak = timed_load(pipeline, started)
    progress = tqdm(desc="generating", total=prepared.request.max_frames, unit=" frames", leave=False, disable=None)
    phases = prepared.outline.phases

    def keep(row: int, chunk: Chunk) -> None:
        writer.add(chunk)
        progress.update(0 if phases else len(chunk.codes))

    def around(stream: Stream) -> AbstractContextManager[None]:
        stream.on_wait = partial(show_phase, progress, phases)
        stream.logs_faults = logs_faults
        return on_first_interrupt(stream.close)  # it ends between two chunks, and the run is saved whole

    with progress, logging_redirect_tqdm():
        batch = timed_batch(pipeline, [prepared], keep, around)
    return Outcome(batch[0], speed_metrics(pipeline, [batch], peak) | startup, 1, [])
