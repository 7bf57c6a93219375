"""One retry with cases and the masked reflection. As many unaided samples go with it, as its control."""

from collections.abc import Iterable, Iterator

from rft.core.identity import unit_hash
from rft.core.types import Attempt, Example, Retrieval
from rft.loop.proposers.base import Proposer
from rft.method.retry import retry_draws
from rft.method.sampling import Draw, Tick, failures, solved


class Retry(Proposer):
    name = "retry"

    def is_due(self) -> bool:
        return self.context.policy is not None and super().is_due()

    def propose(self) -> Iterable[Attempt]:
        def work(batch: list[list[Draw]], tick: Tick) -> list[Attempt]:
            return self.round.sampler("retry").run([draw for draws in batch for draw in draws], tick)

        self.context.run_stage("retrieve", self.files.retrieved, self._chosen, self._retrieve)
        return self.in_parts("retry", self._draws, work)

    def for_the_record(self) -> Iterable[Attempt]:
        """No later step builds on it, since half of it is a control."""
        return ()

    def in_order(self) -> Iterable[Attempt]:
        return self.files.attempts

    def _chosen(self) -> Iterator[tuple[Example, bool]]:
        """Unsolved problems, and a share of the solved ones: only on those can a lesson be seen to harm."""
        for example in self.round.examples:
            first = [one for one in self.round.record[example.id] if not one.wave]
            if solved(first):
                if unit_hash(self.round.seed("retrieve"), example.id) < self.config.memory.solved_share:
                    yield example, True
            elif failures(first):
                yield example, False

    def _retrieve(self, batch: list[tuple[Example, bool]], tick: Tick) -> Iterator[Retrieval]:
        found = self.context.retriever.cases([example for example, _ in batch], self.round.presentation)
        for (example, is_solved), cases in zip(batch, found, strict=True):
            tick()
            if cases or not is_solved:
                yield Retrieval(example_id=example.id, solved=is_solved, cases=cases)

    def _draws(self) -> Iterator[list[Draw]]:
        round, budget = self.round, self.config.sampling.retries or self.config.sampling.n
        for retrieval in self.files.retrieved:
            example = round.by_id[retrieval.example_id]
            may_see_own = self.context.problems.answers_can_be_masked and not example.options
            own = round.reflections.get(example.id) if may_see_own else None
            yield retry_draws(example, retrieval, own, round.prompt_builder, round.presentation, budget)
