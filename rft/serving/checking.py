"""What can be told of an answer, the model's or a user's, without a reference."""

import re
import string
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.identity import fold
from rft.core.prompts import Prompts
from rft.core.tools.calls import calls_or_text, tools_of
from rft.core.tools.schemas import parameters_by_name
from rft.core.types import Example
from rft.data.splits import Splits
from rft.runs.planning.problems import Problems
from rft.runs.store.answer_settings import AnswerSettings, stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.trust import refuse_strange_code
from rft.tasks.inspection import form_fault, inspect_response, spelling_of
from rft.tasks.kinds import kind_of
from rft.tasks.prompted import brief
from rft.tasks.protocol import HasTools, Inspectable, Task, close_task
from rft.tasks.short.forms import constraint_for
from rft.tasks.tools.task import call_fault
from rft.tasks.workers.checked import CheckedTask
from rft.tasks.workers.worker import WorkerError

# A shorter label is one slip away from too many others.
_SPELT_LENGTHS = range(3, 200)
_LETTERS = string.ascii_lowercase + "_- "


class Checker:
    def __init__(self, recipe: AnswerSettings, folder: RunFolder) -> None:
        self._recipe = recipe
        self._folder = folder
        self.asking = recipe.asking_task()

    def written(self, example: Example) -> str:
        """The answer as a response. Raises InputError for one that the task cannot read."""
        example = replace(example, origin="The correction")
        return self._recipe.asking_task([example]).gold(example) if example.answer else ""

    def check_answer(self, example: Example) -> None:
        if isinstance(self.asking, HasTools):
            kind_of(self._recipe.task).check_answers([replace(example, origin="The correction")])
        response = self.written(example)
        _refuse(self._loss(example, response) or self._outside_form(example, response))
        # As typed too, since a task may keep only a part, such as the first of two statements.
        for text in dict.fromkeys([response, example.answer]):
            self.check_response(example, text)

    def check_response(self, example: Example, response: str) -> None:
        schemas = parameters_by_name(tools_of(example.context) or self._recipe.tools)
        _refuse(call_fault(calls_or_text(response)[1], schemas))
        # A person may write calls in forms that a model may not.
        if not isinstance(self.asking, HasTools):
            check = inspect_response(self.task, example, response)
            _refuse(check.feedback if check.verdict == "failed" else "")

    def close(self) -> None:
        if "_opened" in vars(self):
            close_task(self.task)

    @property
    def task(self) -> Task:
        """With the run's limits and database. Without a trusted database, the text is still checked."""
        return self._opened[0]

    @property
    def obstacle(self) -> str:
        """Why `task` cannot run what it checks."""
        return self._opened[1]

    @property
    def needs_database(self) -> bool:
        return "database" in kind_of(self._recipe.task).keys

    @cached_property
    def _opened(self) -> tuple[Task, str]:
        runs = isinstance(self.asking, CheckedTask) and isinstance(self.asking, Inspectable)
        try:
            return self._with_settings() if runs else self.asking, ""
        except InputError as error:
            textual = replace(self._recipe, database=None).asking_task()
            return textual, str(error)

    def _with_settings(self) -> Task:
        run, recipe = self._folder, self._recipe
        config = stored_config(run) if run.manifest.exists() else Config()
        settings = replace(recipe.stored_task(config.task), instruction="", database=recipe.database)
        if self.needs_database and not recipe.database:
            # A run has one, which it may not be trusted with.
            refuse_strange_code(run, config, only="task.database")
            raise InputError("An export has no database.")
        problems = Problems.of(
            replace(config, task=settings), Splits(train=[]), grades=False, prompts=Prompts()
        )
        task = problems.task
        if self.needs_database and isinstance(task, CheckedTask):
            try:
                task.worker.start()
            except WorkerError as error:
                raise InputError(f"The database cannot be used: {error}.") from None
        return task

    def _loss(self, example: Example, response: str) -> str:
        """A task keeps what it can read of an answer, and would drop the rest in silence."""
        kind = kind_of(self._recipe.task)
        if kind.own_format or kind.few_answers or not _words(example.answer) - _words(response):
            return ""
        return f"Only {brief(response)!r} can be read of it."

    def _outside_form(self, example: Example, response: str) -> str:
        form = constraint_for(self._recipe.form, example, [])
        if form is None or form.kind == "calls":
            return ""
        if not (fault := form_fault(form, response)) or form.kind == "json":
            return fault
        if meant := next(filter(spelling_of(form).fullmatch, _slips(response)), None):
            return f"It looks mistyped. Did you mean {meant!r}?"
        # A label that is unlike all the others is a new one.
        return "" if kind_of(self._recipe.task).has_labels else fault


def _refuse(fault: str) -> None:
    if fault:
        raise InputError(f"That cannot be the right answer, so nothing was saved. {fault}")


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", fold(text)))


def _slips(text: str) -> Iterator[str]:
    """Each text that one slip of a finger would turn into this one. A digit is never a slip."""
    for place in range(len(text) + 1) if len(text) in _SPELT_LENGTHS else ():
        before, here, after = text[:place], text[place : place + 1], text[place + 1 :]
        yield from (before + letter + here + after for letter in _LETTERS)
        if here and not here.isdigit():
            yield before + after[:1] + here + after[1:]
            yield from (before + letter + after for letter in ("", *_LETTERS))
