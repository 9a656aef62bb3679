"""Whether a run is as good as the best of its race."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..intervals import with_interval
from .runs import Run

USUAL_TOLERANCE = 0.01


@dataclass(frozen=True)
class Measure:
    key: str
    label: str
    phrase: str  # around a figure
    form: str  # of a figure
    sign: int = 1  # -1 if more is better
    tolerance: float | None = None  # None: the task's own
    is_exact: bool = False  # it has no noise to be excused by: a few steps that go wrong can lose a whole text

    def loss(self, run: Run) -> float:
        return self.sign * run.metrics[self.key]

    def interval(self, run: Run) -> tuple[float, float]:
        """Of its loss."""
        ends = [self.sign * run.metrics.get(f"{self.key}_{end}", run.metrics[self.key]) for end in ("low", "high")]
        return min(ends), max(ends)

    def tolerance_in(self, run: Run) -> float:
        if run.weights == "random" and run.is_lossy:  # their predictions hardly depend on what is lost
            return 0.0
        own = run.settings.get("task.tolerance")
        return self.tolerance or (own if isinstance(own, int | float) else USUAL_TOLERANCE)

    def is_worse(self, run: Run, best: Run) -> bool:
        """Its interval, or its exact figure, is further from the best's interval than the tolerance.

        Words are also compared prompt by prompt, which leaves out how hard each prompt is for both.
        """
        if self is WORDS and len(run.utterances) == len(best.utterances) > 0:
            more = [own.errors - other.errors for own, other in zip(run.utterances, best.utterances, strict=True)]
            fewest = with_interval("more", more, [max(said.words, 1) for said in best.utterances])["more_low"]
            if fewest is not None and fewest > self.tolerance_in(run):
                return True
        return (self.loss(run) if self.is_exact else self.interval(run)[0]) > self.interval(best)[
            1
        ] + self.tolerance_in(run)

    def shown(self, run: Run, in_full: bool = False) -> str:
        if self.key not in run.metrics:
            return "-"
        low, high = (format(end, self.form) for end in sorted(self.sign * end for end in self.interval(run)))
        return format(run.metrics[self.key], self.form) + f" ({low} to {high})" * (in_full and low != high)

    def stated(self, run: Run, in_full: bool = False) -> str:
        return self.phrase.format(self.shown(run, in_full))


WORDS = Measure("word_error_rate", "words wrong", "{} of its words wrong", ".1%")
SPEAKER = Measure(
    "speaker_similarity", "speaker similarity", "a speaker similarity of {}", ".3f", sign=-1, tolerance=0.02
)
DIVERGENCE = Measure("kl_divergence", "KL divergence", "a KL divergence of {}", ".5f", is_exact=True)


def measures_of(runs: Sequence[Run]) -> list[Measure]:
    """Those that judge these runs, the main one first. Divergence only stands in where no words were scored."""
    found = [measure for measure in (WORDS, SPEAKER, DIVERGENCE) if any(measure.key in run.metrics for run in runs)]
    return [measure for measure in found if measure is not DIVERGENCE or WORDS not in found]


def pareto_front(runs: Sequence[Run], measure: Measure) -> list[Run]:
    """Fastest first: those that no other beats in both speed and quality."""
    front: list[Run] = []
    for run in sorted((run for run in runs if measure.key in run.metrics), key=lambda r: (r.cost, measure.loss(r))):
        if not front or measure.loss(run) < measure.loss(front[-1]):
            front.append(run)
    return front
