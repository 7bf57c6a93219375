"""Rows with tool calls, to problems: one for each of the assistant's turns, with those before it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from rft.core.identity import digest, fold
from rft.core.tools.call_logs import as_asked, as_reply, in_order_of_calls, offering
from rft.core.tools.calls import CLOSE, OPEN, calls_or_text
from rft.core.tools.schemas import as_declared, as_tools, parameters_by_name
from rft.core.tools.transcripts import listed_tools, separate_results
from rft.core.types import Example, Message, Tool, user_turn
from rft.data.files.rows import Row, Table, left_out
from rft.data.parsing import bfcl
from rft.data.parsing.cells import UnusableRowError, cell_text, lookup, structured
from rft.data.parsing.chat import chat_turns, logged_turns, turn_images, turn_with_calls
from rft.data.parsing.columns import Columns
from rft.data.parsing.examples import as_json, check_rating, own_turns
from rft.data.parsing.problem_ids import identified
from rft.data.parsing.questions import asked_turns


def tool_examples(table: Table, columns: Columns) -> tuple[list[Example], list[str]]:
    """The usable rows' problems, and a sentence about each of the other rows."""
    examples, faults = [], []
    for row in table.rows:
        try:
            examples += problems_of(row, columns)
        except UnusableRowError as error:
            faults.append(left_out(row.origin, str(error)))
    return examples, table.problems + faults


def problems_of(row: Row, columns: Columns) -> list[Example]:
    """Raises UnusableRowError."""
    try:
        problems = list(_problems(row, columns))
    except ValueError as error:
        raise UnusableRowError(f"a tool or a call in it cannot be read: {error}") from None
    if not problems:
        raise UnusableRowError("it has no turn of the assistant's to learn from")
    if len(problems) == 1:
        return problems
    group = problems[0].group or f"conversation:{digest(problems[0].id)}"
    return [
        replace(one, group=group, origin=f"{row.origin}, reply {number}")
        for number, one in enumerate(problems, 1)
    ]


def reply_in(cell: Any, names: Collection[str] = ()) -> str:
    """What a cell says as the assistant's reply. Raises ValueError for a call that is broken."""
    return as_reply(as_json(cell) if isinstance(cell, list | dict) else cell_text(cell), names)


def logged_reply(cell: Any) -> str:
    """A model's broken call is a mistake like any other, which the grader finds unreadable."""
    if isinstance(cell, str) and OPEN in cell and isinstance(structured(cell), str):
        return cell_text(cell)  # in rft's own form, it is held to the rules for a sampled one
    try:
        return reply_in(cell)
    except ValueError:
        return f"{OPEN}\n{cell_text(cell)}\n{CLOSE}"


def _problems(row: Row, columns: Columns) -> Iterator[Example]:
    def value(column: str | None) -> Any:
        return None if column is None else lookup(row.values, column)

    def problem(turns: list[Message], answer: str) -> Example:
        *context, asked = as_asked([*offering(tools), *own, *turns])
        kept = {
            name: cell
            for name, cell in row.values.items()
            if name != columns.tools and not (logged_turns if name in columns.question else chat_turns)(cell)
        }
        return identified(
            Example(
                id="",
                question=asked["content"],
                context=tuple(context),
                answer=answer,
                group=fold(cell_text(value(columns.group))) or None,
                origin=row.origin,
                columns=as_json(kept),
            )
        )

    check_rating(row, columns)
    tools = as_tools(as_json(structured(value(columns.tools)) or []))
    own, tools = _without_listing(own_turns(row, columns), tools)
    turns, unweighted = _conversation(row, columns, parameters_by_name(tools))
    turns, tools = _without_listing(turns, tools)
    schemas = parameters_by_name(tools)
    if columns.answer is None or (columns.answer,) != columns.question:
        asked = turns[:-1] if turns[-1]["role"] == "assistant" else turns
        logged = (logged_reply(value(column)) for column in columns.attempts)
        attempts = tuple(as_declared(reply, schemas) for reply in logged if reply)
        if accepted := bfcl.accepted_calls(given := value(columns.answer)):
            yield bfcl.with_accepted(replace(problem(asked, ""), attempts=attempts), accepted)
        else:
            yield replace(problem(asked, reply_in(given, schemas)), attempts=attempts)
        return
    for place, turn in enumerate(turns):
        follows = place and turns[place - 1]["role"] in ("user", "tool")
        if turn["role"] == "assistant" and follows and turn["content"] and place not in unweighted:
            yield problem(turns[:place], turn["content"])


def _without_listing(turns: list[Message], tools: list[Tool]) -> tuple[list[Message], list[Tool]]:
    """A system turn may list the tools. They are offered once, in the model's own way."""
    if not turns or turns[0]["role"] != "system":
        return turns, tools
    text, listed = listed_tools(turns[0]["content"])
    known = parameters_by_name(tools)
    return (
        [Message(role="system", content=text), *turns[1:]],
        tools + [tool for tool in listed if tool["function"]["name"] not in known],
    )


def _conversation(row: Row, columns: Columns, names: Collection[str]) -> tuple[list[Message], set[int]]:
    """The turns, and the places of those that OpenAI's `weight` leaves untrained."""
    if not columns.question:
        return [user_turn("")], set()
    cell = structured(lookup(row.values, columns.question[0]))
    if isinstance(cell, list) and cell and all(isinstance(part, list) for part in cell):
        if len(cell) > 1:
            raise UnusableRowError("it has several of the user's turns, and no replies between them")
        (cell,) = cell
    if len(columns.question) > 1 or not (given := logged_turns(as_json(cell))):
        if isinstance(cell, list) and any(_is_meant_as_turn(item) for item in cell):
            raise UnusableRowError("its conversation has an item that is no turn, call or result")
        return asked_turns(row, columns, None), set()
    if any(map(turn_images, given)):
        raise UnusableRowError("it has an image, and task=tools reads text alone")
    turns: list[Message] = []
    unweighted = set()
    for written in in_order_of_calls(given):
        turn = turn_with_calls(dict(written), names)
        before = turns[-1] if turns else user_turn("")
        calls = calls_or_text(before["content"])[1] if before["role"] == "assistant" else []
        if turn["role"] == "tool" and before["role"] == "assistant" and not calls:
            raise ValueError(f"a result follows {before['content'][:60]!r}, in which no call is found")
        may_answer = turn["role"] == "tool" or (turn["role"] == "user" and calls)
        if may_answer and (results := separate_results(turn["content"], len(calls))):
            turns += [Message(role="tool", content=result) for result in results]
            continue
        # Some logs give the words and each call a turn of their own.
        if turn["role"] == before["role"] == "assistant":
            turn["content"] = f"{turns.pop()['content']}\n{turn['content']}".strip()
        if written.get("weight") == 0:
            unweighted.add(len(turns))
        turns.append(turn)
    return turns, unweighted


def _is_meant_as_turn(item: Any) -> bool:
    return isinstance(item, dict) and bool(item.keys() & {"role", "from", "call_id"})
