"""Checking a response without a reference: by the task's own check, and against the form of its answers."""

import json
import re
from dataclasses import replace

from rft.core.generation import Constraint
from rft.core.types import Check, Example
from rft.tasks.protocol import Inspectable, Task
from rft.tasks.reading.extraction import final_answer, unwrap

UNCHECKED = Check("unchecked")


def inspect_response(task: Task, example: Example, response: str, form: Constraint | None = None) -> Check:
    """`form` is that of this problem's answers, as `constraint_for` gives it: its labels, or its schema."""
    blind = replace(example, answer="", aliases=(), solution=None, response=None, attempts=())
    check = task.inspect(blind, response) if isinstance(task, Inspectable) else UNCHECKED
    if not check.passed or form is None or form.kind == "calls":
        return check
    faults = [form_fault(form, one) for one in (response.strip(), unwrap(final_answer(response).text))]
    # A grader may read an answer that is spelled otherwise.
    return Check("doubtful", faults[-1]) if all(faults) else replace(check, verdict="passed")


def form_fault(form: Constraint, text: str) -> str:
    if form.kind != "json":
        return "" if spelling_of(form).fullmatch(text) else "It does not have the form of the run's answers."
    from rft.tasks.structured.json_schema import schema_fault  # jsonschema is slow to import

    try:
        return schema_fault(json.loads(form.spec), json.loads(text))
    except (ValueError, RecursionError):
        return "It is not JSON alone."


def spelling_of(form: Constraint) -> re.Pattern[str]:
    """The bounds on lengths only keep a model from running on."""
    return re.compile(re.sub(r"\{0,\d+\}", "*", form.spec), re.I)
