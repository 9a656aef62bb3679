"""Which run wins, by how much, and what a reader should distrust."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...contract.results import unequal_codes
from .quality import Measure, measures_of
from .runs import Run
from .shipping import changed_settings, strategy_overrides

LEAST_NOISE = 0.01  # of a run's time, either way: two processes differ by this much, however steady each is
UNKNOWN_NOISE = 0.1  # the same, for a run with too few repeats to show its own noise
UNSTEADY_SPREAD = 0.25  # of a run's time, between the ends of its noise
FEWEST_REPEATS = 3  # that show a run's noise
POLICIES = ("eager", "whole_step", "per_stage", "per_layer")  # as a baseline, the plainest first
WINNER, WITHIN_NOISE, POLICY_FAULT = "winner", "within noise", "TOKENS DIFFER ACROSS POLICIES"
WORSE, FASTER_BUT_WORSE, UNKNOWN = "worse", "faster but worse", "quality unknown"
POLICY_NOT_JUDGED = "policy not judged"
DEFAULT_POLICY = "whole_step"


@dataclass(eq=False)
class RankedRun:
    run: Run
    name: str
    marks: list[str] = field(default_factory=list)
    speedup: float | None = None  # over the baseline
    parts_at: int | None = None  # the first frame whose tokens are not the baseline's
    tokens: str = ""  # the same, in words
    loss: str = ""  # against the best of its race, in words, if it is worse

    @property
    def conditions(self) -> str:
        return f"{self.run.checkpoint} on {self.run.device_name}" + " with other input" * ("other input" in self.marks)


@dataclass(frozen=True)
class Race:
    """Runs on one card, with the same weights and input."""

    entries: list[RankedRun]  # fastest first
    measures: list[Measure]  # of quality, that judged them
    winner: RankedRun
    runner_up: RankedRun | None  # the next fastest that is as good


@dataclass(frozen=True)
class Comparison:
    entries: list[RankedRun]  # fastest first, and failed ones last
    baseline: RankedRun | None
    races: list[Race]  # the baseline's, then any others of several runs

    @property
    def shared_settings(self) -> list[str]:
        """These overrides differ from the defaults in every run, so no run's name has them."""
        return _shared([changed_settings(entry.run) for entry in self.entries if entry.run.error is None])

    @property
    def winners(self) -> list[RankedRun]:
        return [race.winner for race in self.races]

    @property
    def measures(self) -> list[Measure]:
        return measures_of([entry.run for entry in self.entries])


def compare(runs: Sequence[Run], baseline: Run | None = None) -> Comparison:
    """Unless one is given, the baseline is the run with the most exact strategy."""
    entries = [RankedRun(run, name) for run, name in zip(runs, _names(runs), strict=True)]
    finished = [entry for entry in entries if entry.run.error is None]
    base = min(finished, key=lambda entry: (entry.run is not baseline, _inexactness(entry.run)), default=None)
    for entry in entries:
        if base is None or entry.run.error is not None:
            entry.marks.append("failed")
            continue
        entry.marks += [f"other {aspect}" for aspect in _differences(_conditions(entry.run), _conditions(base.run))]
        if entry.run.metrics.get("ms_per_frame") and base.run.metrics.get("ms_per_frame"):
            entry.speedup = base.run.cost / entry.run.cost
        _compare_tokens(entry, base)
    _mark_policy_faults(finished)
    _mark_imitated_policies(finished)
    entries.sort(key=lambda entry: entry.run.cost)
    races: dict[str, list[RankedRun]] = {repr(_conditions(base.run)): []} if base else {}
    for entry in entries:
        if "ms_per_frame" in entry.run.metrics and not {POLICY_FAULT, POLICY_NOT_JUDGED} & set(entry.marks):
            races.setdefault(repr(_conditions(entry.run)), []).append(entry)
    own_race = next(iter(races.values()), None)  # the baseline's, which has a winner even if only one run is in it
    judged = [_judge(race) for race in races.values() if len(race) > 1 or (race and race is own_race)]
    return Comparison(entries, base, judged)


def _losses(run: Run) -> tuple[float, bool, bool]:
    """Return what a run gives up by design, with the gravest loss first. A smaller window forgets more."""
    window = run.settings.get("cache.window")
    forgets = 1 / window if run.cache == "windowed" and isinstance(window, int) and window else run.cache == "windowed"
    return forgets, bool(run.quantize), run.has_int8_cache


