"""Tools as people list them, to OpenAI's form with plain JSON Schema."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rft.core.tools.calls import Call, calls_or_text, write_calls
from rft.core.tools.literals import literal
from rft.core.types import Tool

Schemas = Mapping[str, Mapping[str, Any]]
"""Each tool's parameters, by its name."""

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array", "int": "integer"}
_TYPES |= {"str": "string", "bool": "boolean", "set": "array"}
_ANNOTATION = re.compile(r"(\w+)(?:\[(.*?)\])?(?:\s*\(optional\)|\s*,\s*(?:optional|required|default).*)?")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "args_schema", "args")
_JSON_TYPES = {*_TYPES.values(), "null"}


def as_tools(given: Any) -> list[Tool]:
    """Raises ValueError."""
    if isinstance(given, Mapping):
        given = given.get("tools") or given.get("functions") or [given]
    if not isinstance(given, list | tuple):
        raise ValueError("they are not a list")
    tools = [_as_tool(one) for entry in given for one in _declared(entry)]
    names = [tool["function"]["name"] for tool in tools]
    if len(set(names)) < len(names):
        raise ValueError(f"two are named {max(names, key=names.count)}")
    return tools


def parameters_by_name(tools: list[Tool]) -> dict[str, dict[str, Any]]:
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}


def default_of(field: Mapping[str, Any]) -> Any:
    """In the field's own type: xLAM gives a number's default as text, and the reverse."""
    default, kind = field.get("default"), field.get("type")
    if kind == "string":
        return json.dumps(default) if isinstance(default, int | float) else default
    with suppress(ValueError):
        return literal(default) if isinstance(default, str) and isinstance(kind, str) else default
    return default


def as_declared(reply: str, schemas: Schemas) -> str:
    """With the same calls as decoding writes them: in their schemas' order, and without optional nulls."""
    words, calls = calls_or_text(reply)
    declared = [Call(name, _in_order(given, own := schemas.get(name, {}), own)) for name, given in calls]
    return write_calls(declared, words) if calls else reply


def _in_order(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    schema = _resolved(schema, root)
    if isinstance(value, list):
        return [_in_order(item, schema.get("items"), root) for item in value]
    if isinstance(value, float) and value.is_integer() and schema.get("type") == "integer":
        return int(value)
    if not isinstance(value, dict) or not isinstance(fields := schema.get("properties"), Mapping):
        return value
    required = schema["required"] if isinstance(schema.get("required"), list) else ()
    return {
        name: _in_order(value[name], fields.get(name), root)
        for name in {**fields, **value}
        if value.get(name) is not None or (name in value and name in required)
    }


def _resolved(schema: Any, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """Through pydantic's ways to write a nested model and an optional value."""
    if not isinstance(schema, Mapping):
        return {}
    for key in ("anyOf", "oneOf", "allOf"):
        if isinstance(branches := schema.get(key), list):
            real = [branch for branch in branches if branch != {"type": "null"}]
            return _resolved(real[0], root) if len(real) == 1 else schema
    target: Any = root if "$ref" in schema else schema
    for key in str(schema.get("$ref", "")).split("/")[1:]:
        target = target.get(key) if isinstance(target, Mapping) else None
    return target if isinstance(target, Mapping) else {}


def _declared(entry: Any) -> list[Any]:
    """Gemini lists several functions as one tool."""
    keys = ("functionDeclarations", "function_declarations") if isinstance(entry, Mapping) else ()
    return next((entry[key] for key in keys if isinstance(entry.get(key), list)), [entry])


def _as_tool(given: Any) -> Tool:
    function = given.get("function") or given.get("toolSpec") or given if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str) or not function["name"]:
        raise ValueError("one has no name")
    schema: Any = next((function[key] for key in _SCHEMA_KEYS if function.get(key)), {})
    schema = literal(schema) if isinstance(schema, str) else schema
    if isinstance(schema, Mapping) and "inputSchema" in function:
        schema = schema.get("json", schema)  # Bedrock's
    if not isinstance(schema, Mapping) or not isinstance(schema.get("properties") or {}, Mapping):
        raise ValueError(f"the parameters of {function['name']} are not a JSON Schema")
    if (
        schema
        and not schema.keys() & {"properties", "$ref"}
        and all(isinstance(v, Mapping | None) for v in schema.values())
    ):
        schema = {"properties": schema}
    parameters = _plain(schema) | {"type": "object"}
    parameters.setdefault("properties", {})
    described = {"name": function["name"], "description": str(function.get("description") or "")}
    return {"type": "function", "function": described | {"parameters": parameters}}


def _plain(schema: Any) -> dict[str, Any]:
    """With JSON's names for Python's types. Arrow gives every object the keys of all, with nulls."""
    if not isinstance(schema, Mapping):
        return {}
    plain = {key: value for key, value in schema.items() if value is not None}
    if isinstance(kind := plain.get("type"), str):
        plain = plain | (typed := _annotated(kind)) | ({"items": plain["items"]} if "items" in plain else {})
        if not typed:
            del plain["type"]
    if isinstance(fields := plain.get("properties"), Mapping):
        plain["properties"] = {name: _plain(field) for name, field in fields.items() if field is not None}
    if isinstance(plain.get("items"), Mapping):
        plain["items"] = _plain(plain["items"])
    if not isinstance(plain.get("required", []), list):
        del plain["required"]
    return plain


def _annotated(annotation: str) -> dict[str, Any]:
    """The schema of a type such as `List[int], optional`; empty if it has none."""
    if not (found := _ANNOTATION.fullmatch(annotation.strip().lower())):
        return {}
    if found[1] == "optional":
        return _annotated(found[2] or "")
    kind, items = _TYPES.get(found[1], found[1]), _annotated(found[2] or "")
    if kind == "array" and items:
        return {"type": kind, "items": items}
    return {"type": kind} if kind in _JSON_TYPES else {}
