"""A solved case's response, fitted to another question."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rft.loop.proposers.shortcut import Candidate, Shortcut
from rft.tasks.presentation import Presentation

# A far case is more often right by luck, so the policy gets the first try at those problems.
_NEAREST_CASES, _MOST_CASES = 4, 16


class Reuse(Shortcut):
    name, aid = "reuse", "reuse"

    def is_due(self) -> bool:
        return self.round.plan.reuses and super().is_due()

    def candidates(self) -> Iterator[Candidate]:
        problems = list(self.round.unsolved.open.values())
        # These cases go into no prompt.
        retriever = replace(self.context.retriever, max_tokens=sys.maxsize)
        found = retriever.cases([one.example for one in problems], Presentation(k=_MOST_CASES))
        for problem, cases in zip(problems, found, strict=True):
            for case in cases if problem.tries else cases[:_NEAREST_CASES]:
                fitted = partial(self.context.problems.shortcuts.reuse, problem.example, case)
                for response in self.once((problem.example.id, case.question, case.response), fitted):
                    yield Candidate(problem.example, response, (case.lesson_id,))
