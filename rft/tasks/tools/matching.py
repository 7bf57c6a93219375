"""Whether calls are the right ones, and if not, what is wrong with them."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scipy.optimize import linear_sum_assignment

from rft.core.tools.calls import Call
from rft.core.tools.schemas import Schemas, default_of
from rft.tasks.prompted import brief

_LEFT_OUT = ""
_IGNORED_BY_BFCL = re.compile(r"[ ,./\-_*^]")


@dataclass(frozen=True)
class Wanted:
    """A right call. If `listed`, each argument has a list of accepted values, as in BFCL."""

    name: str
    arguments: Mapping[str, Any]
    listed: bool = False


def judge(calls: Sequence[Call], wanted: Sequence[Wanted], schemas: Schemas) -> tuple[list[str], float]:
    """The faults, and a score. Calls may come in any order, so each meets the one that it fits best."""
    if not calls or not wanted:
        faults = [f"It should call {one.name}." for one in wanted]
        faults += [f"It calls {call.name}, but no call is needed." for call in calls]
        return faults, float(not faults)
    judged = [[_one(call, right, schemas.get(call.name, {})) for right in wanted] for call in calls]
    # A call that is wholly right outweighs any number that are nearly so.
    worth = [[score + len(calls) * (not faults) for faults, score in row] for row in judged]
    rows, columns = linear_sum_assignment(worth, maximize=True)
    paired = [judged[row][column] for row, column in zip(rows, columns, strict=True)]
    faults = [fault for own, _ in paired for fault in own]
    faults += [f"The call {call} is not needed." for row, call in enumerate(calls) if row not in rows]
    faults += [
        f"A call to {one.name} is missing." for column, one in enumerate(wanted) if column not in columns
    ]
    return faults, sum(score for _, score in paired) / max(len(calls), len(wanted))


def _one(call: Call, right: Wanted, schema: Mapping[str, Any]) -> tuple[list[str], float]:
    if call.name != right.name:
        return [f"It calls {call.name}, and should call {right.name}."], 0.0
    faults = [
        f"In {call.name}, {fault}."
        for fault in _faults(call.arguments, right.arguments, schema, right.listed)
    ]
    return faults, 1 - len(faults) / (
        1 + len(call.arguments.keys() | right.arguments.keys() | {*schema.get("required", ())})
    )


def _faults(
    given: Mapping[str, Any], right: Mapping[str, Any], schema: Mapping[str, Any], listed: bool
) -> Iterator[str]:
    fields, required = schema.get("properties") or {}, schema.get("required") or ()
    for name in dict.fromkeys([*right, *given]):
        field = fields.get(name) or {}
        if listed:
            values = right.get(name, [_LEFT_OUT])
            values = values if isinstance(values, list) else [values]
            is_optional = _LEFT_OUT in values and name not in required
        else:
            # To leave an argument out, to give null and to give its default are the same call.
            values = [default_of(field) if right.get(name) is None else right[name]]
            is_optional = right.get(name) is None or (
                name not in required and _same(default_of(field), values[0], field, False)
            )
        shown = _spelled(next((one for one in values if one != _LEFT_OUT), _LEFT_OUT))
        if name not in right and name not in fields:
            yield f"there is no argument {name}"
        elif given.get(name) is None and (is_optional or (name in given and None in values)):
            continue
        elif name not in given:
            yield f"the argument {name} is missing; it should be {shown}"
        elif (listed and name not in right) or not any(
            _same(given[name], one, field, listed) for one in values
        ):
            cure = f"should be {shown}" if right.get(name) is not None else "should be left out"
            yield f"{name} is {_spelled(given[name])}, and {cure}"


def _same(given: Any, right: Any, schema: Mapping[str, Any], listed: bool) -> bool:
    if isinstance(right, dict):
        return isinstance(given, dict) and not any(_faults(given, right, schema, listed))
    if isinstance(right, list):
        items = schema["items"] if isinstance(schema.get("items"), dict) else {}
        return (
            isinstance(given, list)
            and len(given) == len(right)
            and all(_same(one, other, items, listed) for one, other in zip(given, right, strict=True))
        )
    if isinstance(right, str) and isinstance(given, str):
        return _plain(given, listed) == _plain(right, listed)
    if schema.get("type") == "integer" and isinstance(given, float) and not isinstance(right, float):
        return False  # a tool in a typed language would refuse 5.0
    return isinstance(given, bool) == isinstance(right, bool) and given == right


def _plain(text: str, listed: bool) -> str:
    """A tool gets the very text, so only BFCL's lists, which were written for this rule, forgive more."""
    text = unicodedata.normalize("NFC", text)
    return _IGNORED_BY_BFCL.sub("", text).lower().replace("'", '"') if listed else text


def _spelled(value: Any) -> str:
    return brief(json.dumps(value, ensure_ascii=False))
