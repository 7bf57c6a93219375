"""Speaking to vLLM, whoever started it.

Text prompts and all answers travel as tokens, so the server cannot render them differently. A prompt with
images must take the chat route, and the tokens that the server makes of it are compared with the trainer's.
"""

import contextlib
import json
import math
import re
import secrets
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Request
from rft.core.progress import Progress
from rft.core.tools.calls import tools_of
from rft.core.types import Message, images_of
from rft.models.checkpoint import CheckpointFolder
from rft.models.generation.chat import ChatFormat, chat_turns
from rft.models.generation.constraining import structured_outputs
from rft.models.generation.pieces import Pieces
from rft.models.generation.remote.connection import Connection, RefusalError
from rft.models.generation.remote.parallel import in_parallel
from rft.models.generation.vision import has_vision
from rft.models.weights import is_adapter

ADAPTER_PREFIX = "rft-"
RENDERED_PROMPT = "rft_prompt"
"""The variable in which a server's chat template is offered the prompt as rft renders it."""

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
# In nats per token. An adapter that moves less than this cannot be told from bfloat16's rounding.
_PROBE_NOISE = 0.1
# Beyond this it is not rounding, but another model.
_MOST_NOISE = 0.5
_PROBE_TOLERANCE = 0.5
# Over other base weights an adapter acts otherwise, so it need only be nearer than no adapter would be.
_4BIT_TOLERANCE = 1.0
# A server that hangs must not hold up rft's exit.
_UNLOAD_SECONDS = 10
_TOO_LONG = re.compile(r"maximum (context|model) length")
_OVERFLOW = Completion("", "overflow")


@dataclass(frozen=True)
class Fit:
    """How a served adapter moves log-probabilities, against how it did in the trainer. In nats per token."""

    effect: float
    error: float
    inert: bool
    noise: float
    """How far the server's rounding is from the trainer's, without any adapter."""

    def within(self, tolerance: float) -> bool:
        return self.error <= tolerance * self.effect + max(_PROBE_NOISE, 2 * self.noise) and not self.inert


