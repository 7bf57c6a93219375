"""Which weaknesses shrank: each round's failed problems, by error type and by cluster.

A round samples the model that the round before it left, so the last round's training does not show here.
For clusters it shows on the held-out set, whose problems are placed by the first lesson retrieved for them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

from rft.core.arms import BASE, DPO, MEMORY
from rft.core.results import Comparison, Fixes, RoundResult
from rft.report.run.lessons import Remembered
from rft.runs.results.caveats import Answers
from rft.runs.results.evaluation import mcnemar
from rft.runs.store.folder import RunFolder


@dataclass(frozen=True)
class Failures:
    """One round's."""

    sampled: set[str]
    error_types: dict[str, str]
    """Of each problem with a failed sample."""


@dataclass(frozen=True, kw_only=True)
class Weakness:
    failed: dict[int, int]
    """Problems, by round."""
    sampled: dict[int, int]
    """What they are counted out of: all that the round sampled, or those of them in the cluster."""
    change: Comparison | None
    """From the first round to the last, on the problems sampled in both."""
    retry: Fixes | None = None
    """For an error type: over all rounds."""
    held_out: tuple[int, int, int] | None = None
    """For a cluster: its problems, and how many the base model and the trained one fail."""

    @property
    def shares(self) -> dict[int, float]:
        return {number: count / (self.sampled[number] or 1) for number, count in self.failed.items()}

    @property
    def worst(self) -> float:
        return max(self.shares.values(), default=0)

    @property
    def remaining(self) -> tuple[int, int]:
        """Failures by the latest evidence, for sorting."""
        return self.held_out[2] if self.held_out else 0, self.failed[max(self.failed)] if self.failed else 0


def read_failures(run: RunFolder) -> dict[int, Failures]:
    """For the rounds that have reflected, which a run without a memory never does. 0 is the start."""
    folders = {number: run.round(number) for number in range(run.rounds_begun() + 1)}
    return {
        number: Failures(
            {attempt.example_id for attempt in files.attempts},
            {reflection.example_id: reflection.error_type for reflection in files.reflections},
        )
        for number, files in folders.items()
        if files.reflections.exists() and (number or files.attempts.exists())
    }


def by_error_type(failures: Mapping[int, Failures], rounds: Sequence[RoundResult]) -> dict[str, Weakness]:
    """The commonest first. Mistakes that were given no type are left out."""
    names = Counter(name for one in failures.values() for name in one.error_types.values() if name)
    found = {}
    for name, _ in names.most_common():
        failed = {
            number: {problem for problem, kind in one.error_types.items() if kind == name}
            for number, one in failures.items()
        }
        fixes = [result.by_error_type[name] for result in rounds if name in result.by_error_type]
        retry = Fixes(
            **{field.name: sum(getattr(one, field.name) for one in fixes) for field in fields(Fixes)}
        )
        found[name] = replace(_weakness(failed, failures), retry=retry if fixes else None)
    return found


def by_cluster(failures: Mapping[int, Failures], memory: Remembered, answers: Answers) -> list[Weakness]:
    """In the order of the memory's clusters. Give no `answers` whose lessons were drawn at random."""
    numbers = memory.cluster_numbers()
    homes = {source: numbers[lesson.id] for lesson in memory.lessons for source in lesson.sources}
    # Practice counts where the problem that it was made from does.
    for made_up in memory.practice:
        if home := next(filter(None, map(homes.get, made_up.sources)), None):
            numbers[made_up.id] = home
    placed = []
    compared = [answers.get(arm.name, ()) for arm in (MEMORY, BASE, DPO)]
    if all(compared):
        placed = [
            (numbers.get(aided.lesson_ids[0]), base.grade.correct, trained.grade.correct)
            for aided, base, trained in zip(*compared, strict=True)
            if aided.lesson_ids
        ]
    found = []
    for cluster in range(1, len(memory.clusters) + 1):
        failed = {
            number: {problem for problem in one.error_types if homes.get(problem) == cluster}
            for number, one in failures.items()
        }
        within = {
            number: replace(
                one, sampled={problem for problem in one.sampled if homes.get(problem) == cluster}
            )
            for number, one in failures.items()
        }
        own = [(not before, not after) for home, before, after in placed if home == cluster]
        held_out = len(own), sum(before for before, _ in own), sum(after for _, after in own)
        found.append(replace(_weakness(failed, within), held_out=held_out if own else None))
    return found


def _weakness(failed: Mapping[int, set[str]], failures: Mapping[int, Failures]) -> Weakness:
    change = None
    if len(failed) > 1:
        first, last = min(failed), max(failed)
        if both := failures[first].sampled & failures[last].sampled:
            change = mcnemar((one not in failed[first], one not in failed[last]) for one in both)
    return Weakness(
        failed={number: len(own) for number, own in failed.items()},
        sampled={number: len(one.sampled) for number, one in failures.items()},
        change=change,
    )
