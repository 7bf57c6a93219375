"""What each `task` is and can do, known before any data is read. A new task is a file and a row here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from rft.core.config.task import CustomKeys, JsonKeys, JudgeKeys, SqlKeys, TaskSettings, ToolsKeys
from rft.core.errors import InputError, nearest
from rft.core.row_needs import USUAL_NEEDS, RowNeeds, SavedQuery, Vetted
from rft.core.types import Example
from rft.tasks import judge
from rft.tasks.custom import task as custom
from rft.tasks.maths import task as maths
from rft.tasks.parts import Fields, Label, Parts
from rft.tasks.prompted import TaskSetup, place
from rft.tasks.protocol import Task
from rft.tasks.python import task as python
from rft.tasks.regex import task as regex
from rft.tasks.short import choice, exact, label_sets, labels, options, transform
from rft.tasks.sql import task as sql
from rft.tasks.sql.parts import QueryParts
from rft.tasks.sql.saved import read_scripts
from rft.tasks.structured import json_fields
from rft.tasks.tools import task as tools


@dataclass(frozen=True)
class TaskKind:
    build: Callable[[TaskSetup], Task]
    check_answers: Callable[[Sequence[Example]], object] = lambda examples: None
    """Raises InputError for an answer that does not have the form that the task needs."""
    own_keys: type | None = None
    """The `task.*` keys that are its alone."""
    reasons: bool = False
    """Whether responses by default work their way to the answer."""
    needs: RowNeeds = USUAL_NEEDS
    few_answers: bool = False
    """Answers are words, or come from a closed set."""
    has_labels: bool = False
    """The data's answers are listed in the instruction."""
    own_format: bool = False
    """Words such as "the answer is" may be part of the answer."""
    fits_calls: bool = False
    """It can grade the quickstart's answers, which are calls."""
    needs_judge: bool = False
    """The reflector's model grades."""
    response_tokens: int = 0
    """The least room for a response, where the answer column need not show how long one is."""
    parts: Callable[[Any], Parts] = lambda task: Parts()
    """How lessons and practice take its responses apart."""
    read_scripts: Callable[[TaskSettings, Mapping[str, str]], Iterable[SavedQuery]] | None = None
    """How it reads `.sql` files."""
    reflections: str = "steps"
    """Its worked reflections are in the template `reflections_` and this."""

    @property
    def keys(self) -> list[str]:
        return [key.name for key in fields(self.own_keys)] if self.own_keys else []


def _row_by_row(check: Callable[[Sequence[Example]], object]) -> Callable[..., Vetted]:
    """An answer that the task cannot read costs only its row."""

    def vetted(example: Example) -> Example | str:
        try:
            check([example])
        except InputError as error:
            return str(error).removeprefix(f"{place(example)}: ").rpartition(". Correct")[0]
        return example

    return lambda examples, form: Vetted(list(map(vetted, examples)))


TASKS = {
    "labels": TaskKind(
        labels.build,
        labels.find_labels,
        needs=RowNeeds(vet=label_sets.vet),
        few_answers=True,
        has_labels=True,
        parts=lambda task: Label(),
        reflections="labels",
    ),
    "math": TaskKind(maths.build, needs=RowNeeds(lists="joined", vet=maths.vet), reasons=True),
    "choice": TaskKind(choice.build, needs=RowNeeds(shows_options=True, vet=options.vet), few_answers=True),
    "exact": TaskKind(exact.build, needs=RowNeeds(lists="aliases"), few_answers=True, fits_calls=True),
    "json": TaskKind(
        json_fields.build,
        json_fields.find_keys,
        needs=RowNeeds(vet=_row_by_row(json_fields.find_keys)),
        own_keys=JsonKeys,
        own_format=True,
        parts=lambda task: Fields(),
        reflections="fields",
    ),
    "transform": TaskKind(
        transform.build,
        transform.find_signatures,
        needs=RowNeeds(lists="joined", vet=_row_by_row(transform.find_signatures)),
        fits_calls=True,
        parts=lambda task: Fields(),
        reflections="fields",
    ),
    "sql": TaskKind(
        sql.build,
        sql.check_answers,
        own_keys=SqlKeys,
        needs=RowNeeds(verbatim=True),
        own_format=True,
        response_tokens=192,
        parts=lambda task: Parts() if task.guides.are_several else QueryParts(task.worker, task.describe),
        read_scripts=read_scripts,
        reflections="sql",
    ),
    "python": TaskKind(
        python.build,
        python.check_answers,
        needs=RowNeeds(whole_rows=True, verbatim=True),
        own_format=True,
        response_tokens=384,
        reflections="python",
    ),
    "regex": TaskKind(
        regex.build,
        regex.check_answers,
        needs=RowNeeds(
            whole_rows=True,
            verbatim=True,
            is_answer_part=regex.holds_strings,
            vet=_row_by_row(regex.check_answers),
        ),
        own_format=True,
        response_tokens=128,
        reflections="regex",
    ),
    "tools": TaskKind(
        tools.build,
        tools.check_answers,
        own_keys=ToolsKeys,
        needs=RowNeeds(calls=True, answer_optional=True, vet=_row_by_row(tools.check_answers)),
        own_format=True,
        parts=lambda task: Fields(),
        reflections="fields",
    ),
    "judge": TaskKind(
        judge.build,
        own_keys=JudgeKeys,
        needs=RowNeeds(answer_optional=True),
        own_format=True,
        needs_judge=True,
        response_tokens=256,
    ),
    "custom": TaskKind(
        custom.build,
        own_keys=CustomKeys,
        needs=RowNeeds(whole_rows=True, answer_optional=True),
        fits_calls=True,
        own_format=True,
    ),
}
OWNERS = {key: name for name, kind in TASKS.items() for key in kind.keys}


def settled_name(name: str) -> str:
    """`auto` is for the built-in data."""
    return "transform" if name == "auto" else name


def kind_of(name: str) -> TaskKind:
    if settled_name(name) not in TASKS:
        raise InputError(
            f"There is no task {name!r}. Did you mean {nearest(name, TASKS)}? "
            f"The tasks are {', '.join(TASKS)}."
        )
    return TASKS[settled_name(name)]


def needs_of(name: str) -> RowNeeds:
    """Data for which no task is named is read plainly, so that the missing task is what gets a message."""
    return USUAL_NEEDS if name == "auto" else kind_of(name).needs


def is_reasoning(settings: TaskSettings) -> bool:
    return kind_of(settings.name).reasons if settings.reasoning is None else settings.reasoning
