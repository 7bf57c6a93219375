"""What the loop needs from a task."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from rft.core.generation import Constraint
from rft.core.types import Case, Check, Definition, Example, Grade, Tool

SANDBOX_LACKS = "The sandbox cannot run this"
"""Opens the feedback of an `unknown` that is a limit of a sound grader, and no sign of a broken one."""


class Task(Protocol):
    """How to ask a kind of problem, and how to grade a response."""

    @property
    def instruction(self) -> str:
        """What every problem shares. It becomes the system turn; an empty one is left out."""

    @property
    def reasoning(self) -> bool:
        """True if a response works its way to the answer, False if it is just the answer."""

    def ask(self, example: Example) -> str:
        """The user's turn for this problem."""

    def grade(self, example: Example, response: str) -> Grade:
        """Judge a finished response. Never raises or hangs on any text: a failure to judge is `unknown`."""

    def gold(self, example: Example) -> str:
        """A correct response in the format that `instruction` asks for, with any reference solution."""


@runtime_checkable
class Measured(Protocol):
    """A task with figures of its own beside accuracy."""

    def metrics(self, examples: Sequence[Example], grades: Sequence[Grade]) -> dict[str, float]:
        """Named figures from 0 to 1, given one grade for each example."""


@runtime_checkable
class HasConstraint(Protocol):
    """A task whose answers have a form that decoding can keep to."""

    def form(self, examples: Sequence[Example]) -> Constraint | None:
        """One that fits every answer of `examples`."""


@runtime_checkable
class HasTools(Protocol):
    """A task that offers tools."""

    tools: list[Tool]
    """For a problem that has none of its own."""

    def suits(self, example: Example, response: str) -> bool:
        """Whether a case with this response can be of use to the problem."""


@runtime_checkable
class Prefaced(Protocol):
    """A task that puts before each question what that one needs. It is no part of a problem or a case."""

    def preface(self, example: Example, cases: Sequence[Case]) -> str:
        """`cases` are those in the same prompt."""

    def background(self, example: Example) -> str:
        """The part of the preface that a reflector needs as it needs the instruction."""

    def learn(self, solved: Sequence[Example], definitions: Sequence[Definition]) -> None:
        """From the user's own training problems and definitions, what their words call for."""

    def sources(self) -> dict[str, Any] | None:
        """What prefaces are made from, as JSON, for a run to keep."""

    def restore(self, sources: dict[str, Any] | None) -> None:
        """Ask as the run did that kept these. With None it had no prefaces."""


@runtime_checkable
class Parallel(Protocol):
    """A task that grades many responses faster together."""

    def grade_all(self, responses: Iterable[tuple[Example, str]]) -> Iterator[Grade]:
        """In order. It may begin on the first while later ones are still being sampled."""


@runtime_checkable
class Inspectable(Protocol):
    """A task that can check a response before it is given as an answer."""

    def inspect(self, example: Example, response: str) -> Check:
        """`example` has no reference. Never raises or hangs on any text."""


@runtime_checkable
class Repairable(Protocol):
    """A task that can repair some wrong responses without a model."""

    def mends(self, example: Example, response: str) -> list[str]:
        """Responses that are worth checking in its place. They hold nothing of the reference."""


@runtime_checkable
class Reusable(Protocol):
    """A task in which a response with other names in it often answers another question."""

    def reuses(self, question: str, case: Case) -> list[str]:
        """The case's response, fitted to `question`."""


@runtime_checkable
class Audited(Protocol):
    """A task that can try its grader on the data, for `rft check`."""

    def audit(self, examples: Sequence[Example]) -> Iterator[tuple[str, list[str]]]:
        """Findings, each with a line for every row that it concerns."""


@runtime_checkable
class Closable(Protocol):
    """A task that grades in a worker process."""

    def close(self) -> None:
        """Stop the worker. Grading again starts a new one."""


def setting_of(task: Task, example: Example) -> str:
    """The instruction, with what it leaves to this problem's preface."""
    background = task.background(example) if isinstance(task, Prefaced) else ""
    return "\n\n".join(filter(None, (background, task.instruction)))


def preface_sources(task: Task) -> dict[str, Any] | None:
    return task.sources() if isinstance(task, Prefaced) else None


def restore_prefaces(task: Task, sources: dict[str, Any] | None) -> None:
    if isinstance(task, Prefaced):
        task.restore(sources)


def close_task(task: Task) -> None:
    if isinstance(task, Closable):
        task.close()


def grade_all(task: Task, responses: Iterable[tuple[Example, str]]) -> Iterator[Grade]:
    if isinstance(task, Parallel):
        return task.grade_all(responses)
    return (task.grade(example, response) for example, response in responses)
