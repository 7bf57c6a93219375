"""The ways in which public data sets lay out options, earlier turns and ratings."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from rft.core.types import Message
from rft.data.files import names
from rft.data.files.names import plain_name
from rft.data.files.rows import Table
from rft.data.parsing.cells import UnusableRowError, cell_text, lookup, structured
from rft.data.parsing.chat import chat_messages, chat_turns

_ROWS_LOOKED_AT = 50
_FLAGS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_RATINGS = _FLAGS | dict.fromkeys(("yes", "t", "good", "desirable", "up", "thumbs_up"), True)
_RATINGS |= dict.fromkeys(("no", "f", "bad", "undesirable", "down", "thumbs_down", "-1"), False)
_SQL = re.compile(r"\bselect\b.+\bfrom\b|\A\s*select\s+\w*\(", re.I | re.S)
_IN_SERIES = re.compile(r"(|option|choice|ending|answer|candidate|opt|op|sol)_?([a-z]|\d{1,2})")
_MARKS = (ascii_lowercase, [str(n) for n in range(26)], [str(n) for n in range(1, 27)])


def all_have(table: Table, column: str, read: Callable[[Any], object]) -> bool:
    """Whether `read` finds something in each of the column's first filled cells."""
    values = (lookup(row.values, column) for row in table.rows[:_ROWS_LOOKED_AT])
    filled = [value for value in values if cell_text(value)]
    return bool(filled) and all(read(value) is not None for value in filled)


def most_have(table: Table, column: str, test: Callable[[Any], object]) -> bool:
    rows = table.rows[:_ROWS_LOOKED_AT]
    return 2 * sum(bool(test(lookup(row.values, column))) for row in rows) > len(rows)


def flag(value: Any) -> bool | None:
    return _FLAGS.get(cell_text(value).lower())


def rating(value: Any) -> bool | None:
    return _RATINGS.get(cell_text(value).lower())


def rating_of(table: Table, answer: Sequence[str], free: Sequence[str]) -> str | None:
    """The column that says which of the outputs in `answer` are good, as in KTO's formats."""
    if len(answer) != 1:
        return None
    is_output = plain_name(answer[0]) in names.MODEL_OUTPUT
    if not is_output and not most_have(table, answer[0], closing_reply):
        return None
    # Beside an output, `yes` may well be the label that the model should have given.
    read = flag if is_output else rating
    return next((c for c in free if plain_name(c) in names.RATING and all_have(table, c, read)), None)


def closing_reply(value: Any) -> Any:
    """The content of the assistant's turn that ends a conversation, or its calls."""
    *earlier, last = chat_turns(value) or [{}]
    return last["content"] or last["tool_calls"] if earlier and last["role"] == "assistant" else None


def holds_sql(table: Table, column: str) -> bool:
    return most_have(table, column, lambda value: _SQL.search(cell_text(value)))


def nested_question(table: Table, column: str) -> tuple[str, ...]:
    """The paths of the question and of its options, where one object holds both."""

    def path(wanted: Sequence[str]) -> list[str]:
        paths = (f"{column}.{key}" for key in wanted)
        return [one for one in paths if any(lookup(row.values, one) for row in table.rows[:_ROWS_LOOKED_AT])]

    options = path(names.OPTIONS)[:1]
    question = path(("stem", "question", "text") if options else ("stem",))[:1]
    return (*question, *options) if question else ()


def option_series(columns: Sequence[str]) -> tuple[str, ...]:
    """Columns such as A, B, C or option_0, option_1 or choice1, choice2."""
    by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    for column in columns:
        if named := _IN_SERIES.fullmatch(plain_name(column)):
            by_prefix[named[1]][named[2]] = column
    runs = (
        tuple(own[mark] for mark in takewhile(own.__contains__, marks))
        for prefix, own in by_prefix.items()
        # `answer1` and `answer2` may as well be two people's answers.
        for marks in _MARKS[: 1 if prefix == "answer" else None]
    )
    return max((run for run in runs if len(run) > 1), key=len, default=())


def marked_options(value: Any, column: str) -> dict[str, bool] | None:
    """Each option with whether it is right, from a cell that holds both."""
    value = structured(value)
    if isinstance(value, dict) and value.keys() == {"choices", "labels"}:
        lists = [part if isinstance(part, list) else [] for part in (value["choices"], value["labels"])]
        pairs = list(zip(*lists, strict=False))
    elif isinstance(value, dict) and plain_name(column).endswith(("scores", "targets", *names.OPTIONS)):
        # Under another name it may be an answer in JSON. Arrow gives every row the keys of all.
        pairs = [(text, mark) for text, mark in value.items() if mark is not None]
    elif isinstance(value, list) and all(isinstance(one, dict) and "text" in one for one in value):
        pairs = [(one["text"], one.get("correct", one.get("is_correct"))) for one in value]
    else:
        return None
    marks = {cell_text(text): flag(mark) for text, mark in pairs}
    return None if len(marks) < 2 or None in marks.values() else {t: bool(m) for t, m in marks.items()}


def has_marked_options(table: Table, column: str) -> bool:
    return all_have(table, column, lambda value: marked_options(value, column))


def option_labels(value: Any) -> list[str]:
    """The names that a cell gives its own options, such as 1, 2, 3."""
    value = structured(value)
    if isinstance(value, list):
        value = {"label": [one.get("label") for one in value if isinstance(one, dict)]}
    labels = value.get("label") if isinstance(value, dict) else None
    return list(map(cell_text, labels)) if isinstance(labels, list) else []


def earlier_turns(value: Any) -> list[Message]:
    """A conversation, or pairs of a user's turn and the reply."""
    if turns := chat_messages(value):
        return turns
    pairs = structured(value) if cell_text(value) else []
    if not isinstance(pairs, list) or not all(
        isinstance(one, list | tuple) and len(one) == 2 for one in pairs
    ):
        raise UnusableRowError(
            "its history is neither chat messages nor pairs of a question and a reply. "
            "data.history_key=none does without it"
        )
    return [
        Message(role=role, content=cell_text(text))
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
