"""Concurrent requests to the arms' models.

A model in this process answers in batches: requests that arrive during one make up the next, and each is
handed back as soon as it ends. A server does its own batching, and gets each request at once.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol, cast

from rft.core.generation import Batching, Completion, Listener, Policy, Request
from rft.core.types import user_turn
from rft.models.generation.remote.deadline import CalledOffError, called_off_when
from rft.models.generation.remote.endpoint import Endpoint
from rft.models.generation.remote.vllm import VllmPolicy
from rft.models.weights import is_adapter
from rft.serving.opening import ModelFolder
from rft.serving.server.batcher import Batcher

# vLLM does not start unless one sequence of the full length fits, and some models' is a million tokens.
_LONGEST_OWN_CONTEXT = 16_384
_TRIAL = Request(messages=[user_turn("Say OK.")], max_tokens=1)


@dataclass(frozen=True)
class _Ticket:
    arm: str
    request: Request
    listener: Listener


class Streaming(Protocol):
    def stream(self, request: Request, write: Callable[[str], None]) -> Completion: ...
    def close(self) -> None: ...


class Engine:
    def __init__(self, generators: Mapping[str, Streaming]) -> None:
        """`generators` are by arm. The first is the one to recommend."""
        self.arms = tuple(generators)
        self._generators = generators
        self._batcher = Batcher(self._in_batches)

    def submit(self, arm: str, request: Request, listener: Listener) -> Future[Completion]:
        ticket = _Ticket(arm, request, listener)
        if isinstance(self._generators[arm], Batching):
            return self._batcher.submit(ticket)
        future: Future[Completion] = Future()
        future.set_running_or_notify_cancel()
        # An executor's threads would hold up the exit until a silent server had answered.
        threading.Thread(target=self._alone, args=(ticket, future), daemon=True).start()
        return future

    def close(self) -> None:
        self._batcher.close()
        for generator in self._generators.values():
            generator.close()

    def _in_batches(self, tickets: list[_Ticket]) -> Iterator[tuple[int, Completion]]:
        """An arm at a time, since its prompts share the most."""
        for arm in dict.fromkeys(ticket.arm for ticket in tickets):
            places = [place for place, ticket in enumerate(tickets) if ticket.arm == arm]
            requests = [tickets[place].request for place in places]
            listeners = [tickets[place].listener for place in places]
            for index, completion in cast(Batching, self._generators[arm]).stream_all(requests, listeners):
                yield places[index], completion

    def _alone(self, ticket: _Ticket, future: Future[Completion]) -> None:
        def write(piece: str) -> None:
            if ticket.listener.gone:
                raise CalledOffError
            if ticket.listener.write:
                ticket.listener.write(piece)

        try:
            with called_off_when(lambda: ticket.listener.gone):
                completion = self._generators[ticket.arm].stream(ticket.request, write)
            future.set_result(completion)
        except CalledOffError:
            future.set_result(Completion("", "length"))
        except Exception as error:
            future.set_exception(error)


def open_engine(folder: ModelFolder, arms: list[str], hosted_model: str | None) -> Engine:
    """Returns once the first arm has answered. A server answers only in the arms that have its weights."""
    with ExitStack() as unless_ready:
        opened = _hosted(folder, arms, hosted_model) if hosted_model else _own(folder, arms)
        generators: dict[str, Streaming] = {}
        for arm, generator in opened:
            unless_ready.callback(generator.close)
            # Connecting and loading adapters are not for several threads at once.
            if not generators or not isinstance(generator, Batching):
                generator.stream(_TRIAL, lambda _: None)
            generators[arm] = generator
        unless_ready.pop_all()
    return Engine(generators)


def _hosted(folder: ModelFolder, arms: list[str], name: str) -> Iterator[tuple[str, Streaming]]:
    endpoint = Endpoint(name, folder.backend, "backend")
    return ((arm, endpoint) for arm in arms)


def _own(folder: ModelFolder, arms: list[str]) -> Iterator[tuple[str, Streaming]]:
    def whole_weights(arm: str) -> str:
        settings, checkpoint = folder.weights(arm)
        return str(checkpoint if checkpoint and not is_adapter(checkpoint) else settings.name)

    if folder.backend.name != "transformers":
        arms = [arm for arm in arms if whole_weights(arm) == whole_weights(arms[0])]
    policies: dict[object, Policy] = {}
    served: dict[str, Streaming] = {}
    # An owned vLLM must be started with the adapter, and then serves the base model too.
    for arm in sorted(arms, key=lambda arm: folder.weights(arm)[1] is None):
        settings, checkpoint = folder.weights(arm)
        first = next(iter(policies.values()), None)
        if (weights := (settings.name, checkpoint)) not in policies and isinstance(first, VllmPolicy):
            served[arm] = _WithoutAdapter(first)
            continue
        if weights not in policies:
            policies[weights] = folder.policy(arm, folder.limits(arm), _LONGEST_OWN_CONTEXT)
        served[arm] = policies[weights]
    return ((arm, served[arm]) for arm in arms)


@dataclass(frozen=True)
class _WithoutAdapter:
    policy: VllmPolicy

    def stream(self, request: Request, write: Callable[[str], None]) -> Completion:
        with self.policy.ready() as (client, _):
            return client.stream(client.base, request, write)

    def close(self) -> None:
        self.policy.close()
