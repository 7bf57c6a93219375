"""The judge of `task=judge`: the model that the `reflector.*` keys name, without any training."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from platformdirs import user_state_path

from rft.core.config.model import BackendSettings
from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.generation import Completion, Generator, Request
from rft.core.identity import digest
from rft.models.generation.thinking import HOSTED_THINKING_TOKENS, THINKING_TOKENS
from rft.models.generation.turns import take_turn
from rft.tasks.judge import HostedJudge
from rft.tasks.prompted import Judge
from rft.tasks.verdicts import PaidVerdicts

_VERDICT_TOKENS = 256
_MOST_VERDICTS = 10_000


def judge_of(config: Config) -> Judge:
    """No weights load here."""
    reflector = config.reflector
    if reflector.kind == "server":
        return _hosted(config)
    from rft.models.generation.chat import ChatFormat
    from rft.models.generation.local.policy import TransformersPolicy

    model = config.reflector_model if reflector.kind == "model" else config.model
    model = replace(model, trust_remote_code=False)
    if not model.name:
        raise InputError("task=judge needs a model to grade. Name one with reflector=model or server.")
    chat = ChatFormat(model, "reflector.name" if reflector.kind == "model" else "model.name")
    tokens = reflector.max_tokens or _VERDICT_TOKENS + THINKING_TOKENS * chat.thinks
    policy = TransformersPolicy(model, BackendSettings(), chat, lambda _: None)
    return Judge(_LocalJudge(policy), tokens, chat.thinks)


def most_verdicts(config: Config) -> int | None:
    """How many a run may buy from a hosted judge."""
    cap = config.reflector.max_calls
    return _MOST_VERDICTS if cap == "auto" else cap


def _hosted(config: Config) -> HostedJudge:
    from rft.models.generation.remote.api_key import with_own_keys
    from rft.models.generation.remote.endpoint import Endpoint

    reflector, run = with_own_keys(config).reflector, Path(config.run_dir or os.devnull).expanduser()
    paid = PaidVerdicts(
        in_run=run / "verdicts.jsonl",
        before_run=user_state_path("rft") / "verdicts" / f"{digest(reflector.url)}.jsonl",
        # A run or a diagnosis begins with its manifest.
        has_run=lambda: any(run.glob("*.json")),
        cap=most_verdicts(config),
        # Measuring a finished run again is work of its own.
        counts_saved=not (run / "summary.json").exists(),
    )
    tokens = reflector.max_tokens or _VERDICT_TOKENS + HOSTED_THINKING_TOKENS
    endpoint = Endpoint(str(reflector.name), reflector, "reflector")
    return HostedJudge(endpoint, tokens, thinks=True, name=str(reflector.name), paid=paid)


class _LocalJudge:
    def __init__(self, model: Generator) -> None:
        self._model = model
        self.count_tokens, self.close = model.count_tokens, model.close

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        take_turn("judge", self.close)
        return self._model.generate(requests)
