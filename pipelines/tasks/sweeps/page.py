"""A comparison as one web page, with no script and nothing to fetch."""

import base64
import io
import math
from collections.abc import Callable, Sequence
from importlib.resources import files

from ....components.tracking.run_folder import AUDIO, TEXT
from . import comparison as marks
from .comparison import Comparison, shipping_overrides
from .runs import Run
from .tables import TEXT_HEADINGS, caveats_of, figure, first_output, rows_of

LONGEST_EXCERPT, ALL_EXCERPTS = 30, 900  # seconds of sound in one player, and in the page
SHOWN_CHARACTERS = 400
MARK_STYLES = {marks.WINNER: "good", marks.WITHIN_NOISE: "calm", marks.POLICY_FAULT: "bad", "failed": "bad"}


def render_page(comparison: Comparison, title: str, missing: str | None) -> str:
    import jinja2

    runs = [entry.run for entry in comparison.entries]
    seconds = min(LONGEST_EXCERPT, max(1, ALL_EXCERPTS // len(runs)))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"figure": figure, "shipping": shipping_overrides}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        comparison=comparison,
        rows=list(zip(comparison.entries, rows_of(comparison), strict=True)),
        text_headings=TEXT_HEADINGS,
        mark_styles=MARK_STYLES,
        caveats=[*filter(None, [missing]), *caveats_of(comparison)],
        first_output=first_output(comparison),
        largest=lambda key: max(run.metrics.get(key, 0) for run in runs) or 1,
        log_place=_log_axis([run.metrics.get(f"ms_per_frame_p{share}") for run in runs for share in (50, 99)]),
        sound=lambda run: _sound_of(run, seconds),
        text=_text_of,
        seconds=seconds,
    )


def _log_axis(values: Sequence[float | None]) -> Callable[[float], float]:
    """From a value to a percentage of the axis."""
    logs = [math.log(value) for value in values if value] or [0.0]
    low, high = min(logs) - 0.1, max(logs) + 0.1
    return lambda value: round(100 * (math.log(value) - low) / (high - low), 2)


def _sound_of(run: Run, seconds: int) -> str | None:
    import soundfile

    excerpt = io.BytesIO()
    try:
        with soundfile.SoundFile(run.folder / AUDIO) as source:
            samples = source.read(seconds * source.samplerate, dtype="int16")
            soundfile.write(excerpt, samples, source.samplerate, format="WAV")
    except soundfile.LibsndfileError:
        return None
    return "data:audio/wav;base64," + base64.b64encode(excerpt.getvalue()).decode()


def _text_of(run: Run) -> str:
    try:
        text = (run.folder / TEXT).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."
