"""One round: its problems, its files, the policy that it starts from, and what its steps have found.

All of it is rebuilt from the files, so a run that is resumed decides the same.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rft.core.generation import Policy
from rft.core.identity import derive_seed
from rft.core.types import Attempt, Example, Practice, Reflection, Retrieval
from rft.loop.context import RunContext
from rft.method.exploration import Unsolved, best_first
from rft.method.mistakes import Mistake
from rft.method.reflection import Reflector, unreflected
from rft.method.retrieval import best_success
from rft.method.sampling import Sampler, by_problem, failures
from rft.models.generation.journal import Journalled
from rft.tasks.presentation import Presentation
from rft.tasks.references import is_teachable, known_response


class Round:
    def __init__(self, context: RunContext, number: int) -> None:
        self.context = context
        self.config = context.config
        self.plan = context.plan
        self.task = context.problems.task
        self.prompt_builder = context.problems.prompt_builder
        self.number = number
        self.files = context.run.round(number)
        self.start = context.checkpoint_after(number - 1)
        self.examples = context.problems.of_round(number, self.config.sampling.max_problems, self.config.seed)
        self.by_id = {example.id: example for example in self.examples}
        self.presentation = (self.config.remembers and self.plan.presentation) or Presentation(k=0)
        self.given_responses = {one.id: one.response for one in self.examples if one.response}
        """The user's, by problem."""

        self.steps: list[str] = []
        """The proposers that have had a turn, by name."""
        self.checked: dict[str, list[Attempt]] = defaultdict(list)
        """Each problem's attempts in these steps."""
        self.record: dict[str, list[Attempt]] = defaultdict(list)
        """Those of them that later steps and the memory build on."""
        self.reflections: dict[str, Reflection] = {}
        self.unsolved = Unsolved({}, self.config.sampling)
        self.shortcuts: dict[tuple[str, ...], list[str]] = {}
        """What each repair or reuse came to, so that it is worked out once."""
        self.failed_shortcuts: set[str] = set()
        self.practice: list[Practice] = []
        self.practice_calls = 0
        self._known_responses: dict[str, str | None] = {}

    @property
    def is_start(self) -> bool:
        """Not a whole round, but the training on the data's answers with which the first begins."""
        return self.number == 0

    @property
    def label(self) -> int:
        """The number that its lessons carry."""
        return max(1, self.number)

    @property
    def is_supervised(self) -> bool:
        return self.is_start or self.config.is_supervised(self.number)

    @property
    def trains_on_pairs(self) -> bool:
        return self.config.trains and not self.is_supervised

    @property
    def revises(self) -> bool:
        """Whether it trains on second answers to the check's feedback."""
        return self.plan.revises and self.number == 1

    @property
    def calls_left(self) -> float:
        """To the reflector. The start's count towards the first round's."""
        start = self.context.run.round(0).result.get() if self.number == 1 else None
        before = start.asked + (start.practice.calls if start.practice else 0) if start else 0
        defined = self.context.run.round(0).defined if start else self.files.defined
        asked = sum(one.screened != "not_asked" for one in (*defined, *self.reflections.values()))
        cap = self.config.reflector.most_calls
        return (
            math.inf
            if cap is None
            else max(0, cap - before - asked - self.unsolved.calls - self.practice_calls)
        )

    @cached_property
    def users_problems(self) -> dict[str, Example]:
        """The round's, and those of the runs that this one builds on."""
        return {one.id: one for one in (*self.context.problems.splits.earlier, *self.examples)}

    def known_response(self, example: Example) -> str | None:
        if self.plan.checker_only:
            return self.given_responses.get(example.id)
        if example.id not in self._known_responses:
            self._known_responses[example.id] = known_response(self.task, example)
        return self._known_responses[example.id]

    @cached_property
    def earlier(self) -> dict[str, list[Attempt]]:
        """Each problem's record in the rounds before this one."""
        return grouped(without_tokens(self.history(self.number - 1)))

    def history(self, rounds: int) -> Iterator[Attempt]:
        """The attempts and retries of the first `rounds`."""
        for files in map(self.context.run.round, range(1, rounds + 1)):
            yield from itertools.chain(files.attempts, files.retries)

    def is_known(self, example: Example) -> bool:
        """Whether it had a correct response before this round: the user's, or one that was found."""
        return example.id in self.given_responses or bool(best_success(self.earlier.get(example.id, ())))

    def recorded(self) -> Iterator[Attempt]:
        """Of every problem, in this round so far and in those before."""
        return itertools.chain(*self.earlier.values(), *self.record.values())

    def has_passed(self, example_id: str) -> bool:
        """Whether the grader has accepted any response, be it by luck."""
        tried = (*self.earlier.get(example_id, ()), *self.checked.get(example_id, ()))
        return example_id in self.given_responses or any(one.grade.correct for one in tried)

    def trusted_responses(self) -> Iterator[str]:
        yield from self.given_responses.values()
        yield from (one.response for one in self.recorded() if is_teachable(one))

    def mistake(self, example: Example, failed: list[Attempt]) -> Mistake:
        return Mistake(example, failed, is_program=self.context.problems.kind.needs.verbatim)

    def reflection(self, example_id: str) -> Reflection:
        """The reflector's, or else a bare record of the problem's nearest miss, if it has one."""
        if example_id in self.reflections:
            return self.reflections[example_id]
        if failed := failures(best_first(self.record[example_id])):
            return unreflected(self.mistake(self.by_id[example_id], failed))
        return Reflection(example_id=example_id, wrong_answer="", error_type="")

    def seed(self, stage: str) -> int:
        return derive_seed(self.config.seed, self.number, stage)

    def policy(self) -> Policy | None:
        return self.context.policy and self.context.policy_at(self.start)

    def sampler(self, stage: str) -> Sampler:
        # Before the first round's training, no response checks itself.
        limit = self.plan.attempt_tokens if self.number <= 1 and self.start is None else None
        return self.context.sampler(self.start, self.seed(stage), limit)

    def reflector(self, journal: Path) -> Reflector:
        """A second local model gets the device to itself, and keeps it until the policy is needed."""
        context, settings = self.context, self.config.reflector
        assert context.reflector is not None
        journal.parent.mkdir(parents=True, exist_ok=True)
        if context.policy and settings.kind == "model":
            context.policy.close()
        elif context.policy and settings.kind == "self":
            # Trained on bare answers, a model no longer writes anything else.
            context.policy.use(self.start if self.task.reasoning else None)
        return Reflector(
            model=Journalled(context.reflector, journal) if settings.kind == "server" else context.reflector,
            task=self.task,
            prompts=context.problems.prompts,
            worked=f"reflections_{context.problems.kind.reflections}",
            max_tokens=context.limits.reflection_tokens,
            max_prompt_tokens=context.limits.reflection_prompt_tokens,
            temperature=settings.temperature,
            seed=self.seed("reflect"),
        )

    def warn_of_silence(self, is_empty: list[bool]) -> None:
        if 2 * sum(is_empty) > len(is_empty):
            cure = (
                "It is the policy itself; name another with reflector=model reflector.name=MODEL"
                if self.config.reflector.kind == "self"
                else "Check reflector.name"
            )
            self.context.progress.say(
                f"The reflector wrote nothing in {sum(is_empty):,} of its {len(is_empty):,} replies, so "
                f"those calls teach nothing. {cure}, and raise reflector.max_tokens if it reasons."
            )

    def attempts(self) -> Iterator[tuple[Example, list[Attempt]]]:
        """The first samples."""
        return zip(self.examples, by_problem(self.examples, self.files.attempts), strict=True)

    def retried(self) -> Iterator[tuple[Example, Retrieval | None, list[Attempt]]]:
        retrieved = (next(iter(own), None) for own in by_problem(self.examples, self.files.retrieved))
        return zip(self.examples, retrieved, by_problem(self.examples, self.files.retries), strict=True)


def grouped(attempts: Iterable[Attempt]) -> dict[str, list[Attempt]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[attempt.example_id].append(attempt)
    return groups


def without_tokens(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Their ids would fill the memory, and only pairs need them."""
    return [replace(one, token_ids=()) for one in attempts]
