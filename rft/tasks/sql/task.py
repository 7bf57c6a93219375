"""Questions to be answered with a query. The answer column holds the expected rows, or a reference query."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from rft.core.config.task import TaskSettings, is_server
from rft.core.errors import InputError
from rft.core.types import Example, Grade
from rft.tasks.prompted import TaskSetup, brief, place
from rft.tasks.sql.location import open_database, settled
from rft.tasks.sql.rows import written_rows
from rft.tasks.sql.text import find_query, is_query
from rft.tasks.workers.checked import LONGEST_PROGRAM, CheckedTask, backstopped_worker, whole_question
from rft.tasks.workers.worker import WorkerError

_LONGEST_MENDED = 4000
_EASY_TO_HIT: tuple[list, ...] = ([], [("0",)], [("1",)], [(None,)])


@dataclass(kw_only=True)
class SqlTask(CheckedTask):
    def grade(self, example: Example, response: str) -> Grade:
        query = find_query(response)
        if query is None:
            return Grade("unreadable", feedback="The response holds no SQL query outside its thinking.")
        if len(query) > LONGEST_PROGRAM:
            return Grade("wrong", feedback=f"The query is longer than {LONGEST_PROGRAM:,} characters.")
        return self.check(query=query, answer=example.answer, question=whole_question(example))

    def mends(self, example: Example, response: str) -> list[str]:
        query = find_query(response)
        if query is None or query not in response or len(query) > _LONGEST_MENDED:
            return []
        try:
            mended = self.worker.call(query=query, answer=example.answer, mend=True)
        except WorkerError:  # the attempt stays a failure, as it was
            return []
        before, _, after = response.rpartition(query)
        return [before + one + after for one in mended]

    def gold(self, example: Example) -> str:
        if is_query(example.answer):
            return super().gold(example)
        if example.solution and is_query(example.solution):
            return super().gold(replace(example, answer=example.solution, solution=None))
        return example.answer

    def audit(self, examples: Sequence[Example]) -> Iterator[tuple[str, list[str]]]:
        written = [one for one in examples if not is_query(one.answer)]
        if easy := [one for one in written if written_rows(one.answer)[0] in _EASY_TO_HIT]:
            yield (
                f"{len(easy):,} of {len(examples):,} rows expect nothing, NULL, 0 or 1, "
                "which a wrong query often returns too.",
                [],
            )


def build(setup: TaskSetup) -> SqlTask:
    settings = setup.settings
    worker = backstopped_worker(
        "rft.tasks.sql.checker:Checker",
        settings,
        database=settings.database and settled(settings.database),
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
                raise InputError("it has no tables that you may read")
            return database.dialect, tables
    except InputError as error:
        cure = "" if is_server(settings.database) else " Name a database with your tables."
        raise InputError(f"task.database cannot be used: {error}.{cure}") from None
