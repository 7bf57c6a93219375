"""A made-up problem has no reference, so it is checked by everything else."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from rft.core.errors import InputError
from rft.core.identity import fold, problem_id
from rft.core.meanings import Meaning, stems
from rft.core.types import Example
from rft.method.practice.verifying import Evidence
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
        meanings: Sequence[Meaning],
        retired: Sequence[Meaning],
        *,
        taken: Iterable[str],
        check_answers: Callable[[Sequence[Example]], object],
    ) -> None:
        """`taken` are the questions of all splits, and of earlier practice."""
        self._task, self._evidence, self._meanings, self._retired = task, evidence, meanings, retired
        self._taken, self._check_answers = set(map(stems, taken)), check_answers
        self._wordings = Counter[str]()
        responses = {one.response for one in evidence.solved.values()}
        self._has_few_responses = 2 * len(responses) <= len(evidence.solved)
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
        if any(one.is_in(question) for one in self._retired):
            return "retired_lesson"
        if any(one.is_asked_by(question) and not parts.has(response, one.piece) for one in self._meanings):
            return "against_a_lesson"
        if flaw := parts.flaw(response):
            return flaw
        if not self._is_called_for(draft):
            return "not_asked_for"
        return "" if self._can_be_graded(draft) else "cannot_be_graded"

    def _is_called_for(self, draft: Draft) -> bool:
        """What the question does not spell out needs a lesson, or a solved problem that has it too."""
        evidence = self._evidence
        return all(
            any(evidence.parts.has(one.response, piece.text) for one in evidence.solved.values())
            and not (
                piece.subject and any(evidence.parts.has(one.piece, piece.text) for one in self._meanings)
            )
            for piece in evidence.unexplained(draft.question, draft.response, self._meanings)
        )

    def _can_be_graded(self, draft: Draft) -> bool:
        """The grader must take the response, and refuse some other."""
        example = draft.example
        try:
            self._check_answers([example])
        except InputError:
            return False
        others = dict.fromkeys(one.response for one in self._evidence.solved.values())
        tried = [one for one in others if one != draft.response][:_OTHERS_TRIED]
        return self._task.grade(example, draft.response).correct and any(
            not self._task.grade(example, one).correct for one in tried or [""]
        )
