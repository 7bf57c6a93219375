"""A `Generator` that asks by writing a file, and stops the run until another file answers it.

All that it knows is in those files, so a run that is resumed decides the same.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rft.core.errors import InputError, WaitingForReplies
from rft.core.generation import Completion, Request
from rft.core.identity import digest
from rft.core.terminal import counted
from rft.models.generation.remote.batch_files import Exchange, Reply, exchanges_in
from rft.models.generation.remote.wire import (
    TOO_LONG,
    count_tokens,
    read_replies,
    refused_part,
    request_body,
)

# OpenAI's reasoning models refuse it, and all take `max_completion_tokens` in its place.
_NEVER_SENT = {"max_tokens"}
# So few are not worth another exchange.
_FEW, _SMALL_SHARE = 2, 0.1
# OpenAI's limits for a file.
_MOST_REQUESTS, _MOST_BYTES = 50_000, 200_000_000


class Batches:
    def __init__(self, model: str, folder: Path, resume_command: str, say: Callable[[str], None]) -> None:
        self._model = model
        self._folder = folder
        self._resume_command = resume_command
        self._say = say
        self.count_tokens = count_tokens

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        """Answers all, or raises `WaitingForReplies`."""
        sent = [replace(one, n=1) if one.temperature == 0 else one for one in requests]
        # Of the whole body, so that it stays when a part that the model refuses is left out.
        ids = [digest(request_body(self._model, one, _NEVER_SENT)) for one in sent]
        history = _History(self._folder)
        if unanswered := {id: one for id, one in zip(ids, sent, strict=True) if id not in history.answers}:
            history.require_replies(self._resume_command)
            for loss in history.losses(set(unanswered)):
                self._say(loss)
        if wanted := {id: one for id, one in unanswered.items() if id not in history.given_up}:
            exchange, unwanted = Exchange(self._folder, history.next_number), _NEVER_SENT | history.unwanted
            exchange.ask({id: request_body(self._model, one, unwanted) for id, one in wanted.items()})
            raise _waiting(exchange, self._resume_command)
        for index, (id, request) in enumerate(zip(ids, requests, strict=True)):
            yield index, self._completions(history.answers.get(id) or history.given_up[id], request)

    def close(self) -> None:
        pass

    def _completions(self, reply: Reply, request: Request) -> list[Completion]:
        completions = read_replies([reply.body], request.messages) if reply.body else []
        if request.temperature == 0:
            completions = completions[:1] * request.n
        if 0 < len(completions) < request.n:
            self._say(f"{self._model} gives fewer choices than `n` asks for. The others count as empty.")
        return (completions + [Completion("")] * request.n)[: request.n]


def require_replies(folder: Path, resume_command: str) -> None:
    """Raises unless the latest requests have replies that the run can go on with."""
    _History(folder).require_replies(resume_command)


class _History:
    """What the exchanges so far have come to."""

    def __init__(self, folder: Path) -> None:
        self._exchanges = exchanges_in(folder)
        self.next_number = max((one.number for one in self._exchanges), default=0) + 1
        self.answers: dict[str, Reply] = {}
        self.given_up: dict[str, Reply] = {}
        self.unwanted: set[str] = set()
        """The parts of a request that the model refuses."""
        self._failed_once: set[str] = set()
        self._lost: list[tuple[Exchange, list[str], str]] = []
        self._refusal = ""
        for exchange in self._exchanges:
            self.answers = {id: one for id, one in exchange.received.items() if not one.fault} | self.answers
            self._refusal = self._settle(exchange) if exchange.replies.exists() else ""

    def require_replies(self, resume_command: str) -> None:
        if self._exchanges and not self._exchanges[-1].replies.exists():
            raise _waiting(self._exchanges[-1], resume_command)
        if self._refusal:
            raise InputError(f"{self._refusal} Then: {resume_command}")

    def losses(self, ids: set[str]) -> Iterator[str]:
        """What became of these requests, the last time that they had no answer."""
        for exchange, lost, outcome in reversed(self._lost):
            if ids.intersection(lost):
                ids = ids.difference(lost)
                yield f"{_tally(exchange, lost)} {outcome}"

    def _settle(self, exchange: Exchange) -> str:
        """Decides on its requests that have no answer. Returns why its replies will not do, if so."""
        asked = exchange.asked
        if not (lost := [id for id in asked if id not in self.answers]):
            return ""
        if exchange.lines and not asked.keys() & exchange.received.keys():
            cause = "is another batch's" if exchange.received else "is not a batch's output"
            return f"{exchange.replies} {cause}. Put the replies to {exchange.requests.name} in its place."
        is_few, is_most = len(lost) <= max(_FEW, _SMALL_SHARE * len(asked)), 2 * len(lost) > len(asked)
        if is_most and (part := self._refused_part(exchange, lost)):
            self.unwanted.add(part)
            outcome = f"They are asked for again, without {part}."
        elif self._failed_once.issuperset(lost) or (is_few and not is_most):
            self.given_up |= {id: exchange.reply_to(id) for id in lost}
            outcome = "They count as empty replies."
        # One or two requests that always fail must not hold up the run for good.
        elif is_most and not (is_few and exchange.received):
            return (
                f"{_tally(exchange, lost)} Save the whole output there, or mend the cause and send the "
                f"requests again. To ask for the rest alone, delete {exchange.requests}."
            )
        else:
            self._failed_once.update(lost)
            outcome = "They are asked for once more."
        self._lost.append((exchange, lost, outcome))
        return ""

    def _refused_part(self, exchange: Exchange, lost: list[str]) -> str | None:
        """The one that most refusals name, unless it has been left out before."""
        parts = Counter[str | None]()
        for id in lost:
            if (reply := exchange.reply_to(id)).status in (400, 422):
                # The prompt alone may fit, and then the server's own limit is the lower one.
                is_long = TOO_LONG.search(reply.fault)
                parts[
                    "max_completion_tokens" if is_long else refused_part(reply.fault, exchange.asked[id])
                ] += 1
        named = (part for part, count in parts.items() if 2 * count > len(lost) and part not in self.unwanted)
        return next(named, None)


def _tally(exchange: Exchange, lost: list[str]) -> str:
    unreadable = exchange.lines.count(None)
    return (
        f"{exchange.replies} leaves {len(lost):,} of {counted(len(exchange.asked), 'request')} unanswered: "
        f"{exchange.causes(lost)}."
        + f" It is cut short or damaged: {counted(unreadable, 'line')} cannot be read."
        * bool(unreadable)
    )


def _waiting(exchange: Exchange, resume_command: str) -> WaitingForReplies:
    count = len(exchange.asked)
    is_large = count > _MOST_REQUESTS or exchange.requests.stat().st_size > _MOST_BYTES
    lines = [
        f"Waiting for the replies to {counted(count, 'request')}.",
        f"  1. Send {exchange.requests} to OpenAI's Batch API or `vllm run-batch`.",
        *["     It is too large for OpenAI: split it by lines, and join the outputs."] * is_large,
        f"  2. Save the output as {exchange.replies}",
        f"  3. {resume_command}",
    ]
    return WaitingForReplies("\n".join(lines), exchange.requests, exchange.replies)
