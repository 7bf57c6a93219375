"""A user's JSON Schema. The data's answers must satisfy it, and it explains what is wrong with a response."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import jsonschema
import referencing
import referencing.exceptions

from rft.core.disk.encoding import read_text
from rft.core.errors import InputError
from rft.tasks.prompted import brief


class Schema:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            schema = json.loads(read_text(path))
            if not isinstance(schema, dict):
                raise ValueError("it is not an object")
            validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
            validator.check_schema(schema)
        except (ValueError, RecursionError, jsonschema.SchemaError) as error:
            reason = getattr(error, "message", error)
            raise InputError(
                f"task.schema={path} is not a JSON Schema: {reason}. Correct the file."
            ) from None
        self.text = json.dumps(schema, ensure_ascii=False)
        # An empty registry, because the default one would download what a `$ref` names.
        self._for_answers = validator(schema, registry=referencing.Registry())
        # A pattern can take exponential time on a model's text, and it never decides a verdict.
        lenient = jsonschema.validators.extend(validator, {"pattern": lambda *_: ()})
        self._for_responses = lenient(schema, registry=referencing.Registry())

    def answer_fault(self, answer: str) -> str | None:
        try:
            return _fault(self._for_answers, answer)
        except referencing.exceptions.Unresolvable as error:
            raise InputError(
                f"task.schema={self._path} refers to {error.ref}, which is not in it. Put that under $defs."
            ) from None

    def response_fault(self, response: str) -> str | None:
        try:
            return _fault(self._for_responses, response)
        except (referencing.exceptions.Unresolvable, ValueError, ArithmeticError, RecursionError):
            return None


def schema_fault(schema: dict[str, Any], value: Any) -> str:
    """Empty if `value` keeps to the schema, or if that cannot be followed. No reference is fetched."""
    with suppress(jsonschema.SchemaError, referencing.exceptions.Unresolvable, RecursionError):
        jsonschema.Draft202012Validator.check_schema(schema)
        errors = jsonschema.Draft202012Validator(schema, registry=referencing.Registry()).iter_errors(value)
        if error := jsonschema.exceptions.best_match(errors):
            return f"It breaks the schema at {error.json_path}: {brief(error.message)}."
    return ""


def _fault(validator: Any, text: str) -> str | None:
    error = next(validator.iter_errors(json.loads(text)), None)
    return None if error is None else brief(f"at {error.json_path}, {error.message}")
