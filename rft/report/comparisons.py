"""A sweep's settings against each other, on the same held-out problems.

Each seed gets its own McNemar's exact test. Seeds share their problems, so their counts are never pooled.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rft.core.arms import DPO, DPO_MEMORY, MEMORY
from rft.core.config.methods import METHODS
from rft.core.results import Accuracy, Comparison
from rft.core.terminal import counted
from rft.report.wording import BEFORE_AND_AFTER_TRAINING, p_value, percent, standing
from rft.runs.results.display import verdict
from rft.runs.results.evaluation import mcnemar
from rft.runs.store.damage import FOR_FIGURES, refuse_damage
from rft.runs.store.folder import RunFolder
from rft.runs.sweeps.plan import Sweep
from rft.runs.sweeps.table import HELD_OUT, RECOMMENDED, Row, sweep_rows

_ARMS = (DPO.name, MEMORY.name, DPO_MEMORY.name, RECOMMENDED)
_METHOD_RANKS = {name: rank for rank, name in enumerate(METHODS)}
_MOST_PRINTED = 10


@dataclass(frozen=True, kw_only=True)
class SeedResult:
    seed: int
    ours: Accuracy
    theirs: Accuracy
    change: Comparison | None
    """`fixed` are right in ours alone. None where the two were not measured on the same problems."""

    @property
    def in_words(self) -> str:
        if self.change is None:
            return "not tested, as the held-out problems differ"
        return f"{verdict(self.change)}, {p_value(self.change.p_value)}"


@dataclass(frozen=True, kw_only=True)
class ArmResult:
    arm: str
    seeds: list[SeedResult]

    @property
    def means(self) -> tuple[float, float]:
        return fmean(one.ours.accuracy for one in self.seeds), fmean(
            one.theirs.accuracy for one in self.seeds
        )

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(standing(one.change) if one.change else "not tested" for one in self.seeds)

    @property
    def differs(self) -> bool:
        return bool(self.outcomes.keys() & {"better", "worse"})

    @property
    def in_words(self) -> str:
        total = counted(len(self.seeds), "seed")
        return ", ".join(f"{outcome} at {count} of {total}" for outcome, count in self.outcomes.most_common())


@dataclass(frozen=True, kw_only=True)
class SettingComparison:
    ours: str
    theirs: str
    arms: list[ArmResult]
    """Empty until the two have finished a seed in common."""


@dataclass(frozen=True, kw_only=True)
class Harm:
    """A trained arm against the same arm untrained, under one setting."""

    setting: str
    untrained: str
    result: ArmResult

    @property
    def is_clear(self) -> bool:
        return "worse" in self.result.outcomes

    def __str__(self) -> str:
        ours, theirs = map(percent, self.result.means)
        return (
            f"Training {'did' if self.is_clear else 'may have done'} harm with {self.setting}: "
            f"{self.result.arm} gets {ours}, against {theirs} for {self.untrained}; {self.result.in_words}."
        )


def harms(path: str | Path, rows: Sequence[Row]) -> list[Harm]:
    """Where training lowered the mean, or clearly lost at some seed. The clear ones come first."""
    found = [
        Harm(setting=row.name, untrained=before, result=ArmResult(arm=after, seeds=results))
        for row, jobs in _measured(path, rows)
        for before, after in BEFORE_AND_AFTER_TRAINING
        if (results := list(_seed_by_seed(jobs, after, jobs, before)))
    ]
    harmed = (one for one in found if one.is_clear or operator.lt(*one.result.means))
    return sorted(harmed, key=lambda one: not one.is_clear)


def compare_settings(path: str | Path, rows: Sequence[Row] | None = None) -> list[SettingComparison]:
    """Settings that differ in one key, each against the key's first value, or the first of `METHODS`.

    A setting with no such neighbour, as in a search, is compared with the best on validation data.
    """
    measured = _measured(path, rows or sweep_rows(path))
    jobs, found = {row.jobs: own for row, own in measured}, []
    for pair in _pairs([row for row, _ in measured]):
        ours, theirs = (jobs[row.jobs] for row in pair)
        arms = [
            ArmResult(arm=arm, seeds=results)
            for arm in _ARMS
            if (results := list(_seed_by_seed(ours, arm, theirs, arm)))
        ]
        found.append(SettingComparison(ours=pair[0].name, theirs=pair[1].name, arms=arms))
    return found


def comparison_lines(path: str | Path) -> list[str]:
    """For a terminal, once made `printable`. Empty where there is nothing to compare."""
    rows = sweep_rows(path)
    comparisons, lines = compare_settings(path, rows), []
    for one in comparisons[:_MOST_PRINTED]:
        lines.append(f"\n{one.ours} against {one.theirs}, on held-out problems:")
        if not one.arms:
            lines.append("  They have finished no seed in common.")
        for result in one.arms:
            ours, theirs = result.means
            lines.append(f"  {result.arm}: {ours:.3f} against {theirs:.3f}; {result.in_words}")
            lines += [
                f"    seed {seed.seed}: {seed.ours.correct}/{seed.ours.total} against "
                f"{seed.theirs.correct}/{seed.theirs.total}; {seed.in_words}"
                for seed in result.seeds
            ]
    if len(comparisons) > _MOST_PRINTED:
        lines.append(f"\n... and {len(comparisons) - _MOST_PRINTED:,} more in {Sweep(path).report}.")
    if harmed := harms(path, rows):
        lines += ["", *map(str, harmed[:_MOST_PRINTED])]
    if lines:
        lines.append("\nEach seed has its own McNemar's exact test, not corrected for the number of tests.")
    return lines


class _Measured:
    """A finished job's held-out results, in an order that does not depend on the data file's."""

    def __init__(self, run: RunFolder) -> None:
        refuse_damage(run, FOR_FIGURES)
        summary, problems = run.summary.read(), [(one.id, one.answer) for one in run.split("eval")]
        order = sorted(range(len(problems)), key=problems.__getitem__)
        self.problems = [problems[row] for row in order]
        self.scores = dict(summary.eval)
        self.answers: dict[str, list[bool]] = {}
        for arm in summary.eval:
            # Only the verdicts, since every job of the sweep is held at once.
            answers = [one.grade.correct for one in run.arm(arm)]
            if len(answers) == len(order):
                self.answers[arm] = [answers[row] for row in order]
        if summary.recommended in self.answers:
            self.scores[RECOMMENDED] = self.scores[summary.recommended]
            self.answers[RECOMMENDED] = self.answers[summary.recommended]


_BySeed = dict[int, _Measured]


def _measured(path: str | Path, rows: Sequence[Row]) -> list[tuple[Row, _BySeed]]:
    sweep = Sweep(path)
    seeds = {job.number: job.config["seed"] for job in sweep.jobs()}
    return [
        (row, {seeds[job]: _Measured(sweep.job(job)) for job in reversed(row.finished)})
        for row in rows
        if HELD_OUT in row.figures
    ]


def _seed_by_seed(ours: _BySeed, arm: str, theirs: _BySeed, rival: str) -> Iterator[SeedResult]:
    for seed in sorted(ours.keys() & theirs.keys()):
        one, other = ours[seed], theirs[seed]
        if arm in one.answers and rival in other.answers:
            paired = zip(other.answers[rival], one.answers[arm], strict=True)
            change = mcnemar(paired) if one.problems == other.problems else None
            yield SeedResult(seed=seed, ours=one.scores[arm], theirs=other.scores[rival], change=change)


def _pairs(rows: Sequence[Row]) -> list[tuple[Row, Row]]:
    families = defaultdict(list)
    for row in rows:
        for key in row.setting:
            families[key, frozenset(row.setting.items() - {(key, row.setting[key])})].append(row)
    pairs = []
    for _, family in sorted(families.items(), key=lambda item: item[0][0] != "method"):
        anchor = min(family, key=lambda row: _METHOD_RANKS.get(row.setting.get("method", ""), 0))
        pairs += [(anchor, row) for row in family if row is not anchor]
    paired = {row.jobs for pair in pairs for row in pair}
    best = next((row for row in rows if row.best), None)
    return pairs + [(best, row) for row in rows if best and row is not best and row.jobs not in paired]
