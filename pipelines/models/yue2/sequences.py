"""A song's way through its phases, as the loop's jobs."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from ....components.codecs.oobleck_config import SIDES
from ....components.errors import GenerationError
from ...engine.phases import Phase
from ...engine.sequence import Chunk, FinishReason, Job, Rendering
from .acoustic_decoder import AcousticDecoder, DrawnSong
from .network import SCORE, SEMANTIC, Admission, SongFrames
from .plan import SongPlan

log = logging.getLogger(__name__)

CUT_WARNINGS = {
    SCORE: "The score was cut at its budget of %d tokens, so the song may leave out lyrics. Raise score.max_tokens.",
    SEMANTIC: "The song was cut at its budget of %d frames, before its end. Raise max_frames, or shorten the lyrics.",
}


class SongJobs:
    """Its methods run in the loop's thread. Random weights never end, so with those it `warns` of no cut."""

    def __init__(self, brief: SongPlan, decode: Callable[[Sequence[int]], str], sample_rate: int, warns: bool) -> None:
        self._brief, self._decode, self._sample_rate, self._warns = brief, decode, sample_rate, warns
        self._score, self._semantic = (
            Phase(SCORE, "tokens", brief.max_tokens),
            Phase(SEMANTIC, "frames", brief.max_frames),
        )
        self._flow, self._vae = (
            Phase("flow", "steps", brief.request.flow_steps),
            Phase("vae", "frames", brief.max_frames),
        )
        self.phases = [self._score] * brief.writes_score + [self._semantic, self._flow, self._vae]

    def jobs(self, frames: SongFrames, studio: AcousticDecoder) -> Iterator[Job | None]:
        brief = self._brief
        score = (yield from self._write_score(frames)) if brief.writes_score else brief.given_score or []
        prompts = [brief.prompts.for_codes(score), brief.prompts.for_guidance(score)][: brief.room.branches]
        admission = Admission(self._semantic, prompts, brief.sampling, brief.guidance_scale, brief.room)
        job = self._job(admission, brief.min_frames, "budget" if brief.request.max_frames is None else "max_frames")
        job.collate, job.rendering = self._collate, self._render(job, frames, studio)
        if score:
            silence, text = np.zeros((0, SIDES), np.float32), brief.request.abc or self._decode(score)
            job.chunks.append(
                Chunk(silence, np.zeros((0, 1), np.int64), self._sample_rate, text, abc_tokens=tuple(score))
            )
        yield from _until_done(job)
        if not job.frames:
            raise GenerationError("The model ended the song before its first frame. Raise min_frames.")

    def _write_score(self, frames: SongFrames) -> Generator[Job | None, None, list[int]]:
        brief, tokens = self._brief, []

        def keep(job: Job, drawn: np.ndarray) -> list[np.ndarray]:
            tokens.append(int(drawn[0]))
            self._score._advance()
            return []

        admission = Admission(self._score, [brief.prompts.for_score()], brief.score_sampling, 1.0, brief.room)
        job = self._job(admission, min(brief.request.score_min_tokens, brief.max_tokens), "budget")
        job.is_prelude, job.collate = True, keep
        yield from _until_done(job)
        self._close(job, frames)
        return tokens

    def _job(self, admission: Admission, fewest: int, limit_reason: FinishReason) -> Job:
        prompts, seed = admission.prompts, int(self._brief.request.seed)
        bounds = int(fewest), admission.phase.total, limit_reason
        return Job(admission, len(prompts[0]), seed, *bounds, is_paced=False, branches=len(prompts))

    def _collate(self, job: Job, drawn: np.ndarray) -> list[np.ndarray]:
        self._semantic._advance()
        return [drawn - 1]  # the head's first row is the end

    def _close(self, job: Job, frames: SongFrames) -> None:
        phase = job.prompt.phase
        phase._end(job.halt_reason)
        phase._bytes = frames.bytes_read(phase.name, phase.done, job.prompt.prompts)
        if job.halt_reason != "end" and self._warns:
            log.warning(CUT_WARNINGS[phase.name], phase.total)

    def _render(self, job: Job, frames: SongFrames, studio: AcousticDecoder) -> Rendering:
        self._close(job, frames)
        if job.halt_reason == "end" and self._score.finish_reason == "budget":
            job.halt_reason = "budget"
        brief, codes = self._brief, np.stack(job.undecoded)
        noise, steps = brief.noise.first(len(codes)), int(brief.request.flow_steps)
        song = DrawnSong(job.prompt.prompts[0], codes, noise, steps, brief.flow_context, self._flow, self._vae)
        yield from studio.render(frames, song)


def _until_done(job: Job) -> Iterator[Job | None]:
    yield job
    while not job.done:
        yield None
    if job.error is not None:
        raise job.error
