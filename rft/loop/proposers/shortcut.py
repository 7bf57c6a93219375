"""Responses that take a check and no sample, so that the samples go to the problems that need them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from rft.core.results import Wave
from rft.core.types import Aid, Attempt, Example
from rft.loop.proposers.base import Proposer
from rft.tasks.protocol import grade_all
from rft.tasks.references import is_teachable
from rft.tasks.workers.worker import WorkerError


class Candidate(NamedTuple):
    example: Example
    response: str
    lesson_ids: tuple[str, ...]


class Shortcut(Proposer):
    aid: ClassVar[Aid]

    @abstractmethod
    def candidates(self) -> Iterable[Candidate]:
        """The best first."""

    def is_due(self) -> bool:
        return bool(self._unchecked)

    def once(self, key: tuple[str, ...], work: Callable[[], list[str]]) -> list[str]:
        """A user's function that fails costs only that call, and is reported once in a round."""
        known, key = self.round.shortcuts, (self.name, *key)
        if key not in known:
            try:
                known[key] = work()
            except WorkerError as error:
                if self.name not in self.round.failed_shortcuts:
                    self.context.progress.say(
                        f"A call of task.{self.name} failed, and gives nothing: {error}."
                    )
                self.round.failed_shortcuts.add(self.name)
                known[key] = []
        return known[key]

    def propose(self) -> list[Attempt]:
        candidates = self._unchecked
        with self.context.timed("retry"):
            grades = list(grade_all(self.round.task, [(one.example, one.response) for one in candidates]))
        return [
            Attempt(example_id=example.id, response=response, grade=grade, aid=self.aid, lesson_ids=ids)
            for (example, response, ids), grade in zip(candidates, grades, strict=True)
        ]

    def for_the_record(self) -> Iterable[Attempt]:
        """Each problem's first success. The failures are not the policy's, so it need not unlearn them."""
        return {one.example_id: one for one in reversed(self.attempts) if is_teachable(one)}.values()

    @property
    def tally(self) -> Wave:
        return replace(super().tally, samples=0, shortcut=self.aid, checks=len(self.attempts))

    @cached_property
    def _unchecked(self) -> list[Candidate]:
        checked = {
            (one.example_id, one.response)
            for id in self.round.unsolved.open
            for one in self.round.checked[id]
            if one.aid in ("mend", "reuse")
        }
        new: dict[tuple[str, str], Candidate] = {}
        with self.context.timed("retry"):
            for one in self.candidates():
                if (key := (one.example.id, one.response)) not in checked:
                    new.setdefault(key, one)
        return list(new.values())
