"""The model under examination and its judge, with their token limits. No weights load here."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from rft.core.config.schema import Config
from rft.core.generation import Generator, Probed
from rft.core.progress import Progress
from rft.memory.memory import Memory
from rft.method.retrieval import Retriever
from rft.method.setup import make_retriever, open_policy, open_reflector
from rft.models.generation import backends
from rft.models.generation.journal import Journalled
from rft.models.generation.remote.api_key import with_own_keys
from rft.models.generation.remote.endpoint import Endpoint
from rft.runs.diagnoses.folder import DiagnosisFolder
from rft.runs.diagnoses.records import Answer
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.runs.planning.settling import thinking_tokens
from rft.runs.store.folder import RunFolder

_REPLY_TOKENS = 16
# A revision may open with a few words before a short answer.
_PREAMBLE_TOKENS = 48
_QUESTION_TOKENS = 192


@dataclass(frozen=True, kw_only=True)
class Models:
    limits: TokenLimits
    backend: str
    subject: Generator
    judge: Generator | None
    answer_tokens: int
    reply_tokens: int
    judge_tokens: int
    untried: Sequence[Probed]

    def retriever(self, store: Path) -> Retriever:
        retriever = make_retriever(self.limits, Memory.open(store), self.subject.count_tokens)
        most = self.limits.config.model.max_images
        return retriever if self.limits.chat else replace(retriever, max_images=most)


def make_models(
    config: Config,
    problems: Problems,
    given: Sequence[Answer],
    folder: DiagnosisFolder,
    progress: Progress,
    stack: ExitStack,
) -> Models:
    """`stack` closes them."""
    settings, reflector = config.diagnose, config.reflector
    # A run's adapter goes to the user's server as it does in training. Any other server is spoken to in text.
    hosted = config.backend.name == "server" and settings.run is None
    backend = backends.pick_backend(config)
    limits = TokenLimits(
        replace(config, model=replace(config.model, name=None)) if hosted else config,
        replace(
            problems, splits=replace(problems.splits, train=problems.splits.eval, validation=[], eval=[])
        ),
        reflects=settings.judge,
        remembers=True,
    )
    answer_tokens = limits.answer_tokens
    if config.sampling.max_tokens is None:
        answer_tokens += thinking_tokens(None) if hosted else _PREAMBLE_TOKENS * (not problems.task.reasoning)
    reply_tokens = settings.reply_tokens or _REPLY_TOKENS + thinking_tokens(limits.chat)
    judge_tokens = reflector.max_tokens or _REPLY_TOKENS + thinking_tokens(limits.reflector_chat)

    subject: Generator
    if limits.chat is None:
        subject = Endpoint(str(config.model.name), with_own_keys(config).backend, "backend")
    else:
        # Numbering the steps lengthens an answer.
        shown = 2 * max(answer_tokens, *(limits.chat.count_tokens(answer.response) for answer in given), 0)
        needed = limits.context_length + shown + _QUESTION_TOKENS + reply_tokens
        adapter = _adapter(settings.run)
        subject = policy = open_policy(
            limits,
            backend,
            progress,
            log=folder.vllm_log,
            lora_rank=config.lora.rank if adapter and config.lora.enabled else None,
            context_length=min(needed, limits.chat.context_length),
        )
        policy.use(adapter)
    stack.callback(subject.close)

    judge = open_reflector(limits, subject, backend, progress, log=folder.vllm_log)
    if judge:
        stack.callback(judge.close)
    asked: list[object] = [subject] if judge is subject else [subject, judge]
    untried = [one for one in asked if isinstance(one, Probed)]
    if judge and (hosted if judge is subject else reflector.kind == "server"):
        judge = Journalled(judge, folder.paid_replies)
    return Models(
        limits=limits,
        backend=backend,
        subject=Journalled(subject, folder.paid_replies) if hosted else subject,
        judge=judge,
        answer_tokens=answer_tokens,
        reply_tokens=reply_tokens,
        judge_tokens=judge_tokens,
        untried=untried,
    )


def _adapter(run: str | None) -> Path | None:
    """None also for a run in which no round trained."""
    return adapter if run and (adapter := RunFolder(run).adapter).exists() else None
