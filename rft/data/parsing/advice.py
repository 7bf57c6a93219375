"""What the owner of a table should hear about the columns that were taken, and those that were not."""

from collections.abc import Sequence

from rft.core.config.data import DataSettings
from rft.core.row_needs import RowNeeds
from rft.data.files import names
from rft.data.files.rows import Table
from rft.data.parsing.cells import cell_text, lookup
from rft.data.parsing.columns import Columns
from rft.data.parsing.examples import lists_aliases


def dropped_parts(table: Table, columns: Columns, settings: DataSettings, needs: RowNeeds) -> list[str]:
    """Columns that look like a part of the problem, and that the model will not see."""
    used = {c for role in vars(columns).values() for c in (role if isinstance(role, tuple) else [role])}
    declined = [key.removesuffix("_key") for key, value in vars(settings).items() if value == "none"]
    unused = [
        column
        for column in table.columns
        if column not in used
        and names.PART_OF_PROBLEM.fullmatch(plain := names.plain_name(column))
        and not any(role.removesuffix("s") in plain for role in declined)
        and any(cell_text(row.values.get(column)) not in ("", "[]", "{}") for row in table.rows)
    ]
    tools = [column for column in unused if names.plain_name(column).startswith(("tool", "function"))]
    others = [column for column in unused if column not in tools]
    notes = {
        f"The model is not shown {_listed(tools)} of {table.name}: only task=tools has tool calls.": tools,
        f"The model is not shown {_listed(others)} of {table.name}. If it needs to be, name it in "
        "data.question_key, as in context+question, or in data.options_key.": others,
        f"The model is not shown the options in {_listed(columns.options)} of {table.name}. "
        "Only task=choice shows them.": columns.options and not needs.shows_options,
    }
    return list(filter(notes.get, notes))


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(map(repr, columns))


def advice(table: Table, columns: Columns, needs: RowNeeds) -> list[str]:
    """Keys that the data looks as if it needs."""
    found = []
    if names.plain_name(columns.answer or "") == "response":
        found.append(
            f"{columns.answer!r} is taken as the correct answer. If it is a model's logged output, "
            "name the correct answers with data.answer_key"
            + (", or give data.answer_key=none." if needs.answer_optional else ".")
        )
    answer = columns.answer or ""
    cells = (lookup(row.values, answer) for row in table.rows)
    if (
        names.plain_name(answer) != "answers"
        and not needs.calls
        and any(lists_aliases(cell, answer, needs) for cell in cells)
    ):
        found.append(
            f"Where {answer!r} holds a list, any one of its items is a correct answer. "
            "If the whole list is the answer, use task=json."
        )
    if columns.rating:
        found.append(
            f"{columns.rating!r} is taken to rate {answer!r}, so rows that it marks false give no answer. "
            f"To teach the rating itself, give data.answer_key={columns.rating}."
        )
    return found
