"""Rows that go on from the row above: by a column that names their conversation, or by their wording."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rft.core.prompts.follow_ups import opens_as_follow_up
from rft.core.types import Example, Message, database_of, user_turn
from rft.data.files.rows import Table, left_out
from rft.data.parsing.cells import cell_text
from rft.data.parsing.columns import first_column
from rft.data.parsing.problem_ids import identified

_COLUMNS = ("conversation_id", "dialogue_id", "dialog_id", "interaction_id", "chat_id", "thread_id")


def following(earlier: Example, example: Example) -> Example:
    """Expected rows are no reply that the model may see, so without a query the questions are joined."""
    queries = (
        text for text in (earlier.answer, earlier.solution) if re.match(r"(?i)\W*(select|with)\b", text or "")
    )
    if not (reply := next(queries, None)):
        question = f"{earlier.question}\n{example.question}"
        return identified(replace(example, question=question, context=earlier.context))
    turns = user_turn(earlier.question), Message(role="assistant", content=reply)
    return identified(replace(example, context=(*earlier.context, *turns)))


def in_conversations(table: Table, examples: list[Example]) -> Iterator[Example | str]:
    """Each example, or why it is left out. One that brings earlier turns of its own stays as it is."""
    column, usable = first_column(table, _COLUMNS), {one.origin: one for one in examples}
    if any(turn["role"] == "user" for one in examples for turn in one.context):
        yield from examples
        return
    latest: dict[str, Example | None] = {}
    for row in table.rows:
        name, example = cell_text(row.values.get(column or "")), usable.get(row.origin)
        if example and name in latest and (name or opens_as_follow_up(example.question)):
            if (earlier := latest[name]) and database_of(earlier.context) == database_of(example.context):
                example = following(earlier, example)
            else:
                example = None
                yield left_out(row.origin, "it is a follow-up, and the row before it cannot be used")
        latest[name] = example
        if example:
            yield example
