"""A generated log of an office assistant with six tools.

Its conventions are in no schema: days are DD.MM, times HHMM, money is in cents, timers run in seconds, rooms
have codes, and faults go to `open_ticket`, never to the old `report_fault`. Each split has its own wordings.
"""

import json
import random
from collections.abc import Callable, Iterator
from typing import Any

from rft.core.identity import derive_seed
from rft.core.tools.call_logs import as_asked, offering
from rft.core.tools.calls import Call, write_calls
from rft.core.tools.schemas import as_tools
from rft.core.types import Example, Message, user_turn
from rft.data.parsing.problem_ids import identified

_SIGNATURES: dict[str, tuple[str, dict[str, str]]] = {
    "book_room": ("Book a room.", {"room": "string", "day": "string", "time": "string"}),
    "log_expense": ("Record an expense.", {"amount": "integer", "kind": "string"}),
    "set_timer": ("Start a timer.", {"length": "integer"}),
    "report_fault": ("Report something broken.", {"item": "string", "room": "string"}),
    "open_ticket": ("Open a ticket.", {"item": "string", "room": "string", "level": "string"}),
    "count_stock": ("Count what is in stock.", {"item": "string"}),
}
TOOLS = as_tools(
    [
        {
            "name": name,
            "description": description,
            "parameters": {
                "properties": {field: {"type": kind} for field, kind in fields.items()},
                "required": list(fields),
            },
        }
        for name, (description, fields) in _SIGNATURES.items()
    ]
)

_ROOMS = ("Oak", "Maple", "Birch", "Cedar", "Willow", "Aspen")
_MONTHS = ("January", "February", "March", "April", "May", "June")
_EXPENSES = {"taxi": "travel", "train": "travel", "lunch": "food", "dinner": "food"}
_THINGS = ("printer", "screen", "lamp", "heater", "phone", "projector")
_STOCK = ("pens", "cables", "folders", "mugs", "batteries", "envelopes")
_FOLLOW_UP_SHARE = 0.5

# By split: train, validation, eval.
_WORDINGS = {
    "book": (
        (
            "Book {room} on {day} at {time}.",
            "I need the {room} room at {time} on {day}.",
            "Get me {room}, {day}, {time}.",
        ),
        ("Hold {room} for {day}, {time}.",),
        ("Reserve the {room} room for {time} on {day}.", "We meet in {room} on {day} at {time}; book it."),
    ),
    "expense": (
        ("Log ${cost} for the {what}.", "I paid ${cost} for {what}.", "Expense: {what}, ${cost}."),
        ("Note that {what} cost ${cost}.",),
        ("The {what} came to ${cost}; record it.", "Put ${cost} down for my {what}."),
    ),
    "timer": (
        ("Set a timer for {minutes} minutes.", "Timer, {minutes} minutes.", "Ring in {minutes} minutes."),
        ("Count down {minutes} minutes.",),
        ("Give me a {minutes}-minute timer.", "Time {minutes} minutes for me."),
    ),
    "fault": (
        ("The {item} in {room} is broken.", "Report the {item} in {room}.", "{room} has a faulty {item}."),
        ("In {room}, the {item} has failed.",),
        ("The {room} room's {item} stopped working.", "Something is wrong with the {item} in {room}."),
    ),
    "stock": (
        ("How many {item} do we have?", "Count the {item}.", "Check the stock of {item}."),
        ("Tell me the number of {item}.",),
        ("Are there any {item} left?", "What is our supply of {item}?"),
    ),
}
_SPLITS = ("train", "validation", "eval")

_Request = tuple[dict[str, Any], Call]
"""The values for a wording, and the call."""


def generate(split: str, count: int, seed: int) -> list[Example]:
    """`count` distinct problems of a split. A larger count starts with a smaller one's problems."""
    rng = random.Random(derive_seed("office", split, seed))
    examples: dict[str, Example] = {}
    while len(examples) < count:
        for turns, reply in _conversation(rng, _SPLITS.index(split)):
            *context, asked = as_asked([*offering(TOOLS), *turns])
            origin = f"builtin:office/{split}:{len(examples) + 1}"
            example = Example(
                id="",
                question=asked["content"],
                context=tuple(context),
                answer=reply,
                group=turns[0]["content"].lower(),
                origin=origin,
            )
            examples.setdefault((example := identified(example)).id, example)
    return list(examples.values())[:count]


def _conversation(rng: random.Random, split: int) -> Iterator[tuple[list[Message], str]]:
    kind = rng.choice(list(_WORDINGS))
    values, call = _REQUESTS[kind](rng)
    question = rng.choice(_WORDINGS[kind][split]).format(**values) + values.get("urgency", "")
    turns = [user_turn(question)]
    yield turns, write_calls([call])
    if kind == "stock" and rng.random() < _FOLLOW_UP_SHARE:
        number = rng.randint(2, 90)
        result = Message(role="tool", content=json.dumps({"count": number}))
        called = Message(role="assistant", content=write_calls([call]))
        yield [*turns, called, result], f"We have {number} {values['item']}."


def _book(rng: random.Random) -> _Request:
    room, day, month, hour = rng.choice(_ROOMS), rng.randint(1, 28), rng.randint(1, 6), rng.randint(9, 16)
    time = f"{(hour - 1) % 12 + 1} {'am' if hour < 12 else 'pm'}"
    arguments = {"room": _code(room), "day": f"{day:02d}.{month:02d}", "time": f"{hour:02d}00"}
    return {"room": room, "day": f"{_MONTHS[month - 1]} {day}", "time": time}, Call("book_room", arguments)


def _expense(rng: random.Random) -> _Request:
    what, cents = rng.choice(list(_EXPENSES)), 5 * rng.randint(100, 1900)
    call = Call("log_expense", {"amount": cents, "kind": _EXPENSES[what]})
    return {"what": what, "cost": f"{cents / 100:.2f}"}, call


def _timer(rng: random.Random) -> _Request:
    minutes = rng.choice((2, 3, 4, 5, 10, 15, 20, 30))
    return {"minutes": minutes}, Call("set_timer", {"length": 60 * minutes})


def _fault(rng: random.Random) -> _Request:
    item, room, is_urgent = rng.choice(_THINGS), rng.choice(_ROOMS), rng.random() < 0.5
    call = Call("open_ticket", {"item": item, "room": _code(room), "level": "P1" if is_urgent else "P3"})
    return {"item": item, "room": room, "urgency": " It is urgent." * is_urgent}, call


def _stock(rng: random.Random) -> _Request:
    item = rng.choice(_STOCK)
    return {"item": item}, Call("count_stock", {"item": item.upper()})


def _code(room: str) -> str:
    return f"rm-{room.lower()}"


_REQUESTS: dict[str, Callable[[random.Random], _Request]] = {
    "book": _book,
    "expense": _expense,
    "timer": _timer,
    "fault": _fault,
    "stock": _stock,
}
