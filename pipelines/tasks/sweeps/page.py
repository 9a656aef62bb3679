"""A comparison as one web page, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from ....components.tracking.run_folder import AUDIO, TEXT, WINNER
from ....components.tracking.utterances import Utterance, clip_of
from . import comparison as marks
from .comparison import Comparison, Race, RankedRun
from .plot import plot_of
from .quality import DIVERGENCE, USUAL_TOLERANCE
from .runs import Run
from .shipping import shipping_command, shipping_line
from .tables import caveats_of, cost_label, figure, first_output, verdict_of

LONGEST_EXCERPT, ALL_EXCERPTS = 30, 900  # seconds of sound in one run's player, and in all of those
WORST_SENTENCES, SIDE_BY_SIDE, SENTENCE_SECONDS = 5, 4, 20
SHOWN_CHARACTERS = 400
LEAST_FULL_BAR = {DIVERGENCE.key: USUAL_TOLERANCE}  # so that mere rounding does not look like a large loss
MARK_STYLES = {marks.WINNER: "good", marks.WITHIN_NOISE: "calm", marks.POLICY_NOT_JUDGED: "calm"}
MARK_STYLES |= dict.fromkeys((marks.POLICY_FAULT, marks.WORSE, marks.FASTER_BUT_WORSE, "failed"), "bad")


class Reading(NamedTuple):
    """How one run said one sentence."""

    entry: RankedRun
    said: Utterance

    @property
    def error_share(self) -> float:
        return min(self.said.errors / max(self.said.words, 1), 1)


def render_page(comparison: Comparison, title: str, missing: str | None) -> str:
    """Return the page. `missing` says which jobs did not end."""
    import jinja2

    runs = [entry.run for entry in comparison.entries if entry.run.error is None]
    seconds = min(LONGEST_EXCERPT, max(1, ALL_EXCERPTS // max(len(runs), 1)))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"figure": figure, "shipping": shipping_line, "shortened": _shortened}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        comparison=comparison,
        runs=runs,
        number_of=lambda entry: comparison.entries.index(entry) + 1,
        mark_styles=MARK_STYLES,
        caveats=[*filter(None, [missing]), *caveats_of(comparison)],
        first_output=first_output(comparison),
        cost_label=cost_label(comparison),
        verdict_of=lambda race: verdict_of(race, comparison),
        winner_file=Path(WINNER),
        shipping_command=shipping_command,
        least_full_bar=LEAST_FULL_BAR,
        plot_of=plot_of,
        worst_sentences=_worst_sentences,
        sound=lambda run: _sound_of(run, 0, seconds),
        sentence_sound=lambda run, said: _sound_of(run, said.start, min(said.seconds, SENTENCE_SECONDS)),
        text=_text_of,
        seconds=seconds,
    )


def _worst_sentences(race: Race) -> list[list[Reading]]:
    """Return the sentences with the most errors, each as the winner and the runs with the most errors said it.

    A run that is marked worse and is not among those gets its own worst sentence, beside the winner's reading.
    """
    scored = [entry for entry in race.entries if entry.run.utterances]
    scored.sort(key=lambda entry: (entry is not race.winner, -entry.run.metrics.get("word_error_rate", 0)))
    sentences = _sentences_by_errors(scored[:SIDE_BY_SIDE])[:WORST_SENTENCES]
    for entry in scored[SIDE_BY_SIDE:]:
        if entry.loss:
            pairs = _sentences_by_errors([scored[0], entry])
            pairs.sort(key=lambda pair: pair[0].error_share - pair[1].error_share)
            sentences += pairs[:1]
    return sentences


def _sentences_by_errors(entries: Sequence[RankedRun]) -> list[list[Reading]]:
    """Return these runs' readings of each sentence that any of them got wrong, the worst first."""
    utterances = zip(*(entry.run.utterances for entry in entries), strict=False)
    sentences = [list(map(Reading, entries, said)) for said in utterances]
    sentences.sort(key=lambda readings: -sum(reading.error_share for reading in readings))
    return [readings for readings in sentences if any(reading.said.errors for reading in readings)]


def _sound_of(run: Run, start: float, seconds: float) -> str | None:
    import soundfile

    excerpt = io.BytesIO()
    try:
        samples, rate = clip_of(run.folder / AUDIO, start, seconds)
        soundfile.write(excerpt, samples, rate, "PCM_16", format="WAV")
    except soundfile.LibsndfileError:
        return None
    return "data:audio/wav;base64," + base64.b64encode(excerpt.getvalue()).decode() if len(samples) else None


def _text_of(run: Run) -> str:
    try:
        return (run.folder / TEXT).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."
