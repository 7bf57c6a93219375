"""All that a run's answers depend on beside the weights and the memory, with no data and no grader in it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.schema import Config, MemorySettings
from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.generation import Constraint, Decoding
from rft.core.prompts import LESSONS_TEMPLATE, Prompts
from rft.core.results import RunSummary
from rft.core.types import Example, Tool
from rft.data.generated.builtins import DATABASES
from rft.data.splits import Splits
from rft.runs.config.checks import to_config
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.runs.store.damage import refuse_damage
from rft.runs.store.folder import RunFolder
from rft.runs.store.inventory import Parts
from rft.runs.store.manifest import read_manifest, stored_plan, stored_values
from rft.runs.store.trust import refuse_strange_code
from rft.tasks.build import build_task
from rft.tasks.kinds import is_reasoning, settled_name
from rft.tasks.presentation import Presentation
from rft.tasks.prompted import reword, users_instruction
from rft.tasks.protocol import HasTools, Task, restore_prefaces
from rft.tasks.sql.location import settled


@dataclass(frozen=True, kw_only=True)
class AnswerSettings:
    model: ModelSettings
    """The base model."""
    revision: str | None
    task: str
    instruction: str
    users_instruction: str | None = None
    """The part of it that the user wrote."""
    prefaces: dict[str, Any] | None = None
    """What the task makes each question's preface from."""
    database: str | None = None
    """Where the values are that a question may name. An export has none."""
    system: tuple[str, ...] = ()
    """The system turns that every row of the data has. In a prompt they follow the instruction."""
    reasoning: bool
    prompts: dict[str, str]
    """Templates by name."""
    max_tokens: int
    form: Constraint | None = None
    decoding: Decoding = field(default_factory=Decoding)
    tools: list[Tool] = field(default_factory=list)
    """Those that every row of the data offers. A question that names none gets them."""
    memory: MemorySettings
    presentation: Presentation | None
    """None where no arm has the memory."""
    method: str
    seed: int
    revises: bool = False
    """As in the plan."""

    @classmethod
    def of(cls, run: RunFolder, config: Config) -> "AnswerSettings":
        plan, manifest = stored_plan(run), read_manifest(run, worded=True)
        # As the arms were measured, whatever the adapter was trained on.
        quantization = config.model.quantization if plan.sampled_in_4bit else None
        return cls(
            model=replace(config.model, quantization=quantization),
            revision=manifest["model_revision"],
            task=settled_name(config.task.name),
            instruction=manifest["instruction"],
            users_instruction=manifest["users_instruction"],
            prefaces=manifest.get("prefaces"),
            database=_trusted_database(run, config),
            system=tuple(manifest["system"]),
            reasoning=is_reasoning(config.task),
            prompts={LESSONS_TEMPLATE: manifest["lessons_template"]} | manifest["prompts"],
            max_tokens=plan.answer_tokens,
            form=plan.form,
            decoding=plan.decoding,
            tools=manifest["tools"],
            memory=replace(config.memory, bank=None),
            presentation=plan.presentation if config.measures_memory else None,
            method=config.method,
            seed=config.seed,
            revises=plan.revises,
        )

    def asking_task(self, examples: Sequence[Example] = ()) -> Task:
        """It asks, and writes answers, as the run's task did. It is not for grading."""
        settings = TaskSettings(name=self.task, instruction=self.instruction, reasoning=self.reasoning)
        if self.database:
            built_in = DATABASES.get(self.database)
            settings.database = str(built_in()) if built_in else self.database
        task = build_task(settings, examples, Prompts(), grades=False)
        restore_prefaces(task, self.prefaces)
        if isinstance(task, HasTools):
            task.tools = self.tools
        return task

    def problems(self) -> Problems:
        """With no data, to ask questions by."""
        return Problems(
            splits=Splits(train=[]),
            task=self.asking_task(),
            prompts=Prompts(stored=self.prompts),
            grades=False,
            form=self.form,
        )

    def graded(self, config: Config, splits: Splits) -> Problems:
        """With the real grader of `config.task`, and the run's own templates."""
        problems = Problems.of(config, splits, prompts=Prompts(stored=self.prompts))
        restore_prefaces(problems.task, self.prefaces)
        if users_instruction(config.task) == self.instruction:
            reword(problems.task, self.instruction)
        return problems

    def stored_task(self, settings: TaskSettings) -> TaskSettings:
        """The run's `settings`, with the text of its instruction file in place of the file."""
        instruction = self.users_instruction if settings.instruction_file else settings.instruction
        return replace(settings, name=self.task, instruction=instruction, instruction_file=None)

    def keeps_task(self, changes: Mapping[str, Any]) -> bool:
        return changes.get("task.name", "auto") in ("auto", self.task)

    def without_same_task(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: value for key, value in changes.items() if key != "task.name" or not self.keeps_task(changes)
        }

    def as_basis(self, stored: Config, changes: Mapping[str, Any]) -> Config:
        """The run's config, without what the user's `changes`, which go on top of it, make obsolete."""
        task, sampling, data = self.stored_task(stored.task), stored.sampling, stored.data
        sampling = replace(sampling, constrain="auto" if self.form else False)
        if not self.keeps_task(changes):
            task, sampling = TaskSettings(), replace(sampling, max_tokens=None)
        if "task.instruction_file" in changes:
            task = replace(task, instruction=None)
        if "data.eval" in changes:
            data = replace(data, hub_config=None, encoding=None, image_root=None, eval_image_root=None)
        return replace(
            stored, model=self.model, task=task, sampling=sampling, data=replace(data, eval_limit=None)
        )

    def limits(self, model: ModelSettings, backend: BackendSettings) -> TokenLimits:
        """Loads the tokenizer of `model`, and no weights."""
        config = Config(model=model, backend=backend, memory=self.memory, method=self.method, seed=self.seed)
        return TokenLimits(config, self.problems())


def _trusted_database(run: RunFolder, config: Config) -> str | None:
    with suppress(InputError):
        if database := config.task.database:
            refuse_strange_code(run, config, only="task.database")
            return database if database in DATABASES else settled(database)
    return None


def stored_config(run: RunFolder, reading: Parts = ()) -> Config:
    """`reading` are the parts of the run that the caller is about to use, which must be whole."""
    values = stored_values(run)
    if reading:
        refuse_damage(run, reading)
    return to_config(values)


def finished_summary(run: RunFolder) -> RunSummary:
    """Of a run that has a model to deliver."""
    if not run.summary.exists():
        raise InputError(f"{run.path} has not finished: it has no summary.json. Finish it with `rft resume`.")
    summary = run.summary.read()
    if not summary.arms:
        raise InputError(
            f"{run.path} worked on logged outputs alone, and has no model. Train with model.name."
        )
    return summary
