"""What the loop needs from a back end."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from rft.core.identity import derive_seed
from rft.core.types import Message


@dataclass(frozen=True)
class Constraint:
    """The form that a response must have."""

    kind: Literal["regex", "json", "options", "calls"]
    """`options` become a `regex` for each problem. `calls` follow the schemas of the prompt's tools."""
    spec: str = ""
    """The expression, the JSON Schema, or for `calls` a JSON list of the tools that are exempt."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """Every sampling value is stated here; none may come from the model's `generation_config.json`."""

    messages: list[Message]
    max_tokens: int
    n: int = 1
    temperature: float = 0.0
    """0 is greedy."""
    top_p: float = 1.0
    seed: int = 0
    constraint: Constraint | None = None
    """A server that is not vLLM ignores it."""
    scored: bool = False
    """Whether completions come with their likelihood. A server that is not vLLM gives none."""


@dataclass(frozen=True)
class Decoding:
    """How an answer is drawn when it is measured or served. By default it is greedy."""

    temperature: float = 0.0
    top_p: float = 1.0

    def request(self, messages: list[Message], max_tokens: int, constraint: Constraint | None) -> Request:
        """Seeded by the question, so that a served answer is the one that was measured."""
        return Request(
            messages=messages,
            max_tokens=max_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            seed=derive_seed(0, messages[-1]["content"]) if self.temperature else 0,
            constraint=constraint,
            scored=True,
        )


@dataclass(frozen=True)
class Completion:
    text: str
    finish: Literal["stop", "length", "overflow"] = "stop"
    """`overflow`: the prompt left no room for an answer, and nothing was sampled."""
    token_ids: tuple[int, ...] = ()
    """As sampled, the end-of-turn token included. Empty from a server that speaks text alone."""
    prompt_tokens: int = 0
    reported_tokens: int = 0
    """The length that a server gave in place of `token_ids`, hidden reasoning included."""
    log_likelihood: float | None = None
    """In nats, before any constraint or temperature."""

    @property
    def tokens(self) -> int:
        return len(self.token_ids) or self.reported_tokens


class Generator(Protocol):
    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        """Each request's index with its `n` completions, as they finish. Loads the model if need be."""

    def count_tokens(self, text: str) -> int:
        """The length of `text` to this model, without loading its weights."""

    def close(self) -> None:
        """Give up everything, child processes included. Generating again starts afresh."""


class Policy(Generator, Protocol):
    def stream(self, request: Request, write: Callable[[str], None]) -> Completion:
        """One completion, with `write` called on each new piece of its text."""

    def use(self, checkpoint: Path | None) -> None:
        """From now on answer with this checkpoint, or with the base model."""

    def release(self) -> None:
        """Make the trainer's device available. Generating again takes it back."""


@runtime_checkable
class Scoring(Protocol):
    """A policy that can say how likely it finds a response."""

    def log_likelihood(self, messages: list[Message], response: str) -> float | None:
        """In nats, for a prompt of text. None if it cannot say."""


@runtime_checkable
class Probed(Protocol):
    """A generator at someone else's address."""

    def probe(self, images: Sequence[str] = ()) -> None:
        """Ask once, and raise InputError if the address, name or key is wrong, or `images` are refused."""


@dataclass
class Listener:
    """Someone who waits for one completion."""

    write: Callable[[str], None] | None = None
    """Called on each new piece of its text."""
    gone: bool = False
    """Once true, the completion may be cut off."""


@runtime_checkable
class Batching(Protocol):
    """A generator that does one thing at a time, and so must be given concurrent requests together."""

    def stream_all(
        self, requests: Sequence[Request], listeners: Sequence[Listener]
    ) -> Iterator[tuple[int, Completion]]:
        """Each request's index with one completion, as they finish."""
