"""A made-up problem has no reference, so it is checked by everything else."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from rft.core.errors import InputError
from rft.core.identity import fold, problem_id
from rft.core.meanings import NEGATIONS, Glossary, stems
from rft.core.types import Example
from rft.method.practice.evidence import Evidence
from rft.tasks.parts import Piece
from rft.tasks.protocol import Task

_OTHERS_TRIED = 4
# Of one response, where responses are many. More would teach it by heart.
_MOST_WORDINGS = 3


@dataclass(frozen=True)
class Draft:
    question: str
    response: str
    sources: tuple[Example, ...]
    """The user's problems that it was made from. It has the first one's system turn and tools."""
    answer: str = ""
    """For the grader, where the response will not do."""

    def changed(self, question: str | None, response: str | None) -> "Draft | None":
        return replace(self, question=question, response=response) if question and response else None

    @property
    def example(self) -> Example:
        context, answer = self.sources[0].context, self.answer or self.response
        id = problem_id(self.question, *(turn["content"] for turn in context))
        return Example(id=id, question=self.question, answer=answer, context=context)


class Vetter:
    def __init__(
        self,
        task: Task,
        evidence: Evidence,
        glossary: Glossary,
        retired: Glossary,
        *,
        taken: Iterable[str],
        check_answers: Callable[[Sequence[Example]], object],
        needs_precedent: bool = True,
    ) -> None:
        """`taken` are the questions of all splits, and of earlier practice.

        Without `needs_precedent`, a constant may come from what the writer was told of the data.
        """
        self._needs_precedent = needs_precedent
        self._task, self._evidence, self._glossary, self._retired = task, evidence, glossary, retired
        self._taken, self._check_answers = set(map(stems, taken)), check_answers
        self._wordings = Counter[str]()
        self._responses = dict.fromkeys(one.response for one in evidence.solved.values())
        self._has_few_responses = 2 * len(self._responses) <= len(evidence.solved)
        self._goes_unsaid = functools.cache(self._may_go_unsaid)
        self.dropped = Counter[str]()

    def accepts(self, draft: Draft) -> bool:
        """A draft that it accepts is taken from then on."""
        if flaw := self._flaw(draft):
            self.dropped[flaw] += 1
        else:
            self._taken.add(stems(draft.question))
            self._wordings[fold(draft.response)] += 1
        return not flaw

    def _flaw(self, draft: Draft) -> str:
        question, response, parts = draft.question, draft.response, self._evidence.parts
        if stems(question) in self._taken:
            return "repeat"
        if self._wordings[fold(response)] >= _MOST_WORDINGS and not self._has_few_responses:
            return "repeat"
        if self._retired.within(question):
            return "retired_lesson"
        if self._is_against_a_lesson(draft):
            return "against_a_lesson"
        if flaw := parts.flaw(response):
            return flaw
        unexplained = self._evidence.unexplained(question, response, self._glossary.within(question))
        if not all(map(self._goes_unsaid, unexplained)):
            return "not_asked_for"
        return "" if self._can_be_graded(draft) else "cannot_be_graded"

    def _is_against_a_lesson(self, draft: Draft) -> bool:
        """It lacks what a phrase calls for, or has it plainly where the question says "not"."""
        negates = not NEGATIONS.isdisjoint(stems(draft.response))
        return any(
            not (negates or one.is_asked_by(draft.question, reach=1))
            if self._evidence.parts.has(draft.response, one.piece)
            else one.is_asked_by(draft.question)
            for one in self._glossary.within(draft.question)
        )

    def _may_go_unsaid(self, piece: Piece) -> bool:
        """It needs a solved problem that has it too. A lesson's condition always needs its phrase."""
        has = self._evidence.parts.has
        is_a_lessons = piece.subject and any(has(one.piece, piece.text) for one in self._glossary)
        precedents = (has(response, piece.text) for response in self._responses)
        return not is_a_lessons and (not self._needs_precedent or any(precedents))

    def _can_be_graded(self, draft: Draft) -> bool:
        """The grader must take the response, and refuse some other."""
        example = draft.example
        try:
            self._check_answers([example])
        except InputError:
            return False
        tried = list(
            itertools.islice((one for one in self._responses if one != draft.response), _OTHERS_TRIED)
        )
        return self._task.grade(example, draft.response).correct and any(
            not self._task.grade(example, one).correct for one in tried or [""]
        )
