"""The task: which tools are on offer, and what a right reply is."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

from rft.core.disk.encoding import read_text
from rft.core.errors import InputError
from rft.core.generation import Constraint
from rft.core.tools.call_logs import as_reply
from rft.core.tools.calls import Call, calls_or_text, read_calls, tools_of
from rft.core.tools.grammar import can_be_decoded
from rft.core.tools.schemas import Schemas, as_declared, as_tools, parameters_by_name
from rft.core.tools.written_calls import looks_like_call
from rft.core.types import Check, Example, Grade, Tool
from rft.tasks.custom import task as custom
from rft.tasks.prompted import NO_ANSWER, PromptedTask, TaskSetup, brief, place
from rft.tasks.reading.extraction import without_thinking
from rft.tasks.tools.matching import Wanted, judge


@dataclass(kw_only=True)
class ToolsTask(PromptedTask):
    tools: list[Tool]
    """For the rows that have none of their own."""
    function: custom.CustomTask | None

    def gold(self, example: Example) -> str:
        with suppress(ValueError):
            return as_declared(as_reply(example.answer), self._schemas(example))
        return example.answer

    def inspect(self, example: Example, response: str) -> Check:
        """Right calls may break a careless schema, so that is only a doubt."""
        if grade := self._unusable(example, response):
            return Check("failed", grade.feedback)
        fault = call_fault(read_calls(response)[1], self._schemas(example))
        return Check("doubtful", fault) if fault else Check("passed")

    def _unusable(self, example: Example, response: str) -> Grade | None:
        try:
            _, calls = read_calls(response)
        except ValueError as error:
            return Grade("unreadable", feedback=f"A call cannot be read: {brief(str(error))}.")
        if not calls and not without_thinking(response).strip():
            return NO_ANSWER
        schemas = self._schemas(example)
        if not calls and looks_like_call(without_thinking(response), schemas):
            return Grade("unreadable", feedback="A call cannot be read: it is not in the form asked for.")
        if unknown := [call.name for call in calls if schemas and call.name not in schemas]:
            feedback = f"There is no tool {brief(unknown[0])}. The tools are {brief(', '.join(schemas))}."
            return Grade("wrong", feedback=feedback, extracted=_spelled(calls))
        return None

    def grade(self, example: Example, response: str) -> Grade:
        if grade := self._unusable(example, response):
            return grade
        calls = read_calls(response)[1]
        schemas, extracted = self._schemas(example), _spelled(calls)
        if self.function:
            return self._by_function(example, response, calls, extracted)
        try:
            wanted = wanted_calls(example, schemas)
        except ValueError as error:
            return Grade("unknown", feedback=_unreadable_answer(example, error), extracted=extracted)
        faults, score = judge(calls, wanted, schemas)
        return Grade("wrong" if faults else "correct", score, " ".join(faults), extracted)

    def form(self, examples: Sequence[Example]) -> Constraint:
        """A tool is not held to a schema that its right calls break."""
        free = {
            call.name
            for example in examples
            for call in calls_or_text(self.gold(example))[1]
            if (schema := self._schemas(example).get(call.name))
            and not can_be_decoded(call.arguments, schema)
        }
        return Constraint("calls", json.dumps(sorted(free)) if free else "")

    def suits(self, example: Example, response: str) -> bool:
        """A case that calls a tool which is not on offer would be copied."""
        return self._schemas(example).keys() >= {call.name for call in calls_or_text(response)[1]}

    def metrics(self, examples: Sequence[Example], grades: Sequence[Grade]) -> dict[str, float]:
        """Turns that need no call are much easier, so where there are both, each has its figure."""
        right: dict[str, list[bool]] = {}
        for example, grade in zip(examples, grades, strict=True):
            kind = "calls" if calls_or_text(self.gold(example))[1] else "no_call"
            right.setdefault(kind, []).append(grade.correct)
        return {f"{name}_accuracy": fmean(own) for name, own in sorted(right.items()) if len(right) > 1}

    def close(self) -> None:
        if self.function:
            self.function.close()

    def _schemas(self, example: Example) -> Schemas:
        return parameters_by_name(tools_of(example.context) or self.tools)

    def _by_function(self, example: Example, response: str, calls: list[Call], extracted: str) -> Grade:
        assert self.function is not None
        row = asdict(replace(example, origin=""))
        listed = [call._asdict() for call in calls]
        grade = self.function.check(example=row, response=response, extracted=extracted, calls=listed)
        feedback = grade.feedback or f"The grader's verdict is {grade.verdict}."
        return replace(grade, feedback=feedback, extracted=grade.extracted or extracted)


def call_fault(calls: Sequence[Call], schemas: Schemas) -> str:
    """How the first call that breaks its tool's schema does so."""
    from rft.tasks.structured.json_schema import schema_fault  # jsonschema is slow to import

    for call in calls if schemas else ():
        if call.name not in schemas:
            return f"There is no tool {brief(call.name)}. The tools are {brief(', '.join(schemas))}."
        given = {name: value for name, value in call.arguments.items() if value is not None}
        if fault := schema_fault({"additionalProperties": False, **schemas[call.name]}, given):
            return fault
    return ""


def _spelled(calls: Sequence[Call]) -> str:
    return brief("; ".join(sorted(map(str, calls)))) or "no call"


def wanted_calls(example: Example, names: Collection[str] = ()) -> list[Wanted]:
    """BFCL's lists of accepted values are the example's one alias."""
    if example.aliases:
        return [
            Wanted(name, values, listed=True)
            for call in json.loads(example.aliases[0])
            for name, values in call.items()
        ]
    return [Wanted(*call) for call in read_calls(as_reply(example.answer, names))[1]]


def check_answers(examples: Sequence[Example]) -> None:
    for example in examples:
        try:
            wanted_calls(example, parameters_by_name(tools_of(example.context)))
        except ValueError as error:
            raise InputError(_unreadable_answer(example, error)) from None


def _unreadable_answer(example: Example, error: ValueError) -> str:
    return f"{place(example)}: a call in its answer cannot be read: {error}. Correct it."


def build(setup: TaskSetup) -> ToolsTask:
    settings = setup.settings
    unanswered = next((one for one in setup.examples if not one.answer), None)
    if unanswered and setup.grades and not settings.function:
        raise InputError(
            f"{place(unanswered)} has no answer. Give its calls, or [] where none is right; "
            "or have task.function judge the calls."
        )
    return ToolsTask(
        instruction=setup.instruction(),
        reasoning=setup.reasoning,
        tools=read_tools(settings.tools) if settings.tools and setup.grades else [],
        function=custom.build(setup) if settings.function else None,
    )


def read_tools(name: str) -> list[Tool]:
    try:
        return as_tools(json.loads(read_text(Path(name).expanduser())))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The tools in {name} cannot be read: {error}. Give a JSON list, as OpenAI's `tools`."
        ) from None
