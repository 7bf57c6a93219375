"""Rows to problems."""

import json
import re
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from rft.core.errors import InputError
from rft.core.identity import fold
from rft.core.row_needs import USUAL_NEEDS, RowNeeds
from rft.core.types import Example, Message, database_turn, images_of, shown_images
from rft.data.files.names import DEFINITIONS, plain_name
from rft.data.files.rows import Row, Table, left_out
from rft.data.parsing.answers import part_answer, working
from rft.data.parsing.cells import UnusableRowError, cell_list, cell_text, lookup, structured
from rft.data.parsing.chat import chat_messages, chat_turns, system_text
from rft.data.parsing.columns import Columns
from rft.data.parsing.image_cells import ImageFinder, UnusableImageError
from rft.data.parsing.layouts import earlier_turns, marked_options, option_labels, rating
from rft.data.parsing.problem_ids import identity
from rft.data.parsing.questions import asked_turns, has_images
from rft.data.threads import map_in_threads

_SHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!)|#{4,}")


def examples_from_table(
    table: Table, columns: Columns, needs: RowNeeds = USUAL_NEEDS, *, finder: ImageFinder | None = None
) -> tuple[list[Example], list[str]]:
    """The usable rows as examples, and a sentence about each of the others.

    Raises InputError if most images cannot be used, since the fault is then not with single rows.
    """

    def read(row: Row) -> Example | UnusableRowError:
        try:
            return example_from_row(row, columns, needs, finder=finder)
        except UnusableRowError as error:
            return error

    is_visual = finder and any(has_images(row, columns) for row in table.rows)
    results = map_in_threads(read, table.rows) if is_visual else list(map(read, table.rows))
    examples = [result for result in results if isinstance(result, Example)]
    faults = [(row, r) for row, r in zip(table.rows, results, strict=True) if not isinstance(r, Example)]
    unseen = [(row, fault) for row, fault in faults if isinstance(fault, UnusableImageError)]
    if finder and len(unseen) > sum(bool(shown_images(example)) for example in examples):
        raise _unusable_images(table, unseen, finder.key)
    return examples, table.problems + [left_out(row.origin, str(fault)) for row, fault in faults]


def example_from_row(
    row: Row, columns: Columns, needs: RowNeeds = USUAL_NEEDS, *, finder: ImageFinder | None = None
) -> Example:
    """Raises UnusableRowError if the row lacks its answer, or its question where `columns` has one.

    Without a `finder`, the row's images are passed over.
    """

    def value(column: str | None) -> Any:
        return None if column is None else lookup(row.values, column)

    *context, asked = turns = [*own_turns(row, columns), *asked_turns(row, columns, finder)]
    check_rating(row, columns)
    listed = value(columns.options[0]) if len(columns.options) == 1 else None
    marked = marked_options(listed, columns.options[0]) if listed else None
    if len(columns.options) == 1:
        options = tuple(marked) if marked else cell_list(listed)
    else:
        options = _without_gaps([cell_text(value(column)) for column in columns.options])
    given = _right_options(marked) if columns.options == (columns.answer,) else value(columns.answer)
    if columns.answer_parts:
        given = {c: v if isinstance(v := value(c), list) else cell_text(v) for c in columns.answer_parts}
    answer, solution, aliases = _answer(given, columns.answer or "", needs)
    if needs.shows_options and answer in (labels := option_labels(listed)[: len(ascii_uppercase)]):
        answer = ascii_uppercase[labels.index(answer)]
    terms = (column for column in columns.question if plain_name(column) in DEFINITIONS)
    return Example(
        id=identity(turns, options),
        question=asked["content"],
        images=tuple(images_of([asked])),
        answer=answer,
        solution=_solution(value(columns.solution), answer) or solution,
        aliases=aliases + cell_list(value(columns.aliases)),
        options=options,
        context=tuple(context),
        group=fold(cell_text(value(columns.group))) or None,
        attempts=tuple(text for column in columns.attempts for text in _attempts(value(column))),
        origin=row.origin,
        evidence="\n".join(filter(None, (cell_text(value(column)) for column in terms))),
        columns=as_json(row.values) if needs.whole_rows else {},
    )


def check_rating(row: Row, columns: Columns) -> None:
    if columns.rating and not rating(lookup(row.values, columns.rating)):
        raise UnusableRowError(f"{columns.rating!r} does not mark its {columns.answer} as a good one")


def own_turns(row: Row, columns: Columns) -> list[Message]:
    """The turns that have columns of their own."""
    system = system_text(lookup(row.values, columns.system)) if columns.system else ""
    history = earlier_turns(lookup(row.values, columns.history)) if columns.history else []
    database = cell_text(lookup(row.values, columns.database)) if columns.database else ""
    named = [database_turn(database)] if database else []
    return [*([Message(role="system", content=system)] if system else []), *named, *history]


def _right_options(marked: dict[str, bool] | None) -> str:
    marks = zip(ascii_uppercase, (marked or {}).values(), strict=False)
    return ", ".join(f"({letter})" for letter, is_right in marks if is_right)


def output_text(value: Any) -> str:
    """What a cell says as a reply: its text, or the assistant's last turn if it is a conversation."""
    if messages := chat_messages(value):
        return messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
    return cell_text(value)


def as_json(values: Any) -> Any:
    """A row without NaN and dates, which are not JSON, and without the bytes of embedded images."""
    text = json.dumps(values, default=lambda value: None if isinstance(value, bytes) else str(value))
    return json.loads(text, parse_constant=lambda _: None)


def _unusable_images(table: Table, faults: list[tuple[Row, UnusableImageError]], key: str) -> InputError:
    row, fault = faults[0]
    cure = "Mend the images"
    if fault.missing:
        near = (Path.cwd(), table.folder, table.folder.parent, *sorted(table.folder.glob("*/")))
        found = next((folder for folder in near if ImageFinder(folder).locate(fault.missing)), "FOLDER")
        cure = f"Give the folder that the paths start from, as data.{key}={found}"
    return InputError(
        f"The images of {len(faults):,} of the {len(table.rows):,} rows of {table.name} cannot be used. "
        f"{row.origin}: {fault}. {cure}, or do without them: data.image_key=none."
    )


def _answer(value: Any, column: str, needs: RowNeeds) -> tuple[str, str | None, tuple[str, ...]]:
    """The final answer, the working and the aliases that one cell holds."""
    aliases: tuple[str, ...] = ()
    if needs.lists == "joined" and is_text_list(value) and plain_name(column) != "answers":
        value = ", ".join(cell_list(value))
    elif not needs.verbatim and lists_aliases(value, column, needs):
        accepted = tuple(dict.fromkeys(cell_list(value))) or ("",)
        value, aliases = accepted[0], accepted[1:]
    answer, solution = (output_text(value), None) if needs.verbatim else part_answer(output_text(value))
    if not answer and not needs.answer_optional:
        raise UnusableRowError(f"it has no answer in {column!r}")
    if _SHEET_ERROR.fullmatch(answer):
        raise UnusableRowError(f"its answer is a spreadsheet's error, {answer}")
    return answer, solution, aliases


def is_text_list(value: Any) -> bool:
    items = structured(value)
    return isinstance(items, list) and bool(items) and any(isinstance(item, str) for item in items)


def lists_aliases(value: Any, column: str, needs: RowNeeds) -> bool:
    if plain_name(column) == "answers" and not needs.shows_options:
        return isinstance(structured(value), list | dict)
    return needs.lists == "aliases" and is_text_list(value)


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
