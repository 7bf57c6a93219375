"""The errors that are shown as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A setting, file or model is wrong. The message names cause and cure; the command exits with 2."""


class ServerError(Exception):
    """A model server, or a training process, failed in the middle of a run. The command exits with 1."""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` was most likely meant to be."""
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.0)
    return matches[0] if matches else None
