"""Choosing the next token. Each sample has its own random stream, so batching cannot change it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch

from rft.core.generation import Request
from rft.core.identity import derive_seed
from rft.models.generation.constraining import mask


@dataclass
class Sample:
    """One response being written."""

    request: Request
    rng: random.Random
    tokens: list[int] = field(default_factory=list)
    on_token: Callable[[], None] = lambda: None
    matcher: Any = None
    """Knows which tokens the request's constraint allows next."""
    log_likelihoods: list[float] = field(default_factory=list)
    """Of each token, if the request is scored."""

    @property
    def log_likelihood(self) -> float | None:
        # Plain `generate` goes on picking for a sample that has ended.
        return sum(self.log_likelihoods[: len(self.tokens)]) if self.request.scored else None

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if self.matcher is not None:
            self.matcher.consume_token(token)
        self.on_token()


@dataclass
class Job:
    """A request with its encoded prompt and its samples."""

    index: int
    prompt: list[int]
    max_tokens: int
    samples: list[Sample]

    @property
    def request(self) -> Request:
        return self.samples[0].request

    @classmethod
    def of(cls, index: int, request: Request, prompt: list[int], room: int) -> "Job":
        streams = [random.Random(derive_seed(request.seed, number)) for number in range(request.n)]
        return cls(index, prompt, min(request.max_tokens, room), [Sample(request, rng) for rng in streams])


def pick_tokens(logits: torch.Tensor, rows: Sequence[Sequence[Sample]]) -> list[list[int]]:
    """A token for each sample of each row of `logits`. The samples of a row belong to one request."""
    requests = [samples[0].request for samples in rows]
    allowed = mask(logits, [samples[0].matcher for samples in rows])
    greedy = [request.temperature == 0 for request in requests]
    best = allowed.argmax(-1).tolist() if any(greedy) else []
    drawn = [] if all(greedy) else _draw(allowed, requests, rows)
    picks = [
        [best[row]] * len(samples) if greedy[row] else drawn[row][: len(samples)]
        for row, samples in enumerate(rows)
    ]
    if any(request.scored for request in requests):
        places = [row for row, samples in enumerate(rows) for _ in samples]
        scores = logits.float().log_softmax(-1)[places, [*chain(*picks)]].tolist()
        for sample, score in zip(chain(*rows), scores, strict=True):
            sample.log_likelihoods.append(score)
    return picks


def _draw(logits: torch.Tensor, requests: list[Request], rows: Sequence[Sequence[Sample]]) -> list[list[int]]:
    def column(values: list[float]) -> torch.Tensor:
        return torch.tensor(values, device=logits.device)[:, None]

    weights = (logits.float() / column([request.temperature or 1.0 for request in requests])).softmax(-1)
    if any(request.top_p < 1 for request in requests):
        ranked, order = weights.sort(-1, descending=True)
        outside = ranked.cumsum(-1) - ranked >= column([request.top_p for request in requests])
        weights.scatter_(-1, order, ranked.masked_fill_(outside, 0))
    cumulative = weights.cumsum_(-1)
    width = max(map(len, rows))
    # 1 - random() is never 0, which would pick a first token of no weight.
    draws = [[1 - sample.rng.random() for sample in row] + [1.0] * (width - len(row)) for row in rows]
    targets = torch.tensor(draws, device=logits.device) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, targets).clamp_(max=logits.shape[-1] - 1).tolist()
