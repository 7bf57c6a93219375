"""Tasks to be solved with Python code. The answer column holds the tests."""

import contextlib
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rft.core.errors import InputError
from rft.core.types import Check, Example, Grade
from rft.tasks.prompted import TaskSetup, place
from rft.tasks.protocol import SANDBOX_LACKS
from rft.tasks.python.gaps import OVER_MEMORY, OVER_TIME
from rft.tasks.python.suite import Suite, as_source, read_suite
from rft.tasks.python.syntax import parse
from rft.tasks.python.text import find_code, shown_tests
from rft.tasks.workers.checked import LONGEST_PROGRAM, CheckedTask, backstopped_worker, whole_question

_SETUP_COLUMNS = ("test_imports", "setup", "test_setup_code", "setup_code")
_CODE_COLUMNS = ("code", "canonical_solution", "solution", "solutions", "completion")
_NO_CODE = Grade("unreadable", feedback="The response holds no Python code outside its thinking.")
# Of the limits. A reference that needs half of one leaves a right response no room.
_TIGHT, _ROOMY = 0.5, 3


@dataclass(kw_only=True)
class PythonTask(CheckedTask):
    def ask(self, example: Example) -> str:
        """With the first test's call, which gives the function's name and not what it should return."""
        question = _with_starter(example)
        try:
            suite = _suite(example)
        except ValueError:  # a new question, which has no tests
            return question
        if suite.exchanges and not re.search(r"input|stdin", question, re.I):
            return f"{question}\n\nRead from standard input, and print the answer."
        if all(re.search(rf"\b{re.escape(name)}\(", question) for name in suite.called):
            return question
        return f"{question}\n\nIt is called like this: {'; '.join(suite.called.values())}"

    def grade(self, example: Example, response: str) -> Grade:
        try:
            code = _code(example, response)
        except ValueError as error:
            return Grade("unknown", feedback=f"The tests cannot be read: {error}.")
        if code is None:
            return _NO_CODE
        if len(code) > LONGEST_PROGRAM:
            return Grade("wrong", feedback=f"The code is longer than {LONGEST_PROGRAM:,} characters.")
        grade = self._tested(example, code)
        reference = _is_over_limit(grade) and _code(example, _fenced(_reference(example)))
        if not reference or not _is_over_limit(self._tested(example, reference, _TIGHT)):
            return grade
        grade = self._tested(example, code, _ROOMY)
        if _is_over_limit(grade) and _is_over_limit(self._tested(example, reference, _ROOMY * _TIGHT)):
            return Grade("unknown", feedback=f"{SANDBOX_LACKS}: the reference solution passes a limit too.")
        return grade

    def gold(self, example: Example) -> str:
        if not example.solution:
            return example.answer
        with contextlib.suppress(ValueError):
            if "```" not in example.solution:
                return _fenced(_code(example, _fenced(example.solution)) or example.solution)
        return _fenced(example.solution)

    def inspect(self, example: Example, response: str) -> Check:
        """Against the examples in the question, if it has any."""
        shown = replace(example, answer=shown_tests(_with_starter(example)), columns={})
        try:
            names = _suite(shown).names
        except ValueError:
            names = ()
        try:
            parse(code := find_code(response, names, _with_starter(example)) or "")
        except ValueError as error:
            return Check("failed", f"The code is not valid Python: {error}.")
        if not code:
            return Check("failed", _NO_CODE.feedback)
        grade = self._tested(shown, code) if names and len(code) <= LONGEST_PROGRAM else Grade("unknown")
        if grade.verdict == "unknown":
            return Check("unchecked", grade.feedback or "The question has no examples to try the code on.")
        # A question's example may itself be mistaken.
        return Check("passed") if grade.correct else Check("doubtful", grade.feedback)

    def audit(self, examples: Sequence[Example]) -> Iterator[tuple[str, list[str]]]:
        unaided = list(zip(examples, self.grade_all((one, _fenced("pass")) for one in examples), strict=True))
        if idle := [place(one) for one, grade in unaided if grade.correct]:
            yield f"The tests of {len(idle):,} rows pass with no code at all:", idle
        if lacking := [_line(one, grade) for one, grade in unaided if grade.verdict == "unknown"]:
            yield f"The sandbox cannot run the tests of {len(lacking):,} rows:", lacking
        if solved := [(one, _fenced(code)) for one in examples if (code := _reference(one))]:
            graded = zip(solved, self.grade_all(solved), strict=True)
            failed = [_line(one, grade) for (one, _), grade in graded if not grade.correct]
            yield (
                f"Sandbox: {len(solved) - len(failed):,} of the {len(solved):,} reference solutions pass."
                + " The others' rows may still be solved in another way:" * bool(failed),
                failed,
            )

    def _tested(self, example: Example, code: str, room: float = 1) -> Grade:
        question = whole_question(replace(example, question=_with_starter(example)))
        return self.check(
            code=code, tests=_tests(example), question=question, given=_given(example), room=room
        )


def build(setup: TaskSetup) -> PythonTask:
    if setup.grades:
        check_answers(setup.examples)
    worker = backstopped_worker("rft.tasks.python.checker:Checker", setup.settings)
    return PythonTask(instruction=setup.instruction(), reasoning=setup.reasoning, worker=worker)


def check_answers(examples: Sequence[Example]) -> None:
    for example in examples:
        try:
            _suite(example)
        except ValueError as error:
            raise InputError(
                f"{place(example)}: the answer is not Python tests: {error}. "
                "It should hold lines such as `assert add(1, 2) == 3`; data.answer_key chooses the column."
            ) from None


def _suite(example: Example) -> Suite:
    return read_suite(*_tests(example))


def _tests(example: Example) -> tuple[str, str, str]:
    setup = "\n".join(as_source(example.columns.get(name)) for name in _SETUP_COLUMNS)
    entry_point = as_source(example.columns.get("entry_point")).strip()
    as_method = rf"^class Solution\b.*?^\s++def {re.escape(entry_point)}\(self\b"
    if entry_point and re.search(as_method, _with_starter(example), re.M | re.S):
        entry_point = f"Solution().{entry_point}"
    return example.answer, setup, entry_point


def _with_starter(example: Example) -> str:
    starter = as_source(example.columns.get("starter_code")).strip()
    return example.question if starter in example.question else f"{example.question}\n\n{_fenced(starter)}"


def _given(example: Example) -> list[str]:
    """The texts that may hold code for the response to use. LeetCode's rows have it in `prompt`."""
    return [*dict.fromkeys([as_source(example.columns.get("prompt")), _with_starter(example)])]


def _code(example: Example, response: str) -> str | None:
    return find_code(response, _suite(example).names, _with_starter(example))


def _is_over_limit(grade: Grade) -> bool:
    return grade.verdict == "wrong" and (OVER_TIME in grade.feedback or OVER_MEMORY in grade.feedback)


def _reference(example: Example) -> str:
    cell = next(filter(None, (example.solution, *map(example.columns.get, _CODE_COLUMNS))), "")
    with contextlib.suppress(ValueError, TypeError):
        cell = json.loads(cell)
    first = cell[0] if cell and isinstance(cell, list) else cell  # APPS lists several
    return first if isinstance(first, str) else ""


def _fenced(code: str) -> str:
    return code if re.search("^```", code, re.M) else f"```python\n{textwrap.dedent(code).strip()}\n```"


def _line(example: Example, grade: Grade) -> str:
    return f"{place(example)}: {grade.feedback.removeprefix(f'{SANDBOX_LACKS}: ')}"
