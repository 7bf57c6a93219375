"""A run's data, with how to ask and grade it."""

import heapq
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property

from rft.core.config.schema import Config
from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.generation import Constraint
from rft.core.identity import unit_hash
from rft.core.prompts import Prompts
from rft.core.row_needs import RowNeeds
from rft.core.tools.calls import tools_of
from rft.core.types import Example
from rft.data.generated.builtins import BUILTINS, DATABASES
from rft.data.splits import Splits, load_splits
from rft.runs.planning.judging import judge_of
from rft.tasks.build import build_task
from rft.tasks.custom.shortcuts import Shortcuts
from rft.tasks.kinds import TASKS, TaskKind, kind_of, needs_of, settled_name
from rft.tasks.parts import Parts
from rft.tasks.presentation import PromptBuilder
from rft.tasks.protocol import HasConstraint, HasTools, Prefaced, Task, close_task
from rft.tasks.references import answers_are_responses
from rft.tasks.sql.location import databases_in

_FEW_ANSWERS = 10


def row_needs(settings: TaskSettings) -> RowNeeds:
    """With the database on which saved queries are tried."""
    needs, read = needs_of(settings.name), kind_of(settings.name).read_scripts
    needs = replace(needs, names_database=bool(databases_in(settings.database)))
    return replace(needs, read_scripts=lambda scripts: read(_settled(settings), scripts)) if read else needs


def _settled(settings: TaskSettings) -> TaskSettings:
    if settings.database in DATABASES:
        settings = replace(settings, database=str(DATABASES[settings.database]()))
    return replace(settings, name=settled_name(settings.name))


@dataclass(frozen=True, kw_only=True)
class Problems(AbstractContextManager):
    """Leaving its `with` stops the grader's worker."""

    splits: Splits
    task: Task
    prompts: Prompts
    task_name: str = "custom"
    settings: TaskSettings = field(default_factory=TaskSettings)
    grades: bool = True
    form: Constraint | None = None
    """That of the answers. The plan says whether decoding keeps to it."""

    @classmethod
    def of(
        cls,
        config: Config,
        splits: Splits | None = None,
        *,
        grades: bool = True,
        prompts: Prompts | None = None,
    ) -> "Problems":
        if config.data.train is None and splits is None and not config.task.database:
            raise InputError("data.train is not set. Name your data, or try experiment=quickstart.")
        if config.task.name == "auto" and config.data.train not in BUILTINS:
            *some, last = TASKS
            raise InputError(f"Say how answers are graded: task={', '.join(some)} or {last}.")
        settings = _settled(config.task)
        prompts = prompts or Prompts(config.prompts)
        splits = splits or load_splits(config.data, row_needs(settings), bool(settings.database))
        rows = [*splits.train, *splits.validation, *splits.eval, *splits.earlier]
        judge = judge_of(config) if grades and kind_of(settings.name).needs_judge else None
        task = build_task(settings, rows, prompts, grades=grades, judge=judge)
        form = (
            task.form(rows)
            if config.sampling.constrain and rows and isinstance(task, HasConstraint)
            else None
        )
        if (
            grades
            and isinstance(task, HasTools)
            and not task.tools
            and not any(tools_of(one.context) for one in rows)
        ):
            raise InputError(
                "The data has no column `tools`, so the model would not know what it can call. Add one, "
                "or list the tools in a JSON file, and give task.tools=FILE."
            )
        return cls(
            splits=splits,
            task=task,
            prompts=prompts,
            task_name=settings.name,
            settings=settings,
            grades=grades,
            form=form,
        )

    def __post_init__(self) -> None:
        if isinstance(self.task, Prefaced):
            self.task.learn([one for one in self.splits.train if not one.made_up], self.splits.definitions)

    def __exit__(self, *_: object) -> None:
        close_task(self.task)
        self.shortcuts.close()

    @cached_property
    def shortcuts(self) -> Shortcuts:
        return Shortcuts(self.task, self.settings)

    @property
    def kind(self) -> TaskKind:
        return kind_of(self.task_name)

    @cached_property
    def parts(self) -> Parts:
        return self.kind.parts(self.task)

    @cached_property
    def checker_only(self) -> bool:
        """As the grader finds now. A run keeps to its plan's."""
        return self.grades and not answers_are_responses(self.task, self.splits.train)

    def responses(self, examples: Sequence[Example], checker_only: bool) -> list[str]:
        """Those that the user gave."""
        answers = [] if checker_only else list(map(self.task.gold, examples))
        return [*answers, *(example.response for example in examples if example.response)]

    @property
    def prompt_builder(self) -> PromptBuilder:
        return PromptBuilder(self.task, self.prompts)

    @property
    def everything(self) -> list[Example]:
        return [*self.splits.train, *self.splits.validation, *self.splits.eval]

    @cached_property
    def answers_can_be_masked(self) -> bool:
        """A word, or one of a few answers, is given away by any paraphrase, and no mask can catch those."""
        train = self.splits.train
        varied = len({example.answer for example in train}) > min(_FEW_ANSWERS, len(train) / 2)
        return self.task.reasoning and varied and not self.kind.few_answers

    def of_round(self, number: int, cap: int | None, seed: int) -> list[Example]:
        """The training problems, or under a cap another seeded choice of them in each round."""
        train = self.splits.train
        if cap is None or len(train) <= cap:
            return train
        # What a user has corrected is in every round.
        first = heapq.nsmallest(
            cap, train, key=lambda one: (not one.response, unit_hash(seed, number, one.id))
        )
        chosen = {one.id for one in first}
        return [example for example in train if example.id in chosen]
