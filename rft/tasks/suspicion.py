"""What a task can tell of a success beyond its grade, before it is taught."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from rft.core.types import Example


@dataclass(frozen=True)
class Suspicion:
    doubt: str = ""
    contenders: tuple[str, ...] = ()
    """The response, and then others that pass too, mean something else, and fit the question as well."""
    ignored: tuple[str, ...] = ()
    """The question's words that nothing in the response stands for."""


@runtime_checkable
class Suspicious(Protocol):
    """A task whose checker can pass different responses that cannot all be right."""

    def suspicion(
        self,
        example: Example,
        response: str,
        *,
        peers: Sequence[str] = (),
        trusted: Collection[str] = (),
        others: Sequence[Example] = (),
    ) -> Suspicion:
        """`peers` are this problem's successes, `trusted` any problem's, and `others` training problems."""
