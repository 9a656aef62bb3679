"""`task=evaluate`."""

import logging
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch

from ...components.audio.recording import Recording
from ...components.audio.speaker_verifier import SpeakerVerifier
from ...components.audio.whisper import find_whisper
from ...components.errors import CheckpointError, GenerationError, InputError
from ...components.progress import ProgressMeter
from ...components.sampling.samplers import MAX_SEED
from ...components.text.ssml import has_tags, without_tags
from ...components.tracking.run_folder import AUDIO, UTTERANCES
from ...components.tracking.utterances import Utterance, encode_utterances
from ...components.validation import Text, between, validated
from ...components.wording import counted
from ..contract.request import Request, SpokenRequest
from ..contract.results import Chunk, Generation
from ..engine.demand import FixedRows
from ..engine.messages import Pacing
from ..pipeline import Pipeline
from ..speech.narrator import wants_normalizing
from ..speech.proofreader import Proofreader
from ..streams.completions import Timing
from .base import Job
from .benchmark import Repeats, Tolerance, WeighedTask
from .measure import Outcome, TimedRequest, frame_gaps, speed_metrics, timed_load
from .migrations import released_evaluation_id
from .objective import Objective
from .offline.job_runner import JobRunner, Work
from .offline.keys import digest
from .offline.piece_file import SUFFIX, StoredPiece
from .offline.standards import Standards
from .offline.store import Store
from .prompt_sets import OWN_SETS, read_prompts
from .recorded import Findings, fit_to_request
from .scoring import score_speakers, score_words, seed_tts_rate
from .writer import OutputWriter

log = logging.getLogger(__name__)

USUAL_ROWS = 8


class Evaluate(WeighedTask):
    """Speaks each prompt to its own end, `batch.rows` at once, and scores what Whisper hears.

    All the sound goes into `audio.wav`, in the prompts' order.
    """

    name = "evaluate"
    fallbacks: ClassVar = {}

    @validated("task.")
    def __init__(
        self,
        *,
        prompts_file: Text | None = None,
        asr: Text = "openai/whisper-large-v3",
        speaker_model: Text | None = "microsoft/wavlm-base-plus-sv",
        warmup: Annotated[int, between(0, 10_000)] = 1,
        repeats: Repeats = 1,
        divergence: bool = True,
        tolerance: Tolerance = 0.01,
        objective: Objective = None,
    ) -> None:
        super().__init__(prompts_file, warmup, repeats, divergence, objective)
        self._asr = asr
        self._speaker_model = speaker_model
        self._is_own_set = prompts_file in OWN_SETS
        self._utterances: list[Utterance] = []
        self._sent: list[Utterance] = []  # those that have a request
        self._clones: dict[Utterance, Recording] = {}
        self._notices: list[str] = []

    def requests(self, job: Job, pipeline: Pipeline) -> list[Request]:
        """A prompt that is refused counts as wrong. Each has a seed of its own."""
        inputs = job.config["input"]
        model = pipeline.model
        if not pipeline.sample_rate or "text" not in inputs:
            raise InputError(f"task=evaluate is for speech. For pipeline={pipeline.name}, use task=benchmark.")
        if not self.prompts and inputs["text"] is None and inputs.get("text_file") is None:
            self.prompts = read_prompts(getattr(model, "prompt_set", "hard"))
            self._is_own_set = True
        if job.config["batch"].get("rows") is None and self.prompts:
            pipeline.plan_memory(FixedRows(min(USUAL_ROWS, len(self.prompts))))
            job.config["batch"]["rows"] = pipeline.setup.rows
        requests = []
        self.prepared = checked = []
        only_english = self._is_own_set or set(getattr(model, "languages", ())) <= {"auto", "english"}
        for number, (origin, fields) in enumerate(self.prompts.items() or {"": {}}.items()):
            given = inputs | dict(fields)
            each = Utterance(given["text"], "en" if only_english else str(given.get("language")))
            self._utterances.append(each)
            if given.get("ref_audio") is not None:
                self._clones[each] = given["ref_audio"]
            try:
                (prepared,) = job.requests(pipeline, {origin: fields} if fields else {})
            except InputError as error:
                each.error = str(error)
                continue
            request = prepared.request
            checked.append(prepared)
            each.text = vars(request)["text"]
            self._sent.append(each)
            requests.append(replace(request, seed=(request.seed + number) & MAX_SEED))
        if not requests:
            raise InputError(self._utterances[0].error)
        for each in self._utterances:
            each.text = without_tags(each.text).strip() if has_tags(each.text or "") else each.text
        if not self.prompts:
            fit_to_request(job, pipeline, checked[0])
        self._find_judges()
        return requests

    def _find_judges(self) -> None:
        """Before the run, so that none is made for nothing."""
        self._whisper = find_whisper("task.asr", self._asr)
        try:
            self._verifier(torch.device("cpu"))
        except CheckpointError as error:
            self._speaker_model = None
            self._notices.append(f"Speaker similarity is not measured: {error}")

    def _verifier(self, device: torch.device) -> SpeakerVerifier | None:
        if not self._clones or self._speaker_model is None:
            return None
        return SpeakerVerifier("task.speaker_model", self._speaker_model, device)

    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        startup, peak = timed_load(pipeline, started)
        rows, batches = self.batches_of(pipeline, requests)
        filled = [request for batch in batches for request in batch]  # the last batch's filling has no utterance
        runner = JobRunner(pipeline, Standards(attempts=1), Pacing.STREAM)
        for _ in range(self.warmup):
            _speak(runner, batches[0])
        with (
            ProgressMeter("speaking", self.repeats * len(filled)) as progress,
            tempfile.TemporaryDirectory() as scratch,
        ):
            store = Store(Path(scratch), Path(scratch), "TMPDIR")
            passes = [_speak(runner, filled, progress, store)]
            kept = [timed for number, each in enumerate(self._sent) for timed in passes[0].keep(number, each, writer)]
            passes += [_speak(runner, filled, progress) for _ in range(self.repeats - 1)]
        if not any(request.frames for request in kept):
            raise GenerationError(f"No prompt was spoken. {self._sent[0].error or ''}".strip())
        reason = next((request for request in kept if request.finish_reason != "end"), kept[0]).finish_reason
        whole = replace(kept[0], frames=writer.frames, audio_seconds=round(writer.seconds, 6), finish_reason=reason)
        whole = replace(whole, pieces=[piece for request in kept for piece in request.pieces])
        metrics = speed_metrics(pipeline, [list(each.timed.values()) for each in passes], peak) | startup
        rates = [each.frames_per_second for each in passes]
        metrics["frames_per_s"] = statistics.median(rates)
        return Outcome(whole, metrics, rows, [1e3 * rows / rate for rate in rates if rate])

    def assess(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], rows: int, files: Mapping[str, Any]
    ) -> Findings:
        spoken = [request for request, each in zip(requests, self._sent, strict=True) if each.error is None]
        findings = super().assess(job, pipeline, spoken, rows, files)
        audio = Path(files[AUDIO])
        inputs = job.config["input"]
        proofreader = Proofreader(self._whisper, pipeline.device)
        normalized = {
            each
            for request, each in zip(requests, self._sent, strict=True)
            if isinstance(request, SpokenRequest) and wants_normalizing(pipeline.model, request)
        }
        findings.metrics |= score_words(self._utterances, audio, proofreader, inputs.get("lexicon"), normalized)
        del proofreader
        if str(job.config["task"]["prompts_file"]).lower().endswith(".lst"):
            findings.metrics |= seed_tts_rate(self._utterances)
        if verifier := self._verifier(pipeline.device):
            findings.metrics |= score_speakers(self._clones, audio, verifier)
        if failed := [each for each in self._utterances if each.error is not None]:
            prompts_failed = counted(len(failed), "prompt")
            log.warning(
                "%s failed, so those words count as wrong. The first error: %s", prompts_failed, failed[0].error
            )
        findings.files[UTTERANCES] = encode_utterances(self._utterances)
        findings.notices += self._notices
        # Runs race on the same prompts and judges, whichever prompts each could speak.
        prompts = list(self.prompts.values())
        judges = self._asr, self._speaker_model
        chosen = {key: value for key, value in inputs.items() if value is not None and value is not False}
        findings.input_ids["input_id"] = digest(prompts, chosen, judges)[:12]
        findings.input_ids["released_input_id"] = released_evaluation_id(prompts, inputs, *judges)
        return findings


