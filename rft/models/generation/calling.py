"""Tool calls as a model's family writes them, to rft's form and back.

The chat template writes them and transformers parses them. A model gets its own form only if a trial call
survives that round trip. Otherwise its tools are listed in the system turn, and it writes rft's form.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import jinja2

from rft.core.tools.calls import (
    CLOSE,
    OPEN,
    RESULT_CLOSE,
    RESULT_OPEN,
    Call,
    as_call,
    structured_turns,
    write_calls,
)
from rft.core.types import Message, Tool, user_turn
from rft.models.response_templates import response_template

Apply = Callable[[list[Any], bool, list[Tool]], str]
"""The chat template: from turns, whether to open the assistant's, and tools."""

_SENTINEL = "rftprobe"
_TRIAL = Call("look_up", {"text": "12", "count": 3})
_FIELDS = {
    name: {"type": kind, "description": name} for name, kind in (("text", "string"), ("count", "integer"))
}
_SCHEMA = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}
_TOOLS = [
    {"type": "function", "function": {"name": "look_up", "description": "rfttool", "parameters": _SCHEMA}}
]
_ASKED = user_turn("?")
_HOW_TO_CALL = (
    f'To call one, write:\n{OPEN}\n{{"name": "its name", "arguments": {{"an argument": "its value"}}}}'
    f"\n{CLOSE}\nIf none is needed, answer in words."
)


class Calling:
    def __init__(self, tokenizer: Any, apply: Apply, closers: Callable[[str], str]) -> None:
        """`closers` gives a text without the control tokens and the space at its end."""
        self._tokenizer, self._apply, self._closers = tokenizer, apply, closers
        self._parser: dict[str, Any] | None = None
        self.marks = self.ending = ""
        """A call as the model writes it, and what ends its turn after one."""
        try:
            self.is_native = self._passes_trial()
        except (jinja2.TemplateError, TypeError, ValueError):
            self.is_native = False
        if not self.is_native:
            self._parser, self.marks, self.ending = None, "", ""

    @property
    def writes_rfts_form(self) -> bool:
        return self._parser is None

    def turns(self, messages: Sequence[Message]) -> list[Any]:
        """For the template, which takes the tools apart if `is_native`."""
        return structured_turns(messages) if self.is_native else list(map(_plainly, messages))

    def write(self, calls: Sequence[Call]) -> str:
        return write_calls(calls) if self.writes_rfts_form else self._written(calls)[0]

    def read(self, reply: str, tools: list[Tool]) -> str | None:
        """In rft's form. None unless the reply, with its control tokens, holds calls in the model's own."""
        if self._parser is None:
            return None
        try:
            opening = self._apply([_ASKED], True, _TOOLS)
            parsed = self._tokenizer.parse_response(reply, self._parser, prefix=opening, tools=tools)
            calls = list(map(as_call, parsed.get("tool_calls") or ()))
        except (ValueError, TypeError, KeyError, SyntaxError, RecursionError):
            return None
        thought = parsed.get("reasoning_content") or parsed.get("thinking")
        text = f"<think>{thought}</think>" * bool(thought) + (parsed.get("content") or "")
        return write_calls(calls, text.strip()) if calls else None

    def _passes_trial(self) -> bool:
        called = Message(role="assistant", content=write_calls([_TRIAL]))
        result = Message(role="tool", content=_SENTINEL)
        whole = self._apply(structured_turns([_ASKED, called, result]), True, _TOOLS)
        if "rfttool" not in whole or _SENTINEL not in whole:
            return False
        self.marks, self.ending = self._written([_TRIAL])
        if self.marks == called["content"]:
            return True
        self._parser = response_template(self._tokenizer)
        opens_thinking = self._apply([_ASKED], True, _TOOLS).rstrip().endswith("<think>")
        return self.read("</think>" * opens_thinking + self.marks + self.ending, _TOOLS) == called["content"]

    def _written(self, calls: Sequence[Call]) -> tuple[str, str]:
        """What the template puts where an answer's text would be, and what it ends the turn with."""

        def answered(content: str) -> str:
            return self._apply(
                structured_turns([_ASKED, Message(role="assistant", content=content)]), False, _TOOLS
            )

        before, _, after = answered(_SENTINEL).partition(_SENTINEL)
        if not (whole := answered(write_calls(calls))).startswith(before.rstrip()):
            raise ValueError("A turn that calls begins otherwise than one that answers.")
        turn = whole[len(before.rstrip()) :].lstrip()
        written = turn.removesuffix(after).rstrip() if after and turn.endswith(after) else self._closers(turn)
        return written, turn[len(written) :].strip()


def _plainly(turn: Message) -> Message:
    if tools := turn.get("tools"):
        listed = (json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        offer = "\n".join(["You have these tools:", *listed, _HOW_TO_CALL])
        return Message(role="system", content="\n\n".join(filter(None, (turn["content"], offer))))
    if turn["role"] == "tool":
        return user_turn(f"{RESULT_OPEN}\n{turn['content']}\n{RESULT_CLOSE}")
    return turn
