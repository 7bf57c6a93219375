"""The forms that responses can be held to. Expressions keep to what llguidance and vLLM both read."""

import json
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from rft.core.generation import Constraint
from rft.core.types import Example, Message
from rft.tasks.short.options import LETTERS, options_of

_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_NUMBER = r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,17})?"
_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\nrt])'
_ROOM_TO_GROW, _LEAST_LENGTH = 2, 24
# Beyond this, counting characters makes a grammar slow to compile.
_LONGEST_COUNTED = 200


def any_of(texts: Iterable[str]) -> str:
    escaped = (_SPECIAL.sub(r"\\\g<0>", text).replace("\n", r"\n") for text in texts)
    return f"(?:{'|'.join(escaped)})"


def listed(item: str, separator: str, most: int) -> str:
    return f"{item}(?:{separator}{item}){{0,{most - 1}}}" if most > 1 else item


def json_form(values: Sequence[Any], keys: Sequence[str]) -> Constraint:
    """For answers with the sorted `keys`. Flat objects get an expression, which bounds their length."""
    if not all(isinstance(value, dict) for value in values):
        return Constraint("json", "{}")
    fields = {key: _scalars([value[key] for value in values if key in value]) for key in keys}
    if not fields or not all(fields.values()):
        known = {"properties": {key: {} for key in keys}, "additionalProperties": False} if keys else {}
        return Constraint("json", json.dumps({"type": "object"} | known))
    pairs = [f"{any_of([json.dumps(key, ensure_ascii=False)])}: {form}" for key, form in fields.items()]
    needed = [all(key in value for value in values) for key in keys]
    starts = []
    for first in range(needed.index(True) + 1 if any(needed) else len(keys)):
        later = (f"(?:, {pairs[place]}){'?' * (not needed[place])}" for place in range(first + 1, len(keys)))
        starts.append(pairs[first] + "".join(later))
    return Constraint("regex", rf"\{{(?:{'|'.join(starts)}){'?' * (not any(needed))}\}}")


def constraint_for(form: Constraint | None, example: Example, prompt: Sequence[Message]) -> Constraint | None:
    """A case's response is always allowed, so that a label which a user adds to the memory works at once."""
    if form is not None and form.kind == "options":
        if not (count := len(options_of(example))):
            return None
        letter = f"[A-{LETTERS[count - 1]}]"
        return Constraint("regex", listed(letter, ", ", count) if form.spec == "several" else letter)
    if form is None or form.kind != "regex":
        return form
    shown = {
        turn["content"] for turn in prompt if turn["role"] == "assistant" and turn not in example.context
    }
    new = sorted(text for text in shown if text and not re.fullmatch(form.spec, text))
    return Constraint("regex", f"{form.spec}|{any_of(new)}") if new else form


def _scalars(values: Sequence[Any]) -> str | None:
    """None if some value is a list or an object."""
    if any(isinstance(value, dict | list) for value in values):
        return None
    longest = max(
        _LEAST_LENGTH, _ROOM_TO_GROW * max((len(v) for v in values if isinstance(v, str)), default=0)
    )
    count = f"{{0,{longest}}}" if longest <= _LONGEST_COUNTED else "*"
    forms = {str: f'"{_CHARACTER}{count}"', Decimal: _NUMBER, bool: "true|false", type(None): "null"}
    return f"(?:{'|'.join(form for kind, form in forms.items() if any(isinstance(v, kind) for v in values))})"
