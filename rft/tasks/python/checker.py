"""Running code and its tests in Monty, an interpreter with no access to files, processes or the network.

The response and each test are fed apart, and a test passes only by running to its end. So no way of
stopping early, and nothing that is printed, can pass for success. This runs in a worker.
"""

import ast
import reprlib
import sys
import warnings
from dataclasses import asdict, dataclass
from typing import Any

from pydantic_monty import Monty, MontyCrashedError, MontyError, MontySession, ResourceLimits

from rft.core.identity import digest
from rft.core.types import Grade
from rft.tasks.prompted import brief
from rft.tasks.protocol import SANDBOX_LACKS
from rft.tasks.python import gaps
from rft.tasks.python.doubts import doubt, equals_everything
from rft.tasks.python.suite import Step, Suite, parse, read_suite
from rft.tasks.python.watching import Watcher

# Code that cannot be loaded scores 0, and wrong code never 1.
_SCORE_LOADS, _SCORE_NEAREST = 0.1, 0.9
_SPARE_SECONDS = 10
_MOST_COMPARISONS = 10**7
_IMPOSTOR = Grade("wrong", feedback="The code returns an object that claims to equal values which it is not.")


@dataclass(frozen=True)
class _Failure:
    words: str
    """Finishes "The code " or "Test 2 "."""
    is_gap: bool = False
    is_fatal: bool = False
    """The sandbox's state can no longer be relied on."""


_ASSERTION = _Failure("fails")


class Checker:
    def __init__(self, seconds: float, memory_mb: int) -> None:
        warnings.simplefilter("ignore")
        self._seconds = seconds
        self._limits = ResourceLimits(
            max_feed_duration_secs=seconds, max_memory=memory_mb * 2**20, max_suspensions=_MOST_COMPARISONS
        )
        # Processor time where Monty can count it, so that a busy machine does not change a verdict.
        self._pool = Monty(
            max_processes=1,
            request_timeout=4 * seconds + _SPARE_SECONDS,
            execution_clock="cpu" if sys.platform == "linux" else "wall",
        ).__enter__()

    def __call__(self, code: str, tests: list[str], question: str) -> dict[str, Any]:
        suite = read_suite(*tests)
        try:
            tree = parse(code)
        except ValueError as error:
            return asdict(Grade("wrong", feedback=f"The code is not valid Python: {error}."))
        if equals_everything(tree):
            return asdict(_IMPOSTOR)
        with self._pool.checkout(
            limits=self._limits, os_policy={"sleep": "zero", "random_start": {"seed": 0}}
        ) as session:
            grade = self._test(session, _as_imported(tree), suite)
        return asdict(grade) | {"doubt": doubt(tree, suite, question) if grade.correct else ""}

    def _test(self, session: MontySession, code: str, suite: Suite) -> Grade:
        watcher = Watcher(suite, f"_{digest(code)}")
        for source in (watcher.prelude, code):
            if failure := self._run(session, source, code):
                return _graded(failure, f"The code {failure.words}.", 0.0)
        tests, passed = [step for step in suite.steps if step.is_test], 0
        failures: list[tuple[_Failure, str]] = []
        for step in suite.steps:
            watcher.operands = ()
            failure = self._run(session, watcher.source(step.statement), code, watcher)
            if watcher.impostor:
                return _IMPOSTOR
            if failure is None:
                passed += step.is_test
                continue
            where = f"Test {tests.index(step) + 1}" if step.is_test else "The tests' set-up"
            returned = _returned(step, watcher, suite) if failure is _ASSERTION else ""
            failures.append((failure, f"{where} {failure.words}{returned}."))
            if failure.is_fatal or not step.is_test:
                break
        if not failures:
            return Grade("correct", 1.0, "The code passes every test.")
        failure, words = min(failures, key=lambda one: one[0].is_gap)
        score = _SCORE_LOADS + (_SCORE_NEAREST - _SCORE_LOADS) * passed / len(tests)
        return _graded(failure, f"The code passes {passed} of {len(tests)} tests. {words}", round(score, 4))

    def _run(
        self, session: MontySession, source: str, code: str, watcher: Watcher | None = None
    ) -> _Failure | None:
        try:
            # A last expression's value would be copied out of the sandbox.
            session.feed_run(
                f"{source}\npass",
                external_lookup=watcher.functions if watcher else {},
                print_callback=_unheard,
            )
        except MontyCrashedError as error:
            if error.timed_out:
                return self._failure("TimeoutError: time limit", code)
            return _Failure("it crashed", is_gap=True, is_fatal=True)
        except MontyError as error:
            is_test = watcher is not None and isinstance(error.exception(), AssertionError)
            # A failed assert's message would give the expected value away.
            return _ASSERTION if is_test else self._failure(str(error), code)
        return None

    def _failure(self, error: str, code: str) -> _Failure:
        if error.startswith("TimeoutError") and "time limit" in error:
            return _Failure(f"runs for more than {self._seconds:g} seconds (task.timeout)", is_fatal=True)
        if error.startswith("MemoryError"):
            return _Failure("needs too much memory (task.memory_mb)", is_fatal=True)
        if gaps.exits(error, code):
            return _Failure("exits before the tests are done", is_fatal=True)
        if gaps.reaches_outside(error):
            return _Failure("reaches for files, input or the system, which it may not")
        if gaps.is_gap(error, code):
            return _Failure(brief(error), is_gap=True)
        return _Failure(f"raises {brief(error).rstrip('.')}")


def _as_imported(code: ast.Module) -> str:
    """Without its `if __name__ == "__main__"`, which does not run when a test imports it."""
    return "\n".join(
        text for text in map(ast.unparse, code.body) if not text.startswith("if __name__ == '__main__':")
    )


def _graded(failure: _Failure, feedback: str, score: float) -> Grade:
    if failure.is_gap:
        return Grade("unknown", feedback=f"{SANDBOX_LACKS}: {failure.words}.")
    return Grade("wrong", score, feedback)


def _returned(step: Step, watcher: Watcher, suite: Suite) -> str:
    """What a failed `assert f(x) == y` got, without y."""
    match step.statement:
        case ast.Assert(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right])) if watcher.operands:
            for side, value in zip((left, right), watcher.operands, strict=False):
                if any(node in suite.calls for node in ast.walk(side)):
                    return f": {brief(ast.unparse(side))} gives {reprlib.repr(value)}"
    return ""


def _unheard(stream: str, text: str) -> None:
    pass
