"""A comparison as one web page, with no script and nothing to fetch."""

import base64
import io
from importlib.resources import files

from ....components.tracking.run_folder import AUDIO, TEXT
from ....components.tracking.utterances import Utterance, clip_of
from . import comparison as marks
from .comparison import Comparison, Race, RankedRun
from .plot import plot_of
from .runs import Run
from .shipping import shipping_line
from .tables import caveats_of, cost_label, figure, first_output, verdict_of

LONGEST_EXCERPT, ALL_EXCERPTS = 30, 900  # seconds of sound in one run's player, and in all of those
WORST_SENTENCES, SIDE_BY_SIDE, SENTENCE_SECONDS = 5, 4, 20
SHOWN_CHARACTERS = 400
MARK_STYLES = {marks.WINNER: "good", marks.WITHIN_NOISE: "calm"}
MARK_STYLES |= dict.fromkeys((marks.POLICY_FAULT, marks.WORSE, marks.FASTER_BUT_WORSE, "failed"), "bad")


def render_page(comparison: Comparison, title: str, missing: str | None) -> str:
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
        plot_of=plot_of,
        worst_sentences=_worst_sentences,
        sound=lambda run: _sound_of(run, 0, seconds),
        sentence_sound=lambda run, said: _sound_of(run, said.start, min(said.seconds, SENTENCE_SECONDS)),
        text=_text_of,
        seconds=seconds,
    )


def _worst_sentences(race: Race) -> list[list[tuple[RankedRun, Utterance]]]:
    """Each as the winner said it, and as the runs with the most errors did."""
    scored = [entry for entry in race.entries if entry.run.utterances]
    scored.sort(key=lambda entry: (entry is not race.winner, -entry.run.metrics.get("word_error_rate", 0)))
    shown = scored[:SIDE_BY_SIDE]
    sentences = [list(zip(shown, said, strict=True)) for said in zip(*(e.run.utterances for e in shown), strict=False)]
    sentences.sort(key=lambda takes: -sum(min(said.errors / max(said.words, 1), 1) for _, said in takes))
    return [takes for takes in sentences[:WORST_SENTENCES] if any(said.errors for _, said in takes)]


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
