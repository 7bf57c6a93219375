"""Held-out problems whose verdicts have changed since the run ended, as after edits to its memory."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rft.core.arms import ARMS
from rft.core.results import Comparison
from rft.core.types import Attempt, Example
from rft.runs.results.display import verdict
from rft.runs.results.evaluation import compare
from rft.runs.store.folder import RunFolder

_MOST_PRINTED = 10


@dataclass(frozen=True)
class Change:
    example: Example
    before: Attempt
    after: Attempt

    @property
    def kind(self) -> str:
        return "fixed" if self.after.grade.correct else "broken"


@dataclass(frozen=True, kw_only=True)
class Remeasured:
    arm: str
    total: int
    before: int
    after: int
    """Both count correct answers."""
    comparison: Comparison
    changes: list[Change]
    """The broken ones first."""


def since_the_run(run: RunFolder, again: RunFolder) -> list[Remeasured]:
    """For each arm with the memory that `again` has measured on the run's own held-out problems."""
    examples = list(run.split("eval"))
    if _asked(examples) != _asked(again.split("eval")):
        return []
    arms = (arm.name for arm in ARMS.values() if arm.with_memory)
    answers = ((arm, list(run.arm(arm)), list(again.arm(arm))) for arm in arms)
    return [_compared(examples, *one) for one in answers if len(one[1]) == len(one[2]) == len(examples)]


def latest(run: RunFolder) -> list[Remeasured]:
    """Of all measurements since the run last ended."""
    ended = run.summary.path.stat().st_mtime
    written = {path: path.stat().st_mtime for path in run.other_eval("").path.glob("*/eval")}
    newest_first = sorted((path for path in written if written[path] >= ended), key=written.__getitem__)[::-1]
    return next(filter(None, (since_the_run(run, RunFolder(path.parent)) for path in newest_first)), [])


def change_lines(found: Sequence[Remeasured]) -> Iterator[str]:
    for one in found:
        yield (
            f"\n{one.arm} got {one.before}/{one.total} when the run ended. It now gets {one.after}, which is "
            f"{verdict(one.comparison)}."
        )
        for change in one.changes[:_MOST_PRINTED]:
            texts = {
                change.kind: change.example.question,
                "  was": change.before.response,
                "  now": change.after.response,
            }
            yield from (f"  {name:<8}{textwrap.shorten(text, 100)}" for name, text in texts.items())
        if len(one.changes) > _MOST_PRINTED:
            yield f"  ... and {len(one.changes) - _MOST_PRINTED:,} more, in the report."


def _asked(examples: Iterable[Example]) -> list[tuple[str, str]]:
    return [(one.id, one.answer) for one in examples]


def _compared(examples: list[Example], arm: str, before: list[Attempt], after: list[Attempt]) -> Remeasured:
    changes = map(Change, examples, before, after)
    changed = (one for one in changes if one.before.grade.correct != one.after.grade.correct)
    return Remeasured(
        arm=arm,
        total=len(examples),
        before=sum(one.grade.correct for one in before),
        after=sum(one.grade.correct for one in after),
        comparison=compare(before, after),
        changes=sorted(changed, key=lambda one: one.kind),
    )
