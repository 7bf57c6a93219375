"""A growing list of tokens as pieces of text."""

from collections.abc import Callable, Sequence

from rft.core.generation import Completion
from rft.models.generation.chat import ChatFormat


class Pieces:
    """Calls `write` with what is new, holding back a character until all of its bytes have come."""

    def __init__(self, chat: ChatFormat, write: Callable[[str], None]) -> None:
        self._chat = chat
        self._write = write
        self._written = 0

    def update(self, tokens: Sequence[int]) -> None:
        self._catch_up(self._chat.completion(tokens).text.rstrip("\ufffd"))

    def finish(self, completion: Completion) -> None:
        self._catch_up(completion.text)

    def _catch_up(self, text: str) -> None:
        if len(text) > self._written:
            self._write(text[self._written :])
            self._written = len(text)
