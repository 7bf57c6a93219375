"""The errors that are shown as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# Not a context variable, since errors are also raised in worker threads.
_own_names: list[Mapping[str, str]] = [{}]


class InputError(Exception):
    """A setting, file or model is wrong. The message names cause and cure; the command exits with 2."""


class ServerError(Exception):
    """A model server, or a training process, failed in the middle of a run. The command exits with 1."""


class WaitingForReplies(Exception):
    """With `reflector=batch`, the run goes on once the file `replies` answers `requests`. It exits with 3."""

    def __init__(self, message: str, requests: Path, replies: Path) -> None:
        super().__init__(message, requests, replies)
        self.requests, self.replies = requests, replies

    def __str__(self) -> str:
        return self.args[0]


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` was most likely meant to be."""
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.0)
    return matches[0] if matches else None


def key(name: str) -> str:
    """A config key, for a message, as the caller knows it."""
    return _own_names[-1].get(name, name)


@contextmanager
def keys_known_as(names: Mapping[str, str]) -> Iterator[None]:
    """For a command or class that has flags or arguments in place of the config's keys."""
    _own_names.append(names)
    try:
        yield
    finally:
        _own_names.remove(names)


@contextmanager
def explained(failure: str, cure: str) -> Iterator[None]:
    """An OSError becomes an InputError, with the system's reason between these two."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror}. {cure}") from None
