"""One run of a response's code against its tests, in sessions of the sandbox."""

import ast
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic_monty import CollectStreams, MontyCrashedError, MontyError, MontyRuntimeError, MontySession

from rft.core.identity import digest
from rft.tasks.prompted import brief
from rft.tasks.python import gaps, standins
from rft.tasks.python.exchanges import same_output
from rft.tasks.python.standins import OWN
from rft.tasks.python.suite import Step, Suite
from rft.tasks.python.syntax import IMPORTS, bound, parse, walk
from rft.tasks.python.watching import Watcher

# CPython stops at 1,000. The sandbox stops far sooner where a call passes through `map` or the like.
_CPYTHONS_DEPTH = 900
_STREAMS = {"input": "read_line", "print": "show", "open": "open_file", "exit": "leave", "quit": "leave"}


@dataclass(frozen=True)
class Failure:
    words: str
    """Finishes the sentence that `where` begins."""
    where: str = "The code"
    is_gap: bool = False
    is_limit: bool = False
    is_fatal: bool = False
    """The sandbox's state can no longer be relied on."""
    is_reordered: bool = False
    """The result has the right items, in another order."""


_ASSERTION = Failure("fails")
_EXIT = Failure("exits before the tests are done", is_fatal=True)
IMPOSTOR = Failure("returns an object that claims to equal values which it is not", is_fatal=True)


@dataclass(frozen=True)
class Outcome:
    failure: Failure | None
    """The first that is the code's own, if any is."""
    passed: int | None = None
    """None if the code could not be loaded."""


