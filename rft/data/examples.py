"""Rows to problems.

To read a file of a model's outputs, where the question is optional and `response` is no answer:

    table = read_rows(path)
    columns = find_columns(table, DataSettings(attempts_key="response"), need_question=False)
    for row in table.rows:
        example = example_from_row(row, columns)  # may raise UnusableRowError
        response = output_text(row.values.get(columns.attempts[0]))
"""

import json
from typing import Any

from rft.data.answers import part_answer, working
from rft.data.cells import UnusableRowError, cell_list, cell_text, lookup, structured
from rft.data.chat import chat_messages, chat_turns
from rft.data.columns import PLACEHOLDER, Columns, find_columns
from rft.data.names import PASSAGE, plain_name
from rft.data.rows import Row, Table, left_out
from rft.identity import fold, problem_id
from rft.types import Example, Message

__all__ = ["UnusableRowError", "example_from_row", "examples_from_table", "find_columns", "output_text"]


def examples_from_table(
    table: Table, columns: Columns, *, keep_columns: bool = False
) -> tuple[list[Example], list[str]]:
    """The usable rows as examples, and a sentence about each of the others."""
    examples, problems = [], list(table.problems)
    for row in table.rows:
        try:
            examples.append(example_from_row(row, columns, keep_columns=keep_columns))
        except UnusableRowError as error:
            problems.append(left_out(row.origin, str(error)))
    return examples, problems


def example_from_row(row: Row, columns: Columns, *, keep_columns: bool = False) -> Example:
    """Raises UnusableRowError if the row lacks its answer, or its question where `columns` has one."""

    def value(column: str | None) -> Any:
        return None if column is None else lookup(row.values, column)

    question, context = _question(row, columns)
    answer, solution, aliases = _answer(value(columns.answer), columns.answer)
    if len(columns.options) == 1:
        options = cell_list(value(columns.options[0]))
    else:
        options = _without_gaps([cell_text(value(column)) for column in columns.options])
    return Example(
        id=problem_id(question, *(turn["content"] for turn in context), *options),
        question=question,
        answer=answer,
        solution=_solution(value(columns.solution), answer) or solution,
        aliases=aliases + cell_list(value(columns.aliases)),
        options=options,
        context=context,
        group=fold(cell_text(value(columns.group))) or None,
        attempts=tuple(text for column in columns.attempts for text in _attempts(value(column))),
        origin=row.origin,
        columns=json.loads(json.dumps(row.values, default=str), parse_constant=lambda _: None)
        if keep_columns
        else {},
    )


def output_text(value: Any) -> str:
    """What a cell says as a reply: its text, or the assistant's last turn if it is a conversation."""
    if messages := chat_messages(value):
        return messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
    return cell_text(value)


def _question(row: Row, columns: Columns) -> tuple[str, tuple[Message, ...]]:
    values = {column: lookup(row.values, column) for column in columns.question}
    texts = {column: "" if value in ([], {}) else cell_text(value) for column, value in values.items()}
    # A passage without its question is no problem, but an instruction without an input is one.
    needed = [column for column in texts if plain_name(column) not in PASSAGE] or list(texts)
    if needed and not any(texts[column] for column in needed):
        raise UnusableRowError(f"it has no question in {'+'.join(needed)!r}")
    if columns.template:
        return PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), columns.template).strip(), ()
    if len(values) == 1 and (messages := chat_messages(*values.values())):
        if messages[-1]["role"] == "assistant":  # the answer or a logged output: never shown
            messages.pop()
        if not messages or messages[-1]["role"] != "user" or not messages[-1]["content"]:
            raise UnusableRowError("its conversation does not end with a question from the user")
        return messages[-1]["content"], tuple(messages[:-1])
    return "\n".join(text for text in texts.values() if text), ()


def _answer(value: Any, column: str) -> tuple[str, str | None, tuple[str, ...]]:
    """The final answer, the working and the aliases that one cell holds."""
    aliases: tuple[str, ...] = ()
    if plain_name(column) == "answers" and isinstance(structured(value), list | dict):
        accepted = tuple(dict.fromkeys(cell_list(value))) or ("",)
        value, aliases = accepted[0], accepted[1:]
    answer, solution = part_answer(output_text(value))
    if not answer:
        raise UnusableRowError(f"it has no answer in {column!r}")
    return answer, solution, aliases


def _solution(value: Any, answer: str) -> str | None:
    is_steps = isinstance(value, list) and not chat_turns(value)
    solution = working("\n".join(map(cell_text, value)) if is_steps else output_text(value))
    return None if solution == answer else solution


def _attempts(value: Any) -> list[str]:
    # Only a real list is several outputs: text that spells one may be a model's JSON answer.
    outputs = value if isinstance(value, list) and not chat_turns(value) else [value]
    return [text for output in outputs if (text := output_text(output))]


def _without_gaps(options: list[str]) -> tuple[str, ...]:
    while options and not options[-1]:
        options.pop()
    if not all(options):
        raise UnusableRowError("one of its options is empty, which would shift the letters of the others")
    return tuple(options)
