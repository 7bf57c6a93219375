"""JSON and JSON Lines, told apart by what the file holds and not by its name."""

import json
from typing import Any, Self

from rft.core.disk.lenient_json import JsonError, tidied, top_values
from rft.core.errors import InputError
from rft.data.files import names
from rft.data.files.rows import TOO_DEEP, Table


class TypedNumber(float):
    """A JSON number that remembers its spelling, so that the answer `1.10` does not become `1.1`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(key, value) is not value and values[key] != value:
            raise ValueError(f"it has two values for {key!r}")
    return values


_DECODER = json.JSONDecoder(parse_float=TypedNumber, object_pairs_hook=_without_repeats)


def read_json(text: str, name: str, part: str | None = None) -> Table:
    """A list of objects, an object around one, or one object per line. `part` names the list to take."""
    table, text = Table(name), tidied(text)
    filled = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    whole_lines = sum(line.startswith("{") and line.rstrip(" ,\t").endswith("}") for _, line in filled)
    is_list = text.lstrip().startswith("[")
    # An object around a list with one row on each line also has many whole lines.
    opens_list = any(line.rstrip().endswith("[") for _, line in filled[:20])
    is_lines = len(filled) > 1 and 2 * whole_lines >= len(filled) and not is_list and not opens_list
    if part is not None and (is_list or is_lines):
        raise InputError(f"{name} has no named lists. Leave out ':{part}'.")
    if is_lines:
        _read_lines(table, filled)
    else:
        _read_document(table, text, part)
    return table


def _read_lines(table: Table, lines: list[tuple[int, str]]) -> None:
    for number, line in lines:
        origin = f"{table.name}:{number}"
        try:
            _add(table, _DECODER.decode(line.strip().rstrip(",")), origin)
        except (ValueError, RecursionError) as error:
            table.reject(origin, _fault(error))


def _read_document(table: Table, text: str, part: str | None) -> None:
    try:
        values = list(top_values(text, _DECODER))
    except JsonError as error:
        where = f"{table.name}:{getattr(error.fault, 'lineno', error.line)}"
        raise InputError(f"{where} cannot be read: {_fault(error.fault)}. Correct the file there.") from None
    if len(values) == 1 and isinstance(values[0][1], dict) and not text.lstrip().startswith("["):
        for position, row in enumerate(_unwrap(values[0][1], table, part), 1):
            _add(table, row, f"{table.name}:row {position}")
        return
    lines_tell_apart = len({line for line, _ in values}) == len(values)
    for position, (line, row) in enumerate(values, 1):
        _add(table, row, f"{table.name}:{line if lines_tell_apart else f'row {position}'}")


def _unwrap(document: dict[str, Any], table: Table, part: str | None) -> list[Any]:
    """The rows of a file that is one object."""
    values = list(document.values())
    lists = [key for key, value in document.items() if isinstance(value, list) and value]
    if part is not None:
        if part not in lists:
            raise InputError(f"{table.name} has no list named {part!r}. It has: {', '.join(lists)}.")
        return list(document[part])
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        columns = [str(column) for column in document["columns"]]
        return [dict(zip(columns, r, strict=False)) if isinstance(r, list) else r for r in document["data"]]
    plain = {names.plain_name(key) for key in document}
    # One row, or whole columns as pandas writes them.
    if plain & (names.QUESTION | names.IMAGE) and plain & names.ANSWER:
        if len(lists) == len(values) and len({len(value) for value in values}) == 1:
            return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
        if all(isinstance(value, dict) for value in values):
            return [{key: cells.get(index) for key, cells in document.items()} for index in values[0]]
        return [document]
    within_a_row = {*names.CHAT, *names.TOOLS}
    of_rows = [key for key in lists if isinstance(document[key][0], dict) and key not in within_a_row]
    if len(of_rows) > 1:
        raise InputError(
            f"{table.name} holds several lists of rows: {', '.join(of_rows)}. "
            f"Name one, as in {table.name}:{of_rows[0]}."
        )
    if of_rows:
        return list(document[of_rows[0]])
    return values if all(isinstance(value, dict) for value in values) else [document]


def _add(table: Table, value: Any, origin: str) -> None:
    if isinstance(value, dict):
        table.add(value, origin)
    else:
        table.reject(origin, 'it is not an object such as {"question": ..., "answer": ...}')


def _fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "it holds a number that is too long" if str(error).startswith("Exceeds the limit") else str(error)
