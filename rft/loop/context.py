"""A run's parts, put together."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rft.core.config.schema import Config
from rft.core.disk.files import RecordStream
from rft.core.generation import Generator, Policy
from rft.core.progress import Progress
from rft.memory.memory import Memory
from rft.method.answering.objections import Objector
from rft.method.batches import Item, Record, fill
from rft.method.retrieval import Retriever
from rft.method.sampling import Sampler, Tick
from rft.method.setup import make_retriever
from rft.models.training.protocol import Trainer
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.plan import Plan
from rft.runs.planning.problems import Problems
from rft.runs.results.tracking import Tracker
from rft.runs.store.folder import RunFolder

# vLLM needs many problems at once to stay busy.
PROBLEMS_PER_PART = {"transformers": 256, "vllm": 2048, "server": 2048}


@dataclass(frozen=True, kw_only=True)
class RunContext:
    config: Config
    problems: Problems
    limits: TokenLimits
    run: RunFolder
    run_id: str
    progress: Progress
    memory: Memory
    policy: Policy | None
    """None where logged outputs are all there is."""
    reflector: Generator | None
    trainer: Trainer | None
    problems_per_part: int
    """How much work a crash can cost."""
    swaps_slowly: bool = False
    """Whether each turn of the reflector costs two starts of vLLM, or an exchange of files."""

    @property
    def plan(self) -> Plan:
        return self.limits.plan

    @cached_property
    def retriever(self) -> Retriever:
        return make_retriever(self.limits, self.memory, self.policy.count_tokens if self.policy else len)

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self.config, self.run, self.run_id)

    def policy_at(self, checkpoint: Path | None) -> Policy:
        assert self.policy is not None
        if self.config.backend.name != "server":
            self.release_reflector()
        self.policy.use(checkpoint)
        return self.policy

    def release_reflector(self) -> None:
        """One local model holds the device at a time."""
        if self.reflector and self.config.reflector.kind == "model":
            self.reflector.close()

    def sampler(
        self, checkpoint: Path | None, seed: int | None = None, max_tokens: int | None = None
    ) -> Sampler:
        """Without a seed, it answers as the delivered model will."""
        return Sampler(
            policy=self.policy_at(checkpoint),
            task=self.problems.task,
            max_tokens=max_tokens or self.plan.answer_tokens,
            temperature=0 if seed is None else self.plan.temperature,
            top_p=1 if seed is None else self.config.sampling.top_p,
            seed=seed or 0,
            form=self.plan.form,
            decoding=self.plan.decoding if seed is None else None,
            objector=Objector(self.memory, self.problems.parts) if self.plan.revises else None,
        )

    def checkpoint_after(self, number: int) -> Path | None:
        """The policy once round `number` is over, where 0 is the start; None for the base model."""
        checkpoints = (self.run.round(earlier).checkpoint for earlier in range(number, -1, -1))
        return next((path for path in (*checkpoints, self.run.earlier_checkpoint) if path.exists()), None)

    def run_stage(
        self,
        stage: str,
        output: RecordStream[Record],
        items: Callable[[], Iterable[Item]],
        work: Callable[[list[Item], Tick], Iterable[Record]],
        title: str | None = None,
    ) -> None:
        """Fill `output` from `items`, and count the time as `stage`'s."""

        def timed(batch: list[Item], tick: Tick) -> list[Record]:
            with self.timed(stage):
                return list(work(batch, tick))

        is_one_exchange = stage == "reflect" and self.config.reflector.answers_later
        size = sys.maxsize if is_one_exchange else self.problems_per_part
        fill(output, items, timed, size=size, progress=self.progress, title=title or stage)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        seconds = self.run.seconds.get() or {}
        self.run.seconds.write(seconds | {stage: round(seconds.get(stage, 0) + time.monotonic() - start, 3)})