class Trial:
    def __init__(
        self,
        session: Callable[[], AbstractContextManager[MontySession]],
        seconds: float,
        suite: Suite,
        code: str,
    ) -> None:
        self._session, self._seconds, self._suite, self._code = session, seconds, suite, code
        self._prefix = f"_{digest(code)}"
        imports = [one for one in walk(step.statement for step in suite.steps) if isinstance(one, IMPORTS)]
        self._promised = {name for one in imports for name in _modules(one)}
        self._promised |= {
            step.statement.name for step in suite.steps if isinstance(step.statement, ast.ClassDef)
        }

    def run(self, given: list[str], code: str) -> Outcome:
        """`given` are the question's statements, and `code` is a rendering of the response's."""
        if self._suite.exchanges:
            return _outcome([*self._exchanges(code)])
        watcher = Watcher(self._suite, self._prefix)
        with self._session() as session:
            for statement in (standins.source("iteration"), standins.source("testing"), watcher.prelude):
                if failure := self._feed(session, statement):
                    return Outcome(failure)
            for statement in given:
                if failure := self._feed(session, statement):
                    if failure.is_fatal:
                        return Outcome(replace(failure, is_gap=True))
                    # It matters only if something needs it.
                    lost = parse(statement).body
                    self._promised |= {*bound(lost, nested=False), *_modules(lost[0])}
            if failure := self._feed(session, code):
                return Outcome(failure)
            return _outcome([*self._steps(session, watcher)])

    def _steps(self, session: MontySession, watcher: Watcher) -> Iterator[Failure | None]:
        number = 0
        for step in self._suite.steps:
            number += step.is_test
            watcher.operands = ()
            failure = self._feed(session, watcher.source(step.statement), watcher.functions)
            if watcher.impostor:
                yield IMPOSTOR
                return
            if failure is _ASSERTION:
                returned, reordered = self._returned(step, watcher), _is_reordered(watcher.operands)
                failure = self._swallowed(session) or Failure(f"fails{returned}", is_reordered=reordered)
            if failure and isinstance(step.statement, IMPORTS):  # no response could have helped it
                failure = replace(failure, is_gap=True)
            if failure or step.is_test:
                where = f"Test {number}" if step.is_test else "The tests' set-up"
                yield failure and replace(failure, where=where)
            if failure and (failure.is_fatal or not step.is_test):
                return

    def _exchanges(self, code: str) -> Iterator[Failure | None]:
        """A program starts afresh for each input."""
        streams = [f"{name} = {OWN}{own}" for name, own in _STREAMS.items()] + [
            "EOFError = UnboundLocalError"
        ]
        prelude = "\n".join([standins.source("iteration"), standins.source("streams"), *streams])
        for number, (given, expected) in enumerate(self._suite.exchanges, 1):
            printed = CollectStreams()
            with self._session() as session:
                failure = self._feed(session, f"{prelude}\n{OWN}give({given!r})")
                failure = failure or self._feed(session, code, printed=printed)
                output = "".join(text for stream, text in printed.output if stream == "stdout")
                if not failure and not same_output(output, expected):
                    failure = self._swallowed(session) or Failure(
                        f"fails: for {reprlib.repr(given)} it prints {reprlib.repr(output)}",
                        is_reordered=Counter(output.split()) == Counter(expected.split()),
                    )
            yield failure and replace(failure, where=f"Test {number}")
            if failure and failure.is_fatal:
                return

    def _feed(
        self,
        session: MontySession,
        source: str,
        functions: dict[str, Any] | None = None,
        printed: CollectStreams | None = None,
    ) -> Failure | None:
        try:
            # A last expression's value would be copied out of the sandbox.
            session.feed_run(
                f"{source.replace(OWN, f'{self._prefix}_own_')}\npass",
                external_lookup=functions or {},
                print_callback=printed or _unheard,
            )
        except MontyCrashedError as error:
            if error.timed_out:
                return self._failure("TimeoutError: time limit")
            return Failure("it crashed", is_gap=True, is_fatal=True)
        except MontyError as error:
            raised = error.exception()
            # A failed assert's message would give the expected value away.
            if functions and isinstance(raised, AssertionError):
                return _ASSERTION
            if printed and isinstance(raised, SystemExit) and not str(raised):
                return None
            if isinstance(raised, RecursionError) and isinstance(error, MontyRuntimeError):
                has_room = len(error.traceback()) < _CPYTHONS_DEPTH or "setrecursionlimit" in self._code
                if has_room:
                    return Failure("it recurses too deeply", is_gap=True)
            return self._failure(str(error), is_program=bool(printed))
        return None

    def _failure(self, error: str, is_program: bool = False) -> Failure:
        if error.startswith("TimeoutError") and "time limit" in error:
            words = f"runs for more than {self._seconds:g} seconds {gaps.OVER_TIME}"
            return Failure(words, is_limit=True, is_fatal=True)
        if error.startswith("MemoryError"):
            return Failure(f"needs too much memory {gaps.OVER_MEMORY}", is_limit=True, is_fatal=True)
        if gaps.exits(error, self._code) and not is_program:
            return _EXIT
        if gaps.reaches_outside(error) and not (is_program and "'os'" in error):
            return Failure("reaches for files, input or the system, which it may not")
        words = brief(error.replace(f"{self._prefix}_own_", "")).rstrip(".")
        is_own = self._prefix in error and error.startswith(("AttributeError", "TypeError"))
        if is_own or "module 'os'" in error or gaps.is_gap(error, self._code, self._promised):
            return Failure(words, is_gap=True)
        return Failure(f"raises {words}")

    def _swallowed(self, session: MontySession) -> Failure | None:
        """A gap whose error the code has caught."""
        with suppress(MontyError):
            failures = map(self._failure, sorted(session.feed_run(f"{self._prefix}_own_caught")))
            return next((one for one in failures if one.is_gap), None)
        return None

    def _returned(self, step: Step, watcher: Watcher) -> str:
        """What a failed `assert f(x) == y` got, without y."""
        match step.statement:
            case ast.Assert(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right])):
                for side, value in zip((left, right), watcher.operands, strict=False):
                    if any(node in self._suite.calls for node in ast.walk(side)):
                        return f": {brief(ast.unparse(side))} gives {reprlib.repr(value)}"
        return ""


def _outcome(results: list[Failure | None]) -> Outcome:
    if IMPOSTOR in results:
        return Outcome(IMPOSTOR)
    failures = [one for one in results if one]
    first = min(failures, key=lambda one: (one.is_gap, one.is_reordered), default=None)
    return Outcome(first, len(results) - len(failures))


def _modules(statement: ast.AST) -> list[str]:
    if isinstance(statement, ast.Import):
        return [one.name.partition(".")[0] for one in statement.names]
    return [(statement.module or "").partition(".")[0]] if isinstance(statement, ast.ImportFrom) else []


def _is_reordered(operands: tuple[object, ...]) -> bool:
    spelled = [repr(one) for one in operands]
    return len(spelled) == 2 and spelled[0] != spelled[1] and _items(operands[0]) == _items(operands[1])


def _items(value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value).__name__, sorted(repr(_items(one)) for one in value)
    return sorted(value) if isinstance(value, str) else value


def _unheard(stream: str, text: str) -> None:
    pass
