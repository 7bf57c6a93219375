"""What a source of responses must say, and what it may."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import ClassVar

from rft.core.results import Wave
from rft.core.types import Attempt, Lesson
from rft.loop.state import Round, grouped, without_tokens
from rft.method.batches import Item
from rft.method.mistakes import Mistake
from rft.method.retrieval import best_success, to_case
from rft.method.sampling import Tick
from rft.runs.store.folder import StepFolder
from rft.tasks.references import is_teachable


class Proposer(ABC):
    """One is made for each step of a round. The loop vets, stores, remembers and pairs what it proposes."""

    name: ClassVar[str]
    """Its steps' folders are named by it."""

    def __init__(self, round: Round) -> None:
        self.round, self.context, self.config = round, round.context, round.config
        self.number = len(round.steps)

    def is_due(self) -> bool:
        """Whether it takes this step. By default it takes one in each round."""
        return self.name not in self.round.steps

    @abstractmethod
    def propose(self) -> Iterable[Attempt]:
        """The graded attempts, which are read twice: a list, or what `in_parts` returns."""

    def mistakes(self) -> Iterable[Mistake]:
        """Those that the reflector is asked about, now that this step has a right answer for them."""
        return ()

    def cases(self) -> Iterable[Lesson]:
        """What the memory keeps. By default, each problem's best success."""
        return self.cases_of(self.successes())

    def for_the_record(self) -> Iterable[Attempt]:
        """The attempts that later steps and the memory build on."""
        return self.files.attempts

    def in_order(self) -> Iterable[Attempt]:
        """Its part of the round's retries, in the order of the problems."""
        own = grouped(self.for_the_record())
        return (one for example in self.round.examples for one in own.get(example.id, ()))

    @cached_property
    def files(self) -> StepFolder:
        return self.round.files.step(self.number, self.name)

    @cached_property
    def attempts(self) -> list[Attempt]:
        """As they were stored."""
        return without_tokens(self.files.attempts)

    @property
    def tally(self) -> Wave:
        return Wave(
            by_reflector=False,
            problems=len({one.example_id for one in self.attempts}),
            samples=len(self.attempts),
            solved=len({one.example_id for one in self.attempts if is_teachable(one)}),
        )

    def record(self) -> None:
        """Bring the round's state up to date with this step."""
        self.round.steps.append(self.name)
        for one in self.attempts:
            self.round.checked[one.example_id].append(one)
        for one in without_tokens(self.for_the_record()):
            self.round.record[one.example_id].append(one)
            if is_teachable(one):
                self.round.unsolved.open.pop(one.example_id, None)

    def in_parts(
        self,
        stage: str,
        items: Callable[[], Iterable[Item]],
        work: Callable[[list[Item], Tick], Iterable[Attempt]],
        title: str | None = None,
    ) -> Iterable[Attempt]:
        """For long work, which is saved as it goes."""
        self.context.run_stage(stage, self.files.graded, items, work, title)
        return self.files.graded

    def successes(self) -> dict[str, str]:
        ids = dict.fromkeys(one.example_id for one in self.for_the_record())
        return {id: best.response for id in ids if (best := best_success(self.round.record[id]))}

    def cases_of(self, responses: dict[str, str]) -> list[Lesson]:
        round, run_id = self.round, self.context.run_id
        return [
            to_case(round.by_id[id], response, round.reflection(id), round.task, run_id, round.number)
            for id, response in responses.items()
        ]
