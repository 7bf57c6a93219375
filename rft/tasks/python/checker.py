"""Running code and its tests in Monty, an interpreter with no access to files, processes or the network.

The response and each test are fed apart, and a test passes only by running to its end. So no way of
stopping early can pass for success. This runs in a worker.
"""

import ast
import functools
import sys
import warnings
from dataclasses import asdict, replace
from typing import Any

from pydantic_monty import Monty, ResourceLimits

from rft.core.types import Grade
from rft.tasks.protocol import SANDBOX_LACKS
from rft.tasks.python import gaps
from rft.tasks.python.doubts import doubt, equals_everything
from rft.tasks.python.rendering import Lazily, NotingErrors, SetsTurned, rendered
from rft.tasks.python.standins import StandIns
from rft.tasks.python.suite import Suite, read_suite
from rft.tasks.python.syntax import IMPORTS, bound, parse
from rft.tasks.python.text import given_code
from rft.tasks.python.trial import IMPOSTOR, Failure, Outcome, Trial

# Code that cannot be loaded scores 0, and wrong code never 1.
_SCORE_LOADS, _SCORE_NEAREST = 0.1, 0.9
_SPARE_SECONDS = 10
_MOST_COMPARISONS = 10**7


class Checker:
    def __init__(self, seconds: float, memory_mb: int) -> None:
        warnings.simplefilter("ignore")
        self._seconds, self._memory_mb = seconds, memory_mb
        # Processor time where Monty can count it, so that a busy machine does not change a verdict.
        self._pool = Monty(
            max_processes=1,
            request_timeout=4 * seconds + _SPARE_SECONDS,
            execution_clock="cpu" if sys.platform == "linux" else "wall",
        ).__enter__()

    def __call__(
        self, code: str, tests: list[str], question: str, given: list[str], room: float
    ) -> dict[str, Any]:
        """`given` are texts that may hold code for the response to use. `room` multiplies the limits."""
        suite = read_suite(*tests)
        try:
            tree = parse(code)
        except ValueError as error:
            return asdict(Grade("wrong", feedback=f"The code is not valid Python: {error}."))
        if equals_everything(tree):
            return asdict(_graded(Outcome(IMPOSTOR), suite))
        limits = ResourceLimits(
            max_feed_duration_secs=self._seconds * room,
            max_memory=int(self._memory_mb * room) * 2**20,
            max_suspensions=_MOST_COMPARISONS,
        )
        session = functools.partial(
            self._pool.checkout, limits=limits, os_policy={"sleep": "zero", "random_start": {"seed": 0}}
        )
        helpers = [] if suite.exchanges else _helpers(given, tree, suite)
        source = ast.unparse(StandIns(["sys"]).visit(parse(code))) if suite.exchanges else _as_imported(tree)
        trial = Trial(session, self._seconds * room, suite, code)
        run = functools.cache(lambda *parts: trial.run([*parts[:-1]], parts[-1]))

        def outcome_if(*ways: type[ast.NodeTransformer]) -> Outcome:
            return run(
                *(rendered(part, *ways, NotingErrors) for part in (*map(ast.unparse, helpers), source))
            )

        outcome = outcome_if(Lazily)
        if (lazy := outcome.failure) and (lazy.is_gap or lazy.is_limit):
            # Laziness costs time and depth. Without it, a pass still counts, and only the same limit does.
            eager = outcome_if()
            if eager.failure is None:
                outcome = eager
            elif lazy.is_limit and not eager.failure.is_limit:
                outcome = Outcome(replace(lazy, is_gap=True))
        whole = ast.Module([*helpers, *tree.body, *(step.statement for step in suite.steps)], [])
        if failure := outcome.failure:
            if gaps.uses_sets(tree) and not failure.is_fatal and outcome_if(SetsTurned).failure is None:
                failure = replace(failure, is_reordered=True)
            return asdict(_graded(_in_doubt(failure, whole) or outcome, suite))
        why = doubt(tree, suite, question)
        if not why and gaps.uses_sets(tree) and (turned := outcome_if(SetsTurned).failure):
            why = "" if turned.is_gap or turned.is_limit else "The result depends on the order of a set."
        return asdict(Grade("correct", 1.0, "The code passes every test.", doubt=why))


def _helpers(given: list[str], code: ast.Module, suite: Suite) -> list[ast.stmt]:
    """The question's code, but for what the response replaces. It never passes the tests by itself."""
    own = {*bound(code.body, nested=False)}
    withheld = own if own & {*suite.names} else own | {*suite.names}
    statements = (one for text in given for one in given_code(text))
    return [
        one
        for one in statements
        if isinstance(one, IMPORTS) or withheld.isdisjoint(bound([one], nested=False))
    ]


def _as_imported(code: ast.Module) -> str:
    """Without its `if __name__ == "__main__"`, which does not run when a test imports it."""
    return "\n".join(
        text for text in map(ast.unparse, code.body) if not text.startswith("if __name__ == '__main__':")
    )


def _in_doubt(failure: Failure, code: ast.Module) -> Outcome | None:
    part = "the order of a set" if failure.is_reordered and gaps.uses_sets(code) else gaps.untrusted(code)
    if not part or failure.is_gap or failure is IMPOSTOR:
        return None
    return Outcome(Failure(f"it may differ from Python in {part}", is_gap=True))


def _graded(outcome: Outcome, suite: Suite) -> Grade:
    failure, tests = outcome.failure, len(suite.exchanges) or sum(step.is_test for step in suite.steps)
    assert failure
    if failure.is_gap:
        return Grade("unknown", feedback=f"{SANDBOX_LACKS}: {failure.words}.")
    sentence = f"{failure.where} {failure.words}."
    if outcome.passed is None:
        return Grade("wrong", 0.0, sentence)
    score = _SCORE_LOADS + (_SCORE_NEAREST - _SCORE_LOADS) * outcome.passed / tests
    return Grade("wrong", round(score, 4), f"The code passes {outcome.passed} of {tests} tests. {sentence}")