def _inexactness(run: Run) -> tuple[object, ...]:
    """What loses most comes first. The rest only keeps the choice free of the jobs' order."""
    policy = POLICIES.index(run.graph) if run.graph in POLICIES else len(POLICIES)
    losses = *_losses(run), run.dtype != "float32"
    return *losses, run.cache != "static", policy, run.rows, run.seed, sorted(run.overrides)


def _names(runs: Sequence[Run]) -> list[str]:
    """Name each run by what sets it apart: what its sweep varied, and the other overrides that not all runs have."""
    if len({run.sweep for run in runs}) == 1 and all(run.sweep and run.name for run in runs):
        own = _unshared([changed_settings(run) for run in runs])
        names = [_with_overrides(run.name, overrides) for run, overrides in zip(runs, own, strict=True)]
    else:
        names = list(map(" ".join, _unshared([[*run.overrides, *strategy_overrides(run)] for run in runs])))
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name} ({run.folder.resolve().parent.name}/{run.folder.name})".strip()
        for name, run in zip(names, runs, strict=True)
    ]


def _shared(overrides_of_runs: Sequence[list[str]]) -> list[str]:
    """Return the overrides that all runs have."""
    first = next(iter(overrides_of_runs), [])
    return [each for each in first if all(each in overrides for overrides in overrides_of_runs)]


def _unshared(overrides_of_runs: Sequence[list[str]]) -> list[list[str]]:
    """Return the overrides of each run that not all have. A run whose record can't be read has none to compare."""
    shared = _shared([overrides for overrides in overrides_of_runs if overrides])
    return [[each for each in dict.fromkeys(overrides) if each not in shared] for overrides in overrides_of_runs]


def _with_overrides(name: str, overrides: Sequence[str]) -> str:
    """Add to a name the overrides whose keys it does not have yet."""
    missing = [each for each in overrides if f" {each.partition('=')[0]}=" not in f" {name}"]
    return " ".join([name, *missing])


def _conditions(run: Run) -> dict[str, object]:
    """What must be the same for two timings to be a fair race."""
    weights = run.weights_id or (run.checkpoint, run.weights)
    return {"card": run.device_name, "weights": weights, "input": run.input_id}


def _draws(run: Run) -> dict[str, object]:
    """What changes the tokens on purpose."""
    sampler = _settings_of(run, "sampler", "guidance", "score")
    precision = {"dtype": run.dtype, "quantization": run.quantize, "cache.dtype": run.has_int8_cache}
    return _conditions(run) | {"seed": run.seed, "sampler": sampler} | precision


def _settings_of(run: Run, *groups: str) -> dict[str, object]:
    return {key: value for key, value in run.settings.items() if key.partition(".")[0] in groups}


def _differences(one: dict[str, object], other: dict[str, object]) -> list[str]:
    return [key for key in one if one[key] != other[key]]


def _parting_frame(one: np.ndarray, other: np.ndarray) -> int | None:
    if one.shape[1] != other.shape[1]:
        return 0
    frames = min(len(one), len(other))
    unequal = np.flatnonzero(unequal_codes(one[:frames], other[:frames]).any(1))
    if len(unequal):
        return int(unequal[0])
    return None if len(one) == len(other) else frames


def _compare_tokens(entry: RankedRun, base: RankedRun) -> None:
    run = entry.run
    if entry is base or run.codes is None or base.run.codes is None:
        entry.tokens = "baseline" if entry is base else "unknown"
        return
    entry.parts_at = _parting_frame(run.codes, base.run.codes)
    if entry.parts_at is None:
        entry.tokens = "same"
        return
    windows = [r.settings.get("cache.window") for r in (run, base.run)]
    if differences := _differences(_draws(run), _draws(base.run)):
        cause = f" (other {differences[0]})"
    elif any(isinstance(window, int) and run.prompt_positions + entry.parts_at > window for window in windows):
        cause = " (past the window)"
    elif run.dtype == "bfloat16" and _arithmetic(run) != _arithmetic(base.run):
        cause = " (rounding)"
    else:
        cause = ""
    entry.tokens = f"part at frame {entry.parts_at}{cause}"


def _arithmetic(run: Run) -> tuple[object, ...]:
    return run.cache, run.kernels, run.rows, run.versions, _settings_of(run, "cache", "model", "batch")


