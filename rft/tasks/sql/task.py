"""Questions to be answered with a query. The answer column holds the expected rows, or a reference query."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from rft.core.config.task import is_server
from rft.core.errors import InputError
from rft.core.types import Case, Check, Definition, Example, Grade, database_of
from rft.tasks.prompted import TaskSetup, brief, place
from rft.tasks.sql.database import MOST_ROWS, ONLY_READING, definitions
from rft.tasks.sql.location import SECONDS_TO_DESCRIBE, open_database, settled
from rft.tasks.sql.luck.twins import transposed
from rft.tasks.sql.reuse import reuses
from rft.tasks.sql.rows import written_rows
from rft.tasks.sql.schema.facts import TableFacts
from rft.tasks.sql.schema.guides import Guides
from rft.tasks.sql.syntax import bare, conditions, parsed, statements
from rft.tasks.sql.text import find_query, holds_command, is_query
from rft.tasks.suspicion import Suspicion
from rft.tasks.workers.checked import LONGEST_PROGRAM, CheckedTask, backstopped_worker, whole_question
from rft.tasks.workers.worker import WorkerError

_LONGEST_MENDED = 4000
_TWINS_LOOKED_AT, _TWINS_TRIED = 16, 5
_EASY_TO_HIT: tuple[list, ...] = ([], [("0",)], [("1",)], [(None,)])
_GRAMMARS = ("sqlite", "postgres", "duckdb")
_NOT_READING = Check("failed", f"The query failed: {ONLY_READING}.")


@dataclass(kw_only=True)
class SqlTask(CheckedTask):
    has_database: bool = True
    guides: Guides = field(default_factory=lambda: Guides(None))
    plain_instruction: Callable[[], str] | None = None
    """For a run without prefaces: every table, with only what is declared."""
    _findings: dict[tuple[str, str, str | None], Any] = field(default_factory=dict, init=False)
    has_prefaces: bool = False

    def preface(self, example: Example, cases: Sequence[Case]) -> str:
        if not self.has_prefaces:
            return ""
        guide = self.guides[self.guides.name_for(example)]
        values = guide.values(example.question, guide.tables(example, cases))
        return "\n\n".join(filter(None, (self.background(example, cases), values)))

    def background(self, example: Example, cases: Sequence[Case] = ()) -> str:
        if not self.has_prefaces:
            return ""
        guide = self.guides[name := self.guides.name_for(example)]
        return "" if guide.is_small and not name else "\n".join(guide.tables(example, cases).values())

    def learn(self, solved: Sequence[Example], definitions: Sequence[Definition]) -> None:
        self.guides.learn(solved, definitions)

    def sources(self) -> dict[str, Any] | None:
        return self.guides.kept() if self.has_prefaces else None

    def restore(self, sources: dict[str, Any] | None) -> None:
        if sources is not None:
            self.guides.restore(sources)
        elif self.plain_instruction:
            self.instruction = self.plain_instruction()
        self.has_prefaces = sources is not None or self.guides.are_several

    def describe(self, table: str) -> TableFacts:
        """With some of its stored values."""
        return self.guides[""].facts(table)

    def close(self) -> None:
        self.guides.close()
        super().close()

    def grade(self, example: Example, response: str) -> Grade:
        query = find_query(response)
        if query is None:
            return Grade("unreadable", feedback="The response holds no SQL query outside its thinking.")
        if len(query) > LONGEST_PROGRAM:
            return Grade("wrong", feedback=f"The query is longer than {LONGEST_PROGRAM:,} characters.")
        return self.check(query=query, answer=example.answer, **self._about(example))

    def inspect(self, example: Example, response: str) -> Check:
        query = find_query(response)
        if query is None or len(query) > LONGEST_PROGRAM:
            return Check("failed", "It holds no SQL query.")
        if holds_command(response.replace(query, "")):
            return _NOT_READING
        if not self.has_database:
            return _by_its_text(query, "The query was not run, since there is no database.")
        try:
            found = self._inspected(example, query)
        except WorkerError as error:
            return _by_its_text(query, f"The query was not run: {error}.")
        return Check(
            found["verdict"],
            found["feedback"],
            tuple(found["columns"]),
            None if found["rows"] is None else tuple(map(tuple, found["rows"])),
            tuple(_with_query(response, query, one) for one in found["mends"]),
            found["is_beyond_data"],
        )

    def _inspected(self, example: Example, query: str) -> Any:
        ask = functools.partial(self.worker.call, action="inspect", query=query, **self._about(example))
        try:
            return ask(mending=True)
        except WorkerError:  # on a large database, mending may be too slow where the verdict is not
            return ask(mending=False)

    def mends(self, example: Example, response: str) -> list[str]:
        """For a doubted success, they include the queries that it could not beat."""
        query = find_query(response)
        if query is None or query not in response or len(query) > _LONGEST_MENDED:
            return []
        try:
            mended = self._ask("mends", example, query)
            if self.grade(example, response).correct:
                found = self._finding(example, query)
                mended += [*found["better"], *found["level"]]
        except WorkerError:  # the attempt stays as it was
            return []
        return [_with_query(response, query, one) for one in mended]

    def reuses(self, question: str, case: Case) -> list[str]:
        return reuses(question, case)

    def suspicion(
        self,
        example: Example,
        response: str,
        *,
        peers: Sequence[str] = (),
        trusted: Collection[str] = (),
        others: Sequence[Example] = (),
    ) -> Suspicion:
        query = find_query(response)
        if query is None or is_query(example.answer):
            return Suspicion()
        try:
            rivals = dict.fromkeys(filter(None, map(find_query, peers)))
            findings = [self._finding(example, query, other) for other in (None, *rivals) if other != query]
            guesses = (
                why for one in findings for test, why in one["guesses"].items() if not _has(trusted, test)
            )
            doubts = itertools.chain((one["doubt"] for one in findings), guesses)
            if doubt := next(filter(None, doubts), "") or self._fails_twins(example, query, others):
                return Suspicion(doubt)
        except WorkerError as error:
            return Suspicion(f"It could not be told from other queries: {error}.")
        level = dict.fromkeys(rival for one in findings for rival in one["level"])
        # Spelled alike, so that the model's taste in spacing does not decide.
        contenders = (_with_query(response, query, one) for one in (findings[0]["own"], *level))
        return Suspicion(contenders=tuple(contenders) if level else (), ignored=tuple(findings[0]["ignored"]))

    def _ask(self, action: str, example: Example, query: str, **more: str | None) -> Any:
        about = self._about(example)
        return self.worker.call(action=action, query=query, answer=example.answer, **about, **more)

    def _about(self, example: Example) -> dict[str, str]:
        return {"question": whole_question(example), "database": self.guides.name_for(example)}

    def _finding(self, example: Example, query: str, other: str | None = None) -> Any:
        if (key := (example.id, query, other)) not in self._findings:
            self._findings[key] = self._ask("examine", example, query, other=other)
        return self._findings[key]

    def _fails_twins(self, example: Example, query: str, others: Sequence[Example]) -> str:
        name = self.guides.name_for(example)
        others = [one for one in others if database_of(one.context) == name] if name else others
        near = itertools.islice(transposed(query, example, others), _TWINS_LOOKED_AT)
        twins = (
            one
            for one in near
            if one[1] != query and self.worker.call(action="finds_its_values", query=one[1], database=name)
        )
        verdicts = [self.grade(*twin).verdict for twin in itertools.islice(twins, _TWINS_TRIED)]
        if (wrong := verdicts.count("wrong")) > verdicts.count("correct"):
            return f"It is wrong for {wrong} of {len(verdicts)} questions that differ only in their values."
        return ""

    def gold(self, example: Example) -> str:
        if is_query(example.answer):
            first, *others = statements(example.answer, _GRAMMARS[0])
            return super().gold(replace(example, answer=first) if others else example)
        if example.solution and is_query(example.solution):
            return super().gold(replace(example, answer=example.solution, solution=None))
        return example.answer

    def audit(self, examples: Sequence[Example]) -> Iterator[tuple[str, list[str]]]:
        written = [one for one in examples if not is_query(one.answer)]
        references = [one for one in examples if is_query(one.answer)]
        grades = self.grade_all((one, self.gold(one)) for one in references)
        if failed := [
            (one, grade) for one, grade in zip(references, grades, strict=True) if not grade.correct
        ]:
            yield (
                f"{len(failed):,} of {len(references):,} reference queries do not run on task.database, so "
                "nothing is learned from them. Correct them, or leave out those about another database.",
                [f"{place(one)}: {grade.feedback}" for one, grade in failed],
            )
        if easy := [one for one in written if written_rows(one.answer)[0] in _EASY_TO_HIT]:
            yield (
                f"{len(easy):,} of {len(examples):,} rows expect nothing, NULL, 0 or 1, "
                "which a wrong query often returns too.",
                [],
            )


def build(setup: TaskSetup) -> SqlTask:
    settings = setup.settings
    location = settings.database and settled(settings.database)
    worker = backstopped_worker(
        "rft.tasks.sql.checker:Checkers",
        settings,
        location=location,
        ordered=settings.ordered,
        duplicates=settings.duplicates,
        extra_columns=settings.extra_columns,
    )
    if setup.grades:
        check_answers(setup.examples)
    guides = Guides(location)
    task = SqlTask(
        instruction=settings.instruction or "",
        reasoning=setup.reasoning,
        worker=worker,
        has_database=bool(location),
        guides=guides,
        has_prefaces=setup.grades or settings.instruction is None,
    )
    if not task.has_prefaces:
        return task
    if not location:
        raise InputError("task=sql needs a database. Name it, as in task.database=shop.sqlite.")
    if guides.are_several and (settings.notes or not setup.examples):
        raise InputError(
            "task.database holds several databases, which needs questions with a column db_id, and no "
            f"task.notes. Or name one of them, such as {guides.names[0]}."
        )
    names = {_database_name(guides, example) for example in setup.examples} or {""}
    try:
        first, *others = (guides[name].outline for name in sorted(names))
    except InputError as error:
        cure = "" if is_server(location) else " Name a database with your tables."
        raise InputError(f"task.database cannot be used: {str(error).rstrip('.')}.{cure}") from None
    dialect = " or ".join(sorted({one.dialect for one in (first, *others)}))
    is_shared = not guides.are_several and guides[""].is_small
    # With no tables to follow it, the user's instruction is still followed by the dialect.
    shared: dict = {"tables": first.definitions()} if is_shared else {"tables": {}, "needed": dialect}
    task.instruction = setup.instruction(dialect=dialect, **shared)
    if not guides.are_several:
        task.plain_instruction = functools.partial(_plain_instruction, setup, location)
    return task


def _database_name(guides: Guides, example: Example) -> str:
    try:
        return guides.name_for(example)
    except InputError as error:
        raise InputError(f"{place(example)}: {error}") from None


def _plain_instruction(setup: TaskSetup, location: str) -> str:
    with contextlib.closing(open_database(location, SECONDS_TO_DESCRIBE)) as database:
        return setup.instruction(dialect=database.dialect, tables=definitions(database))


def check_answers(examples: Sequence[Example]) -> None:
    for example in examples:
        try:
            count = 0 if is_query(example.answer) else len(written_rows(example.answer)[0])
        except ValueError as error:
            raise InputError(
                f"{place(example)}: the answer {brief(example.answer)!r} is not rows or a query: {error}. "
                'Write rows as in [["ohio", 3], ["utah", 5]].'
            ) from None
        if count > MOST_ROWS:
            raise InputError(
                f"{place(example)}: the answer lists {count:,} rows, and a query may return {MOST_ROWS:,}. "
                "Ask for fewer rows, or leave the question out."
            )


def _by_its_text(query: str, why: str) -> Check:
    if not (tree := _parsed(query)):
        return Check("failed", "It is not valid SQL.")
    is_one_query = isinstance(tree, exp.Query | exp.Values) and len(statements(query, _GRAMMARS[0])) == 1
    return Check("unchecked", why) if is_one_query and not tree.find(exp.DML) else _NOT_READING


def _parsed(query: str) -> exp.Expr | None:
    return next(filter(None, (parsed(query, grammar) for grammar in _GRAMMARS)), None)


def _with_query(response: str, query: str, other: str) -> str:
    before, found, after = response.rpartition(query)
    return before + other + after if found else other


def _has(responses: Collection[str], condition: str) -> bool:
    return any(condition in _conditions(response) for response in responses)


@functools.lru_cache(maxsize=100_000)
def _conditions(response: str) -> frozenset[str]:
    tree = _parsed(find_query(response) or "")
    return frozenset(map(bare, conditions(tree)) if tree else ())
