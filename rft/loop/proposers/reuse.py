"""A solved case's response, fitted to another question."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from rft.loop.proposers.shortcut import Candidate, Shortcut
from rft.tasks.presentation import Presentation
from rft.tasks.sql.reuse import reuses

# A far case is more often right by luck, so the policy gets the first try at those problems.
_NEAREST_CASES, _MOST_CASES = 4, 16


class Reuse(Shortcut):
    name, aid = "reuse", "reuse"

    def is_due(self) -> bool:
        chat = self.context.limits.chat
        # A case has no working, and the model must not be taught to leave that out.
        if not self.context.problems.kind.reusable or self.round.task.reasoning or (chat and chat.thinks):
            return False
        return self.config.traits.retries_with_memory and super().is_due()

    def candidates(self) -> Iterator[Candidate]:
        problems = list(self.round.unsolved.open.values())
        # These cases go into no prompt.
        retriever = replace(self.context.retriever, max_tokens=sys.maxsize)
        found = retriever.cases([one.example for one in problems], Presentation(k=_MOST_CASES))
        for problem, cases in zip(problems, found, strict=True):
            question = self.round.task.ask(problem.example)
            for case in cases if problem.tries else cases[:_NEAREST_CASES]:
                for response in reuses(question, case):
                    yield Candidate(problem.example, response, (case.lesson_id,))
