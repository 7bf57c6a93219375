"""Tool calls and their results as text, in the one form that rft stores, grades and shows.

Only the chat format and the server's wire know any other. A problem's question is the user's turn with the
calls and results that followed it, so that a later step is remembered and retrieved like any question.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rft.core.tools.literals import literal
from rft.core.types import Message, Tool, user_turn

OPEN, CLOSE = "<tool_call>", "</tool_call>"
RESULT_OPEN, RESULT_CLOSE = "<tool_response>", "</tool_response>"

_MARK = re.compile(r"<(?=/?tool_(?:call|response)>)")
_CALL_END = re.compile(rf"\s*(?:{CLOSE}|\Z)")
_RESULT = re.compile(rf"\n?{RESULT_OPEN}\n(.*?)\n{RESULT_CLOSE}", re.S)
_STEP = "\n<tool_step>\n"
_NAME_KEYS = ("name", "tool_name", "toolName", "function_name", "tool", "action", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args", "params", "tool_input", "action_input")
_BOOKKEEPING = re.compile(r"type|index|status|(?:.*_)?id|.*Id")


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        values = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.arguments.items())
        return f"{self.name}({', '.join(values)})"


def write_calls(calls: Sequence[Call], text: str = "") -> str:
    blocks = (f"{OPEN}\n{json.dumps(call._asdict(), ensure_ascii=False)}\n{CLOSE}" for call in calls)
    return "\n".join(filter(None, (text, *blocks)))


def read_calls(response: str) -> tuple[str, list[Call]]:
    """The words around the calls, and the calls. Raises ValueError for a broken one."""
    # Thinking calls nothing.
    thought, end, rest = response.rpartition("</think>")
    texts, calls = [thought + end], list[Call]()
    while True:
        text, opened, rest = rest.partition(OPEN)
        texts.append(text)
        if not opened:
            return "".join(texts).strip(), calls
        try:
            value, length = json.JSONDecoder(parse_constant=_refuse).raw_decode(rest := rest.lstrip())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if not (closed := _CALL_END.match(rest, length)):
            raise ValueError(f"it does not end with {CLOSE}")
        calls.append(as_call(value))
        rest = rest[closed.end() :]


def calls_or_text(response: str) -> tuple[str, list[Call]]:
    """A response with a broken call is all text."""
    try:
        return read_calls(response)
    except ValueError:
        return response, []


def for_people(text: str) -> str:
    """A response or a question, with each call as `name(argument=value)`."""
    if OPEN not in text:
        return text
    shown = []
    for turn in steps_of(text):
        words, calls = calls_or_text(turn["content"])
        shown += [f"→ {words}"] if turn["role"] == "tool" else [words, *map(str, calls)]
    return "\n".join(filter(None, shown))


def as_call(given: Any) -> Call:
    """From a call as a provider, a framework or a chat template writes it. Raises ValueError."""
    call = given if isinstance(given, Mapping) else {}
    call = call["function"] if isinstance(call.get("function"), Mapping) else call
    name = next((call[key] for key in _NAME_KEYS if call.get(key)), None)
    if not isinstance(name, str):
        raise ValueError("it names no function")
    if all(call.get(key) is None for key in _ARGUMENT_KEYS):
        # Arguments under a key that is not known must not pass for none.
        for key, value in call.items():
            if value not in (None, {}) and key not in _NAME_KEYS and not _BOOKKEEPING.fullmatch(key):
                raise ValueError(f"{name} has {key!r}, and no 'arguments'")
    arguments: Any = next((call[key] for key in _ARGUMENT_KEYS if call.get(key)), {})
    if isinstance(arguments, str):
        arguments = literal(arguments)
    if not isinstance(arguments, Mapping):
        raise ValueError(f"the arguments of {name} are not an object")
    return Call(name, dict(arguments))


def inert(text: str) -> str:
    """Text from a user or a tool, which must not pass for a call or a result."""
    return _MARK.sub("<\u200b", text).replace(_STEP, _STEP.replace("<", "<\u200b"))


def with_steps(turns: Sequence[Message]) -> str:
    """A user's turn, and the assistant's and the tools' turns after it, as one question."""
    question, *steps = turns
    pieces = [question["content"]]
    for turn in steps:
        is_result = turn["role"] == "tool"
        pieces.append(
            f"\n{RESULT_OPEN}\n{turn['content']}\n{RESULT_CLOSE}" if is_result else _STEP + turn["content"]
        )
    return "".join(pieces)


def steps_of(question: str, images: Sequence[str] = ()) -> Iterator[Message]:
    """The turns that `with_steps` made a question of."""
    asked, *steps = question.split(_STEP)
    yield user_turn(asked, images)
    for step in steps:
        yield Message(role="assistant", content=_RESULT.sub("", step))
        yield from (Message(role="tool", content=result) for result in _RESULT.findall(step))


def tools_of(messages: Sequence[Message]) -> list[Tool]:
    return next((turn["tools"] for turn in messages if "tools" in turn), [])


def structured_turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """With `tool_calls` and ids, as chat templates take them."""
    turns: list[dict[str, Any]] = []
    waiting: list[dict[str, Any]] = []
    for message in messages:
        turn = {key: value for key, value in message.items() if key != "tools"}
        text, calls = calls_or_text(message["content"]) if turn["role"] == "assistant" else ("", [])
        if calls:
            # Mistral's templates take only ids of nine letters and digits.
            waiting = [
                {"id": f"call{len(turns):03d}{place:02d}", "type": "function", "function": call._asdict()}
                for place, call in enumerate(calls)
            ]
            turn |= {"content": text, "tool_calls": list(waiting)}
        elif turn["role"] == "tool" and waiting:
            answered = waiting.pop(0)
            turn |= {"tool_call_id": answered["id"], "name": answered["function"]["name"]}
        if turn["role"] != "system" or turn["content"]:
            turns.append(turn)
    return turns


def on_the_wire(call: Call, id: str) -> dict[str, Any]:
    """As OpenAI's protocol has it, with the arguments as text."""
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": id, "type": "function", "function": function}


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
