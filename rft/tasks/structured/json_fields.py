"""Structured output: the response must be the same JSON value as the answer, in any key order."""

import contextlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rft.core.errors import InputError
from rft.core.generation import Constraint
from rft.core.types import Check, Example, Grade
from rft.tasks.prompted import NOT_COMMITTED, PromptedTask, TaskSetup, brief, place
from rft.tasks.reading.extraction import ends_in_denial, final_answer, unwrap, without_thinking
from rft.tasks.reading.final_claim import last_revision, own_turn
from rft.tasks.reading.json_values import bracketed, canonical, parse
from rft.tasks.reading.quoted_formats import without_formats
from rft.tasks.short.forms import json_form

if TYPE_CHECKING:
    from rft.tasks.structured.json_schema import Schema

_MOST_KEYS = 50
_MOST_REMARKS = 12


def find_keys(examples: Sequence[Example], schema: "Schema | None" = None) -> tuple[list[str], bool]:
    """The answers' top-level keys, and whether some answers lack some. Checks every answer on the way."""
    counts: Counter[str] = Counter()
    for example in examples:
        try:
            value = _value_in(example.answer)
        except ValueError as error:
            raise InputError(
                f"{place(example)}: the answer {brief(example.answer)!r} is not JSON: {error}. "
                "Correct it, or choose another task."
            ) from None
        if schema and (fault := schema.answer_fault(canonical(value))):
            raise InputError(f"{place(example)}: the answer breaks task.schema {fault}. Correct one of them.")
        counts.update(_fields(value).keys())
    # So many keys are data, such as names, and not fields to ask for.
    keys = sorted(counts) if len(counts) <= _MOST_KEYS else []
    return keys, any(count < len(examples) for count in counts.values())


@dataclass(kw_only=True)
class JsonTask(PromptedTask):
    keys: list[str]
    schema: "Schema | None" = None

    def written_answer(self, example: Example) -> str:
        return canonical(_value_in(example.answer))

    def form(self, examples: Sequence[Example]) -> Constraint:
        if self.schema:
            return Constraint("json", json.dumps(_in_written_order(json.loads(self.schema.text))))
        return json_form([_value_in(one.answer) for one in examples], self.keys)

    def inspect(self, example: Example, response: str) -> Check:
        try:
            _response_value(response)
        except ValueError as error:
            return Check("failed", f"The response is not one JSON value: {error}.")
        return Check("passed")

    def grade(self, example: Example, response: str) -> Grade:
        try:
            expected = _value_in(example.answer)
        except ValueError as error:
            return Grade("unknown", feedback=f"The correct answer is not JSON: {error}.")
        try:
            given, committed = _response_value(response)
        except ValueError as error:
            return Grade("unreadable", feedback=f"The response is not one JSON value: {error}.")
        if not committed:
            return NOT_COMMITTED
        spelled = canonical(given)
        if spelled == canonical(expected) or spelled in _spellings(example.aliases):
            return Grade("correct", 1.0, "Every field is right.", canonical(expected))
        score, remarks = _compare(given, expected)
        if self.schema and (fault := self.schema.response_fault(spelled)):
            remarks.insert(0, f"It breaks the schema {fault}")
        return Grade("wrong", score, "; ".join(remarks[:_MOST_REMARKS]) + ".", spelled)

    def metrics(self, examples: Sequence[Example], grades: Sequence[Grade]) -> dict[str, float]:
        """Each field's accuracy, among the problems whose answer or response has that field."""
        right: Counter[str] = Counter()
        seen: Counter[str] = Counter()
        for example, grade in zip(examples, grades, strict=True):
            expected = _fields(_value_in(example.answer))
            given = (
                _fields(parse(grade.extracted))
                if grade.verdict in ("correct", "wrong") and grade.extracted
                else {}
            )
            seen.update(expected.keys() | given.keys())
            right.update(key for key in expected if given.get(key) == expected[key])
        return {f"field/{key}": right[key] / seen[key] for key in self.keys if seen[key]}


