"""What a client demands of a response beside its content: JSON, a call, or an end at some text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rft.core.generation import Constraint, Request
from rft.core.tools.calls import Call, as_call, calls_or_text, write_calls
from rft.core.tools.schemas import as_tools, parameters_by_name
from rft.core.types import Message, Tool
from rft.serving.server.chat_request import ChatRequest
from rft.serving.server.wire import Refusal
from rft.tasks.structured.json_schema import schema_fault

_ANY_OBJECT = {"type": "object"}
# A template may open the thinking, which a response that is held to JSON never closes.
_THINKING = re.compile(r"\A\s*<think>(?:.*?</think>)?\s*", re.S)


@dataclass(frozen=True, kw_only=True)
class Demand:
    schema: dict[str, Any] | None
    """Of a response that calls nothing."""
    tools: list[Tool]
    """Those that may be called."""
    must_call: bool
    most_calls: int | None

    @classmethod
    def of(cls, chat: ChatRequest, offered: list[Tool]) -> "Demand":
        """`offered` are in the prompt. A model that has learned no tools gets them only if it must call."""
        form, choice, tools = chat.response_format, chat.tool_choice, offered
        if must_call := choice not in ("auto", "none"):
            try:
                tools = offered or as_tools(chat.tools)
            except ValueError as error:
                raise Refusal(400, f"The tools cannot be read: {error}.", param="tools") from None
            if not isinstance(choice, str):
                tools = [tool for tool in tools if tool["function"]["name"] == choice.function.name]
            if not tools:
                raise Refusal(400, "tool_choice asks for a tool that is not in tools.", param="tool_choice")
        schema = None if form.type == "text" or must_call else form.json_schema.value or _ANY_OBJECT
        demand = cls(
            schema=schema,
            tools=tools,
            must_call=must_call,
            most_calls=None if chat.parallel_tool_calls else 1,
        )
        if demand.has_form:
            _refuse_unless_followable(demand._any_form(), "tools" if must_call else "response_format")
        return demand

    @property
    def has_form(self) -> bool:
        return self.must_call or self.schema is not None

    def imposed_on(self, request: Request, *, hosted: bool) -> Request:
        """A host has its own ways to call. Any other model is held to a call as plain JSON."""
        if not self.has_form or (self.schema == _ANY_OBJECT and _is_an_object(request.constraint)):
            return request
        opening, *rest = request.messages
        if opening["role"] != "system":
            opening, rest = Message(role="system", content=""), request.messages
        if hosted and self.must_call:
            messages: list[Message] = [{**opening, "tools": self.tools}, *rest]
            return replace(request, messages=messages, constraint=Constraint("calls", "required"))
        spec = json.dumps(self.schema if hosted else self._any_form())
        content = f"{opening['content']}\n\nReply with JSON that keeps to this schema: {spec}".lstrip()
        return replace(
            request, messages=[{**opening, "content": content}, *rest], constraint=Constraint("json", spec)
        )

    def read(self, text: str) -> str:
        """With a call that came as plain JSON in rft's form."""
        if not self.has_form:
            return text
        text = _THINKING.sub("", text)
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            call = as_call(value)
            if value.keys() == {"name", "arguments"} and call.name in parameters_by_name(self.tools):
                return write_calls([call])
        return text

    def parts(self, text: str) -> tuple[str, list[Call]]:
        words, calls = calls_or_text(text) if self.tools else (text, [])
        return (words, calls[: self.most_calls]) if calls else (text, [])

    def is_met_by(self, text: str) -> bool:
        if not self.has_form:
            return True
        if calls := self.parts(text)[1]:
            return all(call.name in parameters_by_name(self.tools) for call in calls)
        try:
            return self.schema is not None and not schema_fault(self.schema, json.loads(text))
        except (ValueError, RecursionError):
            return False

    def _any_form(self) -> dict[str, Any]:
        if self.schema is not None and not self.tools:
            return self.schema
        forms = [] if self.schema is None else [_moved(self.schema, "/anyOf/0")]
        for name, parameters in parameters_by_name(self.tools).items():
            arguments = _moved(parameters, f"/anyOf/{len(forms)}/properties/arguments")
            fields = {"name": {"const": name}, "arguments": {"additionalProperties": False} | arguments}
            forms.append(
                {
                    "type": "object",
                    "properties": fields,
                    "required": list(fields),
                    "additionalProperties": False,
                }
            )
        return {"anyOf": forms}


class Stopper:
    """Passes text on up to the first stop. However the text is cut into pieces, the result is the same."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = list(filter(None, stops))
        self._held = ""
        self.passed = ""
        self.has_stopped = False

    def feed(self, piece: str, last: bool = False) -> str:
        """What may be the start of a stop waits for the next piece."""
        if self.has_stopped:
            return ""
        text = self._held + piece
        if found := [(place + len(stop), place) for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.has_stopped, end = True, min(found)[1]
        else:
            places = (
                () if last else range(max(0, len(text) - max(map(len, self._stops), default=0)), len(text))
            )
            begun = (place for place in places if any(stop.startswith(text[place:]) for stop in self._stops))
            end = next(begun, len(text))
        self._held = text[end:]
        self.passed += text[:end]
        return text[:end]


def _moved(schema: dict[str, Any], place: str) -> dict[str, Any]:
    """As a part of another schema, from whose root its references now count."""
    return json.loads(json.dumps(schema).replace('"$ref": "#', f'"$ref": "#{place}'))


def _is_an_object(form: Constraint | None) -> bool:
    if form is None or form.kind != "json":
        return form is not None and form.spec.startswith(r"\{")
    return json.loads(form.spec).get("type") == "object"


def _refuse_unless_followable(schema: dict[str, Any], param: str) -> None:
    """Here, since in the model it would fail the other requests of its batch too."""
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), overrides={"lenient": True})
    if fault := LLMatcher.validate_grammar(grammar):
        raise Refusal(400, f"The schema cannot be followed: {fault.splitlines()[0][:200]}.", param=param)