@dataclass
class SpokenPass:
    """One pass over the prompts, by their numbers. Their sound is in the `store`, if the pass had one."""

    store: Store | None
    timed: dict[int, TimedRequest] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def frames_per_second(self) -> float:
        return sum(each.frames for each in self.timed.values()) / self.seconds

    def keep(self, number: int, utterance: Utterance, writer: OutputWriter) -> list[TimedRequest]:
        """Add a prompt's sound to the run's, and note in its utterance what became of it."""
        piece = None if self.store is None else StoredPiece.read(self.store.folder / f"{number}{SUFFIX}")
        if piece is None:
            utterance.error = self.errors[number]
            return []
        timed = self.timed[number]
        start = writer.seconds
        timestamps = tuple((word, start + seconds) for word, seconds in piece.notes.timestamps)
        writer.add(Chunk(piece.audio, piece.codes, piece.notes.sample_rate, timestamps=timestamps))
        utterance.start = round(start, 6)
        utterance.seconds = round(timed.audio_seconds, 6)
        utterance.finish_reason = timed.finish_reason
        return [timed]


def _speak(
    runner: JobRunner, requests: Sequence[Request], progress: ProgressMeter | None = None, store: Store | None = None
) -> SpokenPass:
    """Speak each request once, as a stream. A request's times count from when it got its row."""
    spoken = SpokenPass(store)
    begin = time.perf_counter()

    def finish(work: Work[int]) -> float:
        best = work.best
        if best.output is None:
            spoken.errors[work.tag] = str(best.fault)
        else:
            spoken.timed[work.tag] = _timed(work.request, best.output, best.timing)
            if store is not None:
                StoredPiece.of(work).save(store, str(work.tag), key="")  # nothing resumes, so it needs no entry
        return best.timing.ended_at or time.perf_counter()

    end = begin
    for ends in runner.run(map(Work, count(), requests), finish):
        end = max([end, *ends])
        if progress is not None:
            progress.advance(len(ends))
    spoken.seconds = end - begin
    return spoken


def _timed(request: Request, speech: Generation, timing: Timing) -> TimedRequest:
    assert timing.started_at is not None
    assert timing.ended_at is not None
    return TimedRequest(
        request,
        speech.finish_reason,
        speech.pieces,
        len(speech.codes),
        audio_seconds=len(speech.audio) / speech.sample_rate,
        seconds=timing.ended_at - timing.started_at,
        first_audio_seconds=timing.first_sound_at and timing.first_sound_at - timing.started_at,
        frame_ms=frame_gaps(timing.started_at, timing.frame_times),
        prompt_positions=speech.pieces[0].prompt_positions,
        branches=speech.pieces[0].branches,
    )