@dataclass(kw_only=True)
class VllmClient:
    connection: Connection
    chat: ChatFormat
    base: str
    """The server's name for the model without an adapter."""
    context_length: int
    concurrency: int
    seeded: bool
    """On a CPU, vLLM's engine dies on a seeded request whose prompt it encodes in two chunks."""
    checks_adapters: bool
    trained_in_4bit: bool
    image_cure: str
    on_cramped: Callable[[], None] = lambda: None
    """Called when the context leaves an answer less room than it may take."""
    _loaded: tuple[Path, str] | None = None

    def generate(self, served: str, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        prompts = [self._encode(request) for request in requests]
        # Neighbours in this order share the most, which suits the prefix cache.
        order = sorted(range(len(requests)), key=lambda i: (prompts[i], images_of(requests[i].messages)))
        sampled = in_parallel(
            lambda i: self._sample(served, requests[i], prompts[i]), order, self.concurrency
        )
        for index, completions in sampled:
            yield index, completions or [_OVERFLOW] * requests[index].n

    def stream(self, served: str, request: Request, write: Callable[[str], None]) -> Completion:
        pieces, prompt = Pieces(self.chat, write, request), self._encode(request)
        answers = self._sample(served, replace(request, n=1), prompt, pieces.update)
        completion = answers[0] if answers else _OVERFLOW
        pieces.finish(completion)
        return completion

    def score(self, served: str, tokens: Sequence[int]) -> list[float]:
        """The log-probability of every token but the first."""
        body = {"model": served, "prompt": tokens, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
        (reply,) = self.connection.replies("completions", body)
        scores = reply["choices"][0]["prompt_logprobs"]
        return [score[str(token)]["logprob"] for token, score in zip(tokens[1:], scores[1:], strict=True)]

    def serve(self, adapter: Path | None) -> str:
        """The name under which the server knows `adapter`, which is loaded and verified if need be."""
        if adapter is None:
            return self.base
        if self._loaded is None or self._loaded[0] != adapter:
            self.unload()
            # vLLM caches adapters, and prefixes computed with them, by name.
            self._loaded = adapter, f"{ADAPTER_PREFIX}{secrets.token_hex(8)}"
            try:
                self.connection.command(
                    "load_lora_adapter", {"lora_name": self._loaded[1], "lora_path": str(adapter.resolve())}
                )
                self._verify(adapter, self._loaded[1])
            except Exception:
                self.unload()
                raise
        return self._loaded[1]

    def unload(self) -> None:
        """A server that is gone, or has started again, holds nothing to unload."""
        if self._loaded:
            (_, name), self._loaded = self._loaded, None
            with contextlib.suppress(InputError, ServerError):
                self.connection.command("unload_lora_adapter", {"lora_name": name}, _UNLOAD_SECONDS)

    def fit(self, adapter: Path, served: str) -> Fit | None:
        """None for an adapter that has come without the trainer's probe."""
        if (probe := CheckpointFolder(adapter).probe.get()) is None:
            return None
        count, tokens = len(probe["base"]), [int(token) for token in probe["tokens"]]
        adapted, base = (self.score(name, tokens)[-count:] for name in (served, self.base))
        # Changes are compared, not values, since the trainer's base weights may be 4-bit.
        moved = [after - before for after, before in zip(adapted, base, strict=True)]
        trained = [after - before for after, before in zip(probe["adapted"], probe["base"], strict=True)]
        effect, error = math.hypot(*trained) / count**0.5, math.dist(moved, trained) / count**0.5
        noise = 0 if self.trained_in_4bit else min(math.dist(base, probe["base"]) / count**0.5, _MOST_NOISE)
        return Fit(effect, error, inert=bool(effect) and not any(moved), noise=noise)

    def _verify(self, adapter: Path, served: str) -> None:
        """An adapter whose module names do not match loads without an error, and without effect."""
        fit = self.fit(adapter, served) if self.checks_adapters else None
        if fit and not fit.within(_4BIT_TOLERANCE if self.trained_in_4bit else _PROBE_TOLERANCE):
            raise InputError(
                f"vLLM does not apply {adapter} as it was trained: it should move log-probabilities by "
                f"{fit.effect:.2f} and is off by {fit.error:.2f}. Go on with backend=transformers. "
                "If you know that this is rounding, set backend.check_adapter=false."
            )

    def _encode(self, request: Request) -> list[int]:
        prompt = self.chat.encode_prompt(request.messages)
        if len(prompt) + request.max_tokens > self.context_length:
            self.on_cramped()
        return prompt

    def _sample(
        self,
        served: str,
        request: Request,
        prompt: list[int],
        on_tokens: Callable[[list[int]], None] | None = None,
    ) -> list[Completion]:
        """No answers if the prompt leaves no room."""
        room = self.context_length - len(prompt)
        if room <= 0:
            return []
        # vLLM refuses several greedy samples, which would be equal anyway.
        copies, n = (request.n, 1) if request.temperature == 0 else (1, request.n)
        body = {
            "model": served,
            "n": n,
            "max_tokens": min(request.max_tokens, room),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "seed": request.seed if self.seeded else None,
            "stop_token_ids": sorted(self.chat.stops(tools_of(request.messages))),
            "return_token_ids": True,
            "stream": on_tokens is not None,
        }
        if request.scored:
            body["logprobs"] = True if images_of(request.messages) else 1
        if form := structured_outputs(request, self.chat):
            body["structured_outputs"] = form
        if images_of(request.messages):
            replies = self._with_images(request, prompt, body)
        else:
            replies = self.connection.replies("completions", body | {"prompt": prompt})
        answers: dict[int, list[int]] = {}
        scores: defaultdict[int, list[float]] = defaultdict(list)
        finished = 0
        for choice in (choice for reply in replies for choice in reply["choices"]):
            answers.setdefault(choice["index"], []).extend(choice.get("token_ids") or ())
            scores[choice["index"]] += _log_likelihoods(choice.get("logprobs") or {})
            finished += choice.get("finish_reason") in ("stop", "length")
            if on_tokens:
                on_tokens(answers[choice["index"]])
        if answers and finished != n:
            raise ServerError(f"{self.connection.who} gave up on a request. Run again to go on.")
        if not all(answers.values()):
            raise InputError(
                f"{self.connection.who} returns no token ids. The policy needs vLLM 0.32 or later."
            )
        tools = tools_of(request.messages)
        return [
            self.chat.completion(answers[index], len(prompt), tools, sum(own) if own else None)
            for index, own in sorted(scores.items())
        ] * copies

    def _with_images(self, request: Request, prompt: list[int], body: dict[str, Any]) -> Iterator[Any]:
        chat, who = self.chat, self.connection.who
        # Where transformers cannot run a model nothing is trained, and its tokens are only an estimate.
        exact = not chat.family.transformers_obstacle
        body = body | {
            "messages": chat_turns(chat.prepare(request.messages)),
            "chat_template_kwargs": chat.template_kwargs | {RENDERED_PROMPT: chat.render(request.messages)},
        }
        try:
            for reply in self.connection.replies("chat/completions", body):
                seen = reply.get("prompt_token_ids")
                if exact and seen and seen != prompt:
                    raise InputError(
                        f"{who} makes other tokens of a prompt with images than the trainer does "
                        f"({len(seen):,} against {len(prompt):,}). {self.image_cure}"
                    )
                yield reply
        except RefusalError as refusal:
            if refusal.status != 400:
                raise
            if exact or not _TOO_LONG.search(refusal.reason):
                raise InputError(f"{who} refuses images ({refusal.quote}). {self.image_cure}") from None


@dataclass(eq=False)
class ServedPolicy(ABC):
    """A policy on vLLM, whoever runs the server."""

    model: ModelSettings
    backend: BackendSettings
    chat: ChatFormat
    progress: Progress
    lora_rank: int | None

    def use(self, checkpoint: Path | None) -> None:
        self._adapter = checkpoint if is_adapter(checkpoint) else None
        self._weights = str(self.model.name if self._adapter else checkpoint or self.model.name)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        with self.ready() as (client, served):
            yield from client.generate(served, requests)

    def stream(self, request: Request, write: Callable[[str], None]) -> Completion:
        with self.ready() as (client, served):
            return client.stream(served, request, write)

    def log_likelihood(self, messages: list[Message], response: str) -> float | None:
        answer = self.chat.encode_answer(response)
        tokens = [*self.chat.encode_prompt(messages), *answer]
        with self.ready() as (client, served):
            fits = len(tokens) < client.context_length
            return sum(client.score(served, tokens)[-len(answer) :]) if fits else None

    def count_tokens(self, text: str) -> int:
        return self.chat.count_tokens(text)

    @abstractmethod
    def ready(self) -> contextlib.AbstractContextManager[tuple[VllmClient, str]]:
        """With the name under which the server knows the checkpoint in use."""


def _log_likelihoods(logprobs: dict[str, Any]) -> list[float]:
    """As the completions route has them, or the chat route."""
    return logprobs.get("token_logprobs") or [one["logprob"] for one in logprobs.get("content") or ()]


def lora_arguments(rank: int) -> list[str]:
    return ["--enable-lora", "--max-lora-rank", str(next(one for one in _LORA_RANKS if one >= rank))]


def image_arguments(chat: ChatFormat, max_images: int) -> list[str]:
    """vLLM takes no processor settings from a request, unless it is told to trust all of them."""
    if chat.vision is None or not max_images:
        # The tower is then not loaded, and its memory goes to the cache.
        return ["--language-model-only"] * has_vision(chat.config)
    # Memory is set aside for whatever is allowed.
    words = ["--limit-mm-per-prompt", json.dumps({"image": max_images, "video": 0})]
    if chat.vision.processor_kwargs:
        words += ["--mm-processor-kwargs", json.dumps(chat.vision.processor_kwargs)]
    return words
