"""Questions to be answered with a query. The answer column holds the expected rows, or a reference query."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.types import Example, Grade
from rft.tasks.prompted import PromptedTask, TaskSetup, brief, place
from rft.tasks.sql.location import open_database
from rft.tasks.sql.rows import written_rows
from rft.tasks.sql.text import find_query, is_query
from rft.tasks.worker import Worker, WorkerError

_LONGEST_QUERY = 100_000
_SPARE_SECONDS = 10


@dataclass(kw_only=True)
class SqlTask(PromptedTask):
    worker: Worker

    def grade(self, example: Example, response: str) -> Grade:
        query = find_query(response)
        if query is None:
            return Grade("unreadable", feedback="The response holds no SQL query outside its thinking.")
        if len(query) > _LONGEST_QUERY:
            return Grade("wrong", feedback=f"The query is longer than {_LONGEST_QUERY:,} characters.")
        question = "\n".join((*(turn["content"] for turn in example.context), example.question))
        try:
            return Grade(**self.worker.call(query=query, answer=example.answer, question=question))
        except WorkerError as error:
            return Grade("unknown", feedback=f"The checker failed: {error}.")

    def gold(self, example: Example) -> str:
        return super().gold(example) if is_query(example.answer) else example.answer

    def close(self) -> None:
        self.worker.close()


def build(setup: TaskSetup) -> SqlTask:
    settings = setup.settings
    worker = Worker(
        "rft.tasks.sql.checker:Checker",
        # A query is stopped at its own limit, and is then wrong. This one is for a checker that hangs.
        4 * settings.timeout + _SPARE_SECONDS,
        database=settings.database,
        seconds=settings.timeout,
        ordered=settings.ordered,
        duplicates=settings.duplicates,
    )
    if setup.grades:
        check_answers(setup.examples)
    dialect, tables = _described(settings) if setup.grades or settings.instruction is None else ("", {})
    instruction = setup.instruction(dialect=dialect, tables=tables)
    return SqlTask(instruction=instruction, reasoning=setup.reasoning, worker=worker)


def check_answers(examples: Sequence[Example]) -> None:
    for example in examples:
        try:
            if not is_query(example.answer):
                written_rows(example.answer)
        except ValueError as error:
            raise InputError(
                f"{place(example)}: the answer {brief(example.answer)!r} is not rows or a query: {error}. "
                'Write rows as in [["ohio", 3], ["utah", 5]].'
            ) from None


def _described(settings: TaskSettings) -> tuple[str, dict[str, list[str]]]:
    if not settings.database:
        raise InputError("task=sql needs a database. Name it, as in task.database=shop.sqlite.")
    try:
        with closing(open_database(settings.database, settings.timeout)) as database:
            if not (tables := database.tables()):
                raise InputError("it has no tables")
            return database.dialect, tables
    except InputError as error:
        raise InputError(
            f"task.database cannot be used: {error}. Name a database with your tables."
        ) from None
