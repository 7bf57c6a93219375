"""One round: its problems, its files and the policy that it starts from. The stages are in `stages/`."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from rft.core.identity import derive_seed
from rft.core.types import Attempt, Example, Retrieval
from rft.loop.answering import choose_presentation
from rft.loop.context import RunContext
from rft.method.retrieval import best_success
from rft.method.sampling import Sampler, by_problem
from rft.runs.config.inheriting import chosen_values
from rft.tasks.presentation import Presentation
from rft.tasks.references import known_response

# A model that has been trained on a row seldom errs on it. Hotter samples show its second-best answer.
_SEARCHING_TEMPERATURE = 1.2


class Round:
    def __init__(self, context: RunContext, number: int) -> None:
        self.context = context
        self.config = context.config
        self.task = context.problems.task
        self.prompt_builder = context.problems.prompt_builder
        self.number = number
        self.files = context.run.round(number)
        self.start = context.checkpoint_after(number - 1)
        self.examples = context.problems.of_round(number, self.config.sampling.max_problems, self.config.seed)

    @cached_property
    def shown(self) -> Presentation:
        return choose_presentation(self.context) if self.config.remembers else Presentation(k=0)

    @property
    def is_start(self) -> bool:
        """Not a whole round, but the training on the data's answers with which the first begins."""
        return self.number == 0

    @property
    def has_waves(self) -> bool:
        return self.context.problems.retries_in_waves(self.config)

    @cached_property
    def given_responses(self) -> dict[str, str]:
        """The user's, by problem. Data that mostly has responses keeps them for `pairs.gold`."""
        few = self.context.problems.checker_only
        found = {one.id: known_response(self.task, one) if few else one.response for one in self.examples}
        return {example_id: response for example_id, response in found.items() if response}

    @cached_property
    def known_responses(self) -> dict[str, str]:
        """The user's, and what earlier rounds found."""
        found = {id: best_success(own) for id, own in self.history(self.number - 1).items()}
        return {id: one.response for id, one in found.items() if one} | self.given_responses

    def history(self, rounds: int) -> dict[str, list[Attempt]]:
        """Each problem's attempts and retries in the first `rounds`."""
        attempts = defaultdict(list)
        for files in map(self.context.run.round, range(1, rounds + 1)):
            for attempt in itertools.chain(files.attempts, files.retries):
                attempts[attempt.example_id].append(attempt)
        return attempts

    def seed(self, stage: str) -> int:
        return derive_seed(self.config.seed, self.number, stage)

    def sampler(self, stage: str) -> Sampler:
        # Before the first round's training, no response checks itself.
        limit = self.context.limits.attempt_tokens if self.number == 1 and self.start is None else None
        sampler = self.context.sampler(self.start, self.seed(stage), limit)
        if self.context.limits.starts_from_answers and "sampling.temperature" not in chosen_values(
            self.config
        ):
            return replace(sampler, temperature=_SEARCHING_TEMPERATURE)
        return sampler

    def attempts(self) -> Iterator[tuple[Example, list[Attempt]]]:
        return zip(self.examples, by_problem(self.examples, self.files.attempts), strict=True)

    def retried(self) -> Iterator[tuple[Example, Retrieval | None, list[Attempt]]]:
        retrieved = (next(iter(own), None) for own in by_problem(self.examples, self.files.retrieved))
        return zip(self.examples, retrieved, by_problem(self.examples, self.files.retries), strict=True)
