"""A growing list of tokens as pieces of text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rft.core.generation import Completion, Request
from rft.core.tools.calls import tools_of
from rft.models.generation.chat import ChatFormat


@dataclass
class Pieces:
    """Calls `write` with what is new, holding back a character until all of its bytes have come."""

    chat: ChatFormat
    write: Callable[[str], None]
    request: Request
    _written: int = 0

    def update(self, tokens: Sequence[int]) -> None:
        # A call can be read only once it is whole.
        if not tools_of(self.request.messages):
            self._catch_up(self.chat.completion(tokens).text.rstrip("\ufffd"))

    def finish(self, completion: Completion) -> None:
        self._catch_up(completion.text)

    def _catch_up(self, text: str) -> None:
        if len(text) > self._written:
            self.write(text[self._written :])
            self._written = len(text)
