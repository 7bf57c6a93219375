"""Tasks to be solved with Python code. The answer column holds the tests."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rft.core.errors import InputError
from rft.core.types import Example, Grade
from rft.tasks.prompted import TaskSetup, place
from rft.tasks.protocol import SANDBOX_LACKS
from rft.tasks.python.suite import Suite, as_source, read_suite
from rft.tasks.python.text import find_code
from rft.tasks.workers.checked import LONGEST_PROGRAM, CheckedTask, backstopped_worker, whole_question

_SETUP_COLUMNS = ("test_imports", "setup", "test_setup_code", "setup_code")
_CODE_COLUMNS = ("code", "canonical_solution", "solution")


@dataclass(kw_only=True)
class PythonTask(CheckedTask):
    def ask(self, example: Example) -> str:
        """With the first test's call, which gives the function's name and not what it should return."""
        try:
            suite = _suite(example)
        except ValueError:  # a new question, which has no tests
            return example.question
        if not suite.call or all(re.search(rf"\b{name}\(", example.question) for name in suite.names):
            return example.question
        return f"{example.question}\n\nIt is called like this: {suite.call}"

    def grade(self, example: Example, response: str) -> Grade:
        try:
            code = find_code(response, _suite(example).names)
        except ValueError as error:
            return Grade("unknown", feedback=f"The tests cannot be read: {error}.")
        if code is None:
            return Grade("unreadable", feedback="The response holds no Python code outside its thinking.")
        if len(code) > LONGEST_PROGRAM:
            return Grade("wrong", feedback=f"The code is longer than {LONGEST_PROGRAM:,} characters.")
        return self.check(code=code, tests=_tests(example), question=whole_question(example))

    def gold(self, example: Example) -> str:
        return _fenced(example.solution) if example.solution else example.answer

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
    return as_source(example.answer), setup, as_source(example.columns.get("entry_point"))


def _reference(example: Example) -> str | None:
    given = (example.solution, *map(example.columns.get, _CODE_COLUMNS))
    code = next((one for one in given if one and isinstance(one, str)), None)
    # In HumanEval's form it is the body of the function that the question begins.
    return f"{example.question}\n{code}" if code and code[0] in " \t" else code


def _fenced(code: str) -> str:
    return code if "```" in code else f"```python\n{code.strip()}\n```"


def _line(example: Example, grade: Grade) -> str:
    return f"{place(example)}: {grade.feedback.removeprefix(f'{SANDBOX_LACKS}: ')}"
