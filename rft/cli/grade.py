"""`rft grade`: a file of responses in, the same rows with verdicts out. All else goes to stderr."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from rft.cli.parser import Parser
from rft.core.config.checking import checked
from rft.core.config.data import DataSettings
from rft.core.config.task import TaskSettings
from rft.core.errors import InputError, keys_known_as
from rft.core.prompts import Prompts
from rft.core.row_needs import RowNeeds
from rft.core.terminal import remark
from rft.core.types import Example, Grade
from rft.data.files.rows import Row, Table
from rft.data.files.tables import read_rows
from rft.data.parsing.cells import lookup
from rft.data.parsing.columns import (
    RESPONSE_COLUMNS,
    Columns,
    find_columns,
    first_column,
    match_column,
    named_columns,
)
from rft.data.parsing.examples import UnusableRowError, as_json, example_from_row, output_text
from rft.data.parsing.tool_logs import logged_reply, problems_of
from rft.runs.planning.problems import row_needs
from rft.tasks.build import build_task
from rft.tasks.kinds import TASKS, kind_of
from rft.tasks.protocol import Measured, Task, close_task

_FLAGS = {
    "data.answer_key": "--answer-key",
    "data.question_key": "--question-key",
    "data.attempts_key": "--response-key",
}


def main(argv: Sequence[str]) -> None:
    arguments = _parser().parse_args(argv)
    given = {key: value for key, value in vars(arguments).items() if hasattr(TaskSettings, key)}
    settings = checked(TaskSettings, given, "--")
    table, columns = _read(arguments, row_needs(settings))
    for note in (*table.notes, *table.problems):
        remark(note)
    read = [_example(row, columns, settings) for row in table.rows]
    if not any(isinstance(each, Example) for each in read):
        raise InputError(f"No row of {table.name} can be graded. {read[0]}")
    task = build_task(settings, [each for each in read if isinstance(each, Example)], Prompts())
    graded: list[tuple[Example, Grade]] = []
    try:
        for row, example in zip(table.rows, read, strict=True):
            if isinstance(example, Example):
                grade = task.grade(example, _response(row, columns, settings))
                graded.append((example, grade))
            else:
                grade = Grade("unknown", feedback=example)
                remark(example)
            print(json.dumps(as_json(row.values) | asdict(grade)), flush=True)
    finally:
        close_task(task)
    _summarise(task, graded)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="rft grade",
        description="Print each row of FILE as a JSON line, with verdict, score, feedback and extracted.",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="rows with a response and an answer, in any format that rft reads")
    add(
        "--task",
        dest="name",
        required=True,
        choices=[name for name in TASKS if not TASKS[name].needs_judge],
        help="the grader",
    )
    add("--response-key", metavar="COLUMN", help="the model's output; by default `response`")
    add("--answer-key", metavar="COLUMN", help="the correct answer; by default found by its name")
    add("--question-key", metavar="COLUMN", help="the question, which only choice, regex and custom use")
    add("--schema", metavar="FILE", help="for json: a JSON Schema")
    add("--tools", metavar="FILE", help="for tools: those of rows that have no column `tools`")
    add("--database", metavar="FILE", help="for sql: a file, a folder or a PostgreSQL URL")
    add("--function", metavar="FILE.py:NAME", help="for custom and tools: the grader")
    add(
        "--threshold", type=float, default=TaskSettings.threshold, help="for custom: the lowest correct score"
    )
    add("--timeout", type=float, default=TaskSettings.timeout, help="seconds for one response")
    return parser


def _read(arguments: argparse.Namespace, needs: RowNeeds) -> tuple[Table, Columns]:
    keys = DataSettings(
        answer_key=arguments.answer_key,
        question_key=arguments.question_key,
        attempts_key=arguments.response_key,
    )
    table = read_rows(arguments.file, expected=named_columns(keys))
    usual = [arguments.response_key] if arguments.response_key else RESPONSE_COLUMNS
    keys.attempts_key = first_column(table, usual)
    if keys.attempts_key is None:
        raise InputError(
            f"{table.name} has no column {usual[0]!r}. Name the model's output with --response-key, "
            f"as one of: {', '.join(table.columns)}."
        )
    # `answer` is this command's own name for the column, even beside one such as `expected`.
    keys.answer_key = keys.answer_key or match_column(table, "answer")
    if keys.answer_key == keys.attempts_key and not arguments.answer_key:
        keys.answer_key = None
    with keys_known_as(_FLAGS):
        return table, find_columns(table, keys, needs, need_question=False)


def _example(row: Row, columns: Columns, settings: TaskSettings) -> Example | str:
    """The row's problem, or why it has none."""
    try:
        needs = kind_of(settings.name).needs
        example = problems_of(row, columns)[-1] if needs.calls else example_from_row(row, columns, needs)
        kind_of(settings.name).check_answers([example])
    except UnusableRowError as error:
        return f"{row.origin} is not graded: {error}."
    except InputError as error:
        return str(error)
    return example


def _response(row: Row, columns: Columns, settings: TaskSettings) -> str:
    cell = lookup(row.values, columns.attempts[0])
    return logged_reply(cell) if kind_of(settings.name).needs.calls else output_text(cell)


def _summarise(task: Task, graded: list[tuple[Example, Grade]]) -> None:
    grades = [grade for _, grade in graded]
    counts = Counter(grade.verdict for grade in grades)
    remark(f"Graded {len(grades)}: {', '.join(f'{n} {verdict}' for verdict, n in counts.most_common())}.")
    if isinstance(task, Measured):
        for name, value in task.metrics([example for example, _ in graded], grades).items():
            remark(f"{name}: {value:.3f}")
    if counts["unknown"]:
        remark(f"The first unknown: {next(grade.feedback for grade in grades if grade.verdict == 'unknown')}")
