"""Tools as people list them, to OpenAI's form with plain JSON Schema."""

from collections.abc import Mapping
from typing import Any

from rft.core.types import Tool

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array", "int": "integer"}
_TYPES |= {"str": "string", "bool": "boolean"}
_JSON_TYPES = {*_TYPES.values(), "null"}


def as_tools(given: Any) -> list[Tool]:
    """Raises ValueError."""
    if isinstance(given, Mapping):
        given = given.get("tools") or given.get("functions") or [given]
    if not isinstance(given, list | tuple):
        raise ValueError("they are not a list")
    tools = list(map(_as_tool, given))
    names = [tool["function"]["name"] for tool in tools]
    if len(set(names)) < len(names):
        raise ValueError(f"two are named {max(names, key=names.count)}")
    return tools


def parameters_by_name(tools: list[Tool]) -> dict[str, dict[str, Any]]:
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}


def _as_tool(given: Any) -> Tool:
    function = given.get("function") or given if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str) or not function["name"]:
        raise ValueError("one has no name")
    schema = function.get("parameters") or function.get("input_schema") or {}
    if not isinstance(schema, Mapping) or not isinstance(schema.get("properties") or {}, Mapping):
        raise ValueError(f"the parameters of {function['name']} are not a JSON Schema")
    if (
        schema
        and not schema.keys() & {"properties", "$ref"}
        and all(isinstance(v, Mapping) for v in schema.values())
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
        plain["type"] = _TYPES.get(kind.lower(), kind.lower())
        if plain["type"] not in _JSON_TYPES:
            del plain["type"]
    if isinstance(fields := plain.get("properties"), Mapping):
        plain["properties"] = {name: _plain(field) for name, field in fields.items() if field is not None}
    if isinstance(plain.get("items"), Mapping):
        plain["items"] = _plain(plain["items"])
    if not isinstance(plain.get("required", []), list):
        del plain["required"]
    return plain
