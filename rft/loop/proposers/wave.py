"""What the policy's waves and the reflector's corrections share: some unsolved problems, each with cases."""

from abc import abstractmethod
from collections.abc import Sequence

from rft.core.types import Retrieval
from rft.loop.proposers.base import Proposer
from rft.method.exploration import OpenProblem
from rft.method.sampling import Draw


class WaveStep(Proposer):
    @abstractmethod
    def pick(self) -> list[Retrieval]:
        """The problems of this step."""

    def record(self) -> None:
        super().record()
        self.round.unsolved.steps.append(self.tally)

    def retrieve(
        self, problems: Sequence[OpenProblem], seen: list[set[str]] | None = None
    ) -> list[Retrieval]:
        found = self.context.retriever.cases([one.example for one in problems], self.round.presentation, seen)
        return [
            Retrieval(example_id=problem.example.id, solved=False, cases=cases)
            for problem, cases in zip(problems, found, strict=True)
        ]

    def draws(self, n: int) -> list[Draw]:
        if not self.files.retrieved.exists():
            with self.context.timed("retrieve"):
                picked = self.pick()
            self.files.retrieved.write(picked)
        round, builder = self.round, self.round.prompt_builder
        return [
            Draw.with_cases(builder, round.by_id[found.example_id], found.cases, round.presentation, n)
            if found.cases
            else Draw.bare(builder, round.by_id[found.example_id], n)
            for found in self.files.retrieved
        ]
