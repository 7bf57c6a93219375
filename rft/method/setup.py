"""Opening what the method works with: the policy, the reflector and the memory. No weights load here."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rft.core.config.model import ModelSettings
from rft.core.config.schema import Config
from rft.core.generation import Generator, Policy
from rft.core.progress import Progress
from rft.core.types import shown_images
from rft.memory.embedders import text as embedding
from rft.memory.memory import Memory
from rft.method.retrieval import Retriever
from rft.models.generation import backends
from rft.models.generation.remote.api_key import with_own_keys
from rft.models.generation.remote.batches import Batches
from rft.runs.planning.limits import TokenLimits
from rft.runs.store.folder import RunFolder

_COUNTED_CASES = 4096


def open_policy(
    limits: TokenLimits,
    backend: str,
    progress: Progress,
    *,
    log: Path,
    lora_rank: int | None,
    context_length: int | None = None,
) -> Policy:
    """By default it has room for the longest sequence of `limits`."""
    assert limits.chat is not None
    model = limits.config.model
    if model.quantization and not limits.plan.sampled_in_4bit:
        model = replace(model, quantization=None)
    return backends.make_policy(
        _for_the_data(model, limits),
        replace(with_own_keys(limits.config).backend, name=backend),
        limits.chat,
        progress,
        context_length=context_length or limits.context_length,
        lora_rank=lora_rank,
        log=log,
    )


def open_reflector(
    limits: TokenLimits, policy: Generator | None, backend: str, progress: Progress, *, log: Path
) -> Generator | None:
    """The policy itself, a server, batches or another local model; None where nothing reflects."""
    config = limits.config
    if not limits.reflects:
        return None
    if config.reflector.kind == "server":
        from rft.models.generation.remote.endpoint import Endpoint

        return Endpoint(str(config.reflector.name), with_own_keys(config).reflector, "reflector")
    if config.reflector.kind == "batch":
        run = RunFolder(config.run_dir)
        return Batches(str(config.reflector.name), run.batch, run.resume_command, progress.say)
    if config.reflector.kind == "self" or limits.reflector_chat is None:
        return policy
    if backend == "server":
        # The user's server holds the policy alone.
        backend = backends.pick_backend(replace(config, backend=replace(config.backend, name="auto")))
    return backends.make_policy(
        _for_the_data(config.reflector_model, limits),
        replace(config.backend, name=backend),
        limits.reflector_chat,
        progress,
        context_length=limits.reflection_length,
        lora_rank=None,
        log=log,
    )


def _for_the_data(model: ModelSettings, limits: TokenLimits) -> ModelSettings:
    """With no room for images where none can come."""
    config, examples = limits.config, limits.problems.everything
    has_other_sources = config.memory.bank or config.from_run or config.diagnose.run or config.evaluation.sets
    is_text = examples and not has_other_sources and not any(map(shown_images, examples))
    return replace(model, max_images=0) if is_text else model


def adapter_rank(config: Config, run: RunFolder) -> int | None:
    """None unless some arm has an adapter. A run that trains nothing may still have the arm `previous`."""
    has_weights = run.adapter.exists() or run.earlier_checkpoint.exists()
    return config.lora.rank if config.lora.enabled and has_weights else None


def open_memory(folder: Path, config: Config) -> Memory:
    """Under the store's own embedder, which a user may have changed since the run."""
    store = RunFolder(folder).memory
    own = Memory.open(store).embedder
    settings = replace(config.memory, embedder=own.name, image_embedder=embedding.image_embedder_of(own))
    return Memory.open(store, embedder=embedding.make_embedder(settings))


def make_retriever(limits: TokenLimits, memory: Memory, count_tokens: Callable[[str], int]) -> Retriever:
    config, chat = limits.config, limits.chat
    return Retriever(
        memory=memory,
        task=limits.problems.task,
        count_tokens=functools.lru_cache(_COUNTED_CASES)(count_tokens),
        max_tokens=limits.memory_tokens,
        min_similarity=config.memory.min_similarity,
        count_image_tokens=functools.cache(chat.count_image_tokens) if chat else lambda _: 0,
        max_images=config.model.max_images if chat and chat.vision else 0,
        random_seed=config.seed if config.traits.retrieves_at_random else None,
        fixed=bool(config.traits.fixed_cases),
    )
