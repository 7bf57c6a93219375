"""The Berkeley Function Calling Leaderboard's files, which list the accepted values of each argument."""

import json
from dataclasses import replace
from typing import Any

from rft.core.tools.calls import Call, write_calls
from rft.core.types import Example
from rft.data.files.rows import Row, Table
from rft.data.files.tables import read_rows
from rft.data.parsing.cells import structured
from rft.data.parsing.examples import as_json

_ANSWERS, _COLUMN = "possible_answer", "ground_truth"


def join_answers(table: Table) -> None:
    """From the file of the same name in the folder beside it, by id."""
    path = table.folder / _ANSWERS / table.name
    if _COLUMN in table.columns or "id" not in table.columns or not path.is_file():
        return
    answers = {str(row.values.get("id")): row.values.get(_COLUMN) for row in read_rows(path).rows}
    rows, table.rows = table.rows, []
    table.columns.append(_COLUMN)
    table.notes.append(f"The answers of {table.name} are taken from {_ANSWERS}/{table.name}.")
    for row in rows:
        if (answer := answers.get(str(row.values.get("id")))) is None:
            table.reject(row.origin, f"its id is not in {_ANSWERS}/{table.name}")
        else:
            table.rows.append(Row(row.values | {_COLUMN: answer}, row.origin))


def accepted_calls(cell: Any) -> list[dict[str, dict[str, list[Any]]]]:
    """As in [{"add": {"a": [1], "b": [2, ""]}}], where "" lets an argument be left out. Else nothing."""
    calls = as_json(structured(cell))
    return calls if isinstance(calls, list) and all(map(_lists_values, calls)) else []


def with_accepted(example: Example, accepted: list[dict[str, dict[str, list[Any]]]]) -> Example:
    """Grouped by function, since the files ask about one function several times."""
    calls = [Call(name, _one_choice(values)) for call in accepted for name, values in call.items()]
    group = example.group or "function:" + ",".join(sorted({call.name for call in calls}))
    lists = json.dumps(accepted, ensure_ascii=False)
    return replace(example, answer=write_calls(calls), aliases=(lists,), group=group)


def _lists_values(call: Any) -> bool:
    if (
        not isinstance(call, dict)
        or len(call) != 1
        or not isinstance(values := next(iter(call.values())), dict)
    ):
        return False
    return all(isinstance(listed, list) for listed in values.values())


def _one_choice(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_one_choice, value))
    if not isinstance(value, dict):
        return value
    choices = {name: listed if isinstance(listed, list) else [listed] for name, listed in value.items()}
    given = {
        name: [one for one in listed if one != ""] for name, listed in choices.items() if listed[:1] != [""]
    }
    return {name: _one_choice(listed[0]) for name, listed in given.items() if listed}
