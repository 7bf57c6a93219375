"""What the loop needs from a task."""

from typing import Protocol

from rft.types import Example, Grade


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
        """A correct response in the format that `instruction` asks for, with the reference solution if any."""
