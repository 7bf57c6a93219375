"""What constrained decoding lets a tool's arguments be."""

import functools
import json
from collections.abc import Mapping
from typing import Any

# As rft writes JSON. Left free, a small model fills its answer with blank space.
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
ANY_OBJECT = {"type": "object"}
GRAMMARS_KEPT = 256


def followable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema to decode by. One tool's odd schema must not stop a run."""
    return ANY_OBJECT if _matcher(json.dumps(schema)).is_error() else _closed(schema)


def can_be_decoded(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> bool:
    if (matcher := _matcher(json.dumps(schema)).deep_copy()).is_error():
        return True
    text = json.dumps(arguments, ensure_ascii=False).encode(errors="replace")
    return bool(matcher.consume_tokens(list(text)) and matcher.is_accepting())


def _closed(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"additionalProperties": False, **schema}


@functools.lru_cache(GRAMMARS_KEPT)
def _matcher(schema: str) -> Any:
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(_closed(json.loads(schema)), overrides=SPACING)  # type: ignore[arg-type]
    return LLMatcher(_bytes(), grammar, log_level=0)


@functools.cache
def _bytes() -> Any:
    from llguidance import LLTokenizer

    return LLTokenizer("byte")
