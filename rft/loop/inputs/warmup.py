"""The user's own rows for the supervised warm-up."""

from rft.core.errors import InputError
from rft.core.identity import fold
from rft.core.types import Demonstration, Example, user_turn
from rft.data.files.tables import read_rows
from rft.data.parsing.cells import cell_text
from rft.data.parsing.columns import first_column

_QUESTION, _MORE, _ANSWER = ("instruction", "prompt"), ("input",), ("response", "output", "completion")


def read_warmup(source: str, measured: list[Example]) -> tuple[list[Demonstration], list[str]]:
    """The usable rows, and a sentence about each of the others."""
    table = read_rows(source, expected=(*_QUESTION, *_ANSWER))
    question, more, answer = (first_column(table, names) for names in (_QUESTION, _MORE, _ANSWER))
    if question is None or answer is None:
        raise InputError(
            f"warmup.file={source} needs the columns instruction and response. "
            f"It has {', '.join(table.columns)}."
        )
    held_out = {fold(one.question): one.origin for one in measured if not one.images}
    shown, notes = [], list(table.problems)
    for row in table.rows:
        asked = [
            text for column in (question, more) if column and (text := cell_text(row.values.get(column)))
        ]
        prompt, response = "\n\n".join(asked), cell_text(row.values.get(answer))
        if not prompt or not response:
            notes.append(f"{row.origin} is left out: it has no {answer if prompt else question}.")
        elif origin := next(filter(None, (held_out.get(fold(text)) for text in (prompt, *asked))), None):
            notes.append(f"{row.origin} is left out: it repeats the question of held-out {origin}.")
        else:
            shown.append(Demonstration.of([user_turn(prompt)], response, kind="given"))
    if not shown:
        raise InputError(f"warmup.file={source} has no usable rows. {notes[-1]}")
    return shown, notes