def _mark_policy_faults(entries: Sequence[RankedRun]) -> None:
    """Runs that differ only in their policy must have the same tokens, in any dtype."""
    twins = defaultdict(list)
    for entry in entries:
        if entry.run.codes is not None and entry.run.input_id:
            twins[repr((_draws(entry.run), _arithmetic(entry.run)))].append(entry)
    for group in twins.values():
        first = next((entry.run for entry in group if entry.run.graph == "eager"), group[0].run)
        for entry in group:
            if _parting_frame(entry.run.codes, first.codes) is not None:  # type: ignore[arg-type]
                entry.marks.append(POLICY_FAULT)


def _mark_imitated_policies(entries: Sequence[RankedRun]) -> None:
    """Of a CPU's runs that differ only in their policy, let one policy race: the default, if it is among them."""
    twins = defaultdict(list)
    for entry in entries:
        run = entry.run
        if run.imitates_capture and POLICY_FAULT not in entry.marks:
            settings = {key: value for key, value in run.settings.items() if key.partition(".")[0] != "graph"}
            twins[repr((_draws(run), _arithmetic(run), sorted(settings.items())))].append(entry)
    for group in twins.values():
        policies = {entry.run.graph for entry in group}
        racing = DEFAULT_POLICY if DEFAULT_POLICY in policies else min(policies)
        for entry in group:
            if entry.run.graph != racing:
                entry.marks.append(POLICY_NOT_JUDGED)


def _noise_band(run: Run, least_noise: float = LEAST_NOISE) -> tuple[float, float]:
    """Return the middle 80% of a run's repeats, widened to `least_noise` on either side of its time."""
    cost = run.cost
    low, high = np.percentile(run.repeats, [10, 90]) / run.rows if run.repeats else (cost, cost)
    return min(low, cost * (1 - least_noise)), max(high, cost * (1 + least_noise))


def is_unsteady(run: Run) -> bool:
    """Return whether a run's repeats differ so much that the machine must have been busy."""
    if len(run.repeats) < FEWEST_REPEATS:
        return False
    low, high = _noise_band(run)
    return high - low > UNSTEADY_SPREAD * run.cost


def _is_surely_faster(run: Run, other: Run) -> bool:
    """Return whether a run's lead over another is more than their timings' noise, even if that was not measured."""
    is_measured = min(len(run.repeats), len(other.repeats)) >= FEWEST_REPEATS
    least_noise = LEAST_NOISE if is_measured else UNKNOWN_NOISE
    return _noise_band(run, least_noise)[1] < _noise_band(other, least_noise)[0]


def _safest_of_the_fastest(fastest_first: Sequence[RankedRun]) -> RankedRun:
    """Return the run that gives up least, of those that the fastest does not surely beat.

    A window or int8 can lose on other input what it did not lose on this one, so it must buy speed to be worth that.
    """
    fastest = fastest_first[0].run
    as_fast = [entry for entry in fastest_first if not _is_surely_faster(fastest, entry.run)]
    return min(as_fast, key=lambda entry: _losses(entry.run))


def _judge(fastest_first: list[RankedRun]) -> Race:
    """The winner is the fastest that is as good as the best, by each measure in turn."""
    measures, good = measures_of([entry.run for entry in fastest_first]), fastest_first
    for measure in measures:
        measured = [entry for entry in good if measure.key in entry.run.metrics]
        if not measured:
            continue
        best = min((entry.run for entry in measured), key=measure.loss)
        for entry in good:
            if entry not in measured:
                entry.marks.append(UNKNOWN)
            elif measure.is_worse(entry.run, best):
                entry.loss = f"{measure.stated(entry.run)}, against {measure.shown(best)}"
        good = [entry for entry in good if not entry.loss and (entry in measured or not entry.run.is_lossy)]
    winner = _safest_of_the_fastest(good) if measures else good[0]
    others = [entry for entry in good if entry is not winner]
    winner.marks.insert(0, WINNER)
    for entry in fastest_first:
        if entry.loss:
            entry.marks.insert(0, FASTER_BUT_WORSE if entry.run.cost < winner.run.cost else WORSE)
        elif entry in others and _noise_band(entry.run)[0] <= _noise_band(winner.run)[1]:
            entry.marks.insert(0, WITHIN_NOISE)
    return Race(fastest_first, measures, winner, next(iter(others), None))
