"""The steps between waves that take checks and no samples."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rft.core.types import Attempt, Case, Example
from rft.loop.round import Round
from rft.method import shortcuts
from rft.method.exploration import OpenProblem
from rft.method.sampling import failures
from rft.tasks.presentation import Presentation
from rft.tasks.protocol import Repairable


class Shortcuts:
    def __init__(self, round: Round) -> None:
        self._round, self._context = round, round.context
        self._checked: set[tuple[str, str]] = set()
        self._mended: set[tuple[str, str]] = set()

    def record(self, attempts: Sequence[Attempt]) -> None:
        self._checked.update((one.example_id, one.response) for one in attempts)

    def next_step(
        self, problems: Sequence[OpenProblem], attempts: Mapping[str, list[Attempt]]
    ) -> list[Attempt]:
        """Graded responses that have not been checked before: mends if there are any, or else reuses."""
        config = self._round.config
        if not config.sampling.shortcuts or not config.traits.retries_with_memory:
            return []
        return self._mend(problems, attempts) or self._reuse(problems)

    def _mend(self, problems: Sequence[OpenProblem], attempts: Mapping[str, list[Attempt]]) -> list[Attempt]:
        if not isinstance(task := self._round.task, Repairable):
            return []
        failed = [
            (problem.example, one)
            for problem in problems
            for one in failures(attempts[problem.example.id])
            if one.grade.verdict == "wrong" and (one.example_id, one.response) not in self._mended
        ]
        self._mended.update((one.example_id, one.response) for _, one in failed)
        return shortcuts.graded(self._round.task, shortcuts.mends(task, failed), self._checked)

    def _reuse(self, problems: Sequence[OpenProblem]) -> list[Attempt]:
        task, chat = self._round.task, self._context.limits.chat
        # A case has no working, and the model must not be taught to leave that out.
        if not self._context.problems.kind.reusable or task.reasoning or (chat and chat.thinks):
            return []
        return shortcuts.graded(task, shortcuts.reuses(task, self._within_reach(problems)), self._checked)

    def _within_reach(self, problems: Sequence[OpenProblem]) -> list[tuple[Example, Sequence[Case]]]:
        # These cases go into no prompt.
        retriever = replace(self._context.retriever, max_tokens=sys.maxsize)
        found = retriever.cases([one.example for one in problems], Presentation(k=shortcuts.MOST_CASES))
        return [
            (problem.example, cases if problem.tries else cases[: shortcuts.NEAREST_CASES])
            for problem, cases in zip(problems, found, strict=True)
        ]