def _in_written_order(schema: Any) -> Any:
    """A grammar takes keys in the schema's order, and the answers that are taught have them sorted."""
    if isinstance(schema, dict):
        return {key: _in_written_order(schema[key]) for key in sorted(schema)}
    return list(map(_in_written_order, schema)) if isinstance(schema, list) else schema


def _response_value(response: str) -> tuple[Any, bool]:
    """The value, and whether the response stands by it."""
    # Tags and marks inside a JSON string are data, so the text as a whole is tried first.
    visible = without_thinking(response)
    for text in (response, visible):
        with contextlib.suppress(ValueError):
            return parse(_unfenced(text)), True
    visible = without_formats(own_turn(response))
    if len(values := bracketed(visible)) > 1:
        # A second value takes the place of the first only where the response says so.
        between = visible.rpartition(values[-1])[0].rpartition(values[-2])[2]
        visible = visible[visible.rindex(values[-1]) :] if last_revision(between) else visible
    final = final_answer(visible)
    values = bracketed(visible)
    mark_is_quoted = len(values) == 1 and final.mark == "statement" and values[0] not in final.text
    text = visible if mark_is_quoted and not bracketed(final.text) else final.text
    if final.mark == "box":
        text = text.replace("\\{", "{").replace("\\}", "}")
    value = _value_in(text)
    before, _, following = text.rpartition(bracketed(text)[-1]) if bracketed(text) else ("", "", "")
    return value, not (
        ends_in_denial(before) or final.is_withdrawn(following) or last_revision(following + final.after)
    )


def _value_in(text: str) -> Any:
    """The one JSON value that `text` is or holds."""
    with contextlib.suppress(ValueError):
        return parse(_unfenced(text))
    spans = bracketed(text)
    # Beside an object, square brackets without one are prose, such as a citation.
    candidates = [span for span in spans if "{" in span] or spans
    values = {canonical(value): value for value in map(parse, candidates or [unwrap(text)])}
    if len(values) > 1:
        raise ValueError(f"it holds {len(values)} different values")
    return next(iter(values.values()))


def _unfenced(text: str) -> str:
    text = text.strip()
    fenced = text.startswith("```") and text.endswith("```")
    return text.strip("`").removeprefix("json") if fenced else text


def _spellings(aliases: tuple[str, ...]) -> set[str]:
    spellings = set()
    for alias in aliases:
        with contextlib.suppress(ValueError):
            spellings.add(canonical(parse(alias)))
    return spellings


def _fields(value: Any) -> dict[str, str]:
    return {key: canonical(item) for key, item in value.items()} if isinstance(value, dict) else {}


def _compare(given: Any, expected: Any) -> tuple[float, list[str]]:
    """The share of fields that are right, and a remark on each, faults first."""
    if not (isinstance(given, dict) and isinstance(expected, dict)):
        return 0.0, [f"The answer is {brief(canonical(expected))}, not {brief(canonical(given))}"]
    have, want = _fields(given), _fields(expected)
    right = [key for key in want if have.get(key) == want[key]]
    remarks = [
        f"{key} should be {brief(want[key])}, not {brief(have[key])}"
        if key in have
        else f"{key} is missing and should be {brief(want[key])}"
        for key in want
        if key not in right
    ]
    remarks += [f"{brief(key)} should be left out" for key in have if key not in want]
    return len(right) / len(have | want), remarks + [f"{key} is right" for key in right]


def build(setup: TaskSetup) -> JsonTask:
    schema = None
    if setup.settings.schema is not None:
        from rft.tasks.structured.json_schema import Schema  # jsonschema is slow to import

        schema = Schema(Path(setup.settings.schema).expanduser())
    keys, optional = find_keys(setup.examples, schema)
    text = setup.instruction(keys=keys, optional=optional, schema=schema.text if schema else None)
    return JsonTask(instruction=text, reasoning=setup.reasoning, keys=keys, schema=schema)
