"""A finished run's parts, put together again for `rft eval`, around other data or another task."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from rft.core.config.schema import Config, ReflectorSettings
from rft.core.errors import InputError
from rft.core.progress import Progress, noise_to
from rft.data.splits import Splits, subset
from rft.loop.context import PROBLEMS_PER_PART, RunContext
from rft.method.setup import adapter_rank, open_memory, open_policy
from rft.models.generation import backends
from rft.runs.config.inheriting import on_top_of, values_of
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.other_rows import beside_run, covering, read_other
from rft.runs.planning.problems import row_needs
from rft.runs.store.answer_settings import AnswerSettings
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan, stored_splits
from rft.runs.store.trust import refuse_strange_code
from rft.tasks.kinds import kind_of

_ALLOWED = (
    "data.",
    "task.",
    "backend.",
    "sampling.max_tokens",
    "model.device",
    "model.dtype",
    "model.max_images",
)
_FOR_TRAINING = ("data.train", "data.validation")


def check_changes(changes: Mapping[str, Any]) -> None:
    for key in changes:
        if not key.startswith(_ALLOWED) or key.startswith(_FOR_TRAINING):
            raise InputError(
                f"`rft eval` cannot change {key}. Name the data with data.eval=FILE, or see its --help."
            )


@contextmanager
def context_elsewhere(
    run: RunFolder, stored: Config, changes: Mapping[str, Any], progress: Progress
) -> Iterator[tuple[RunContext, list[str]]]:
    """The parts, whose held-out set is the new one, and the notes on that set."""
    recipe = AnswerSettings.of(run, stored)
    config = _changed(stored, recipe, changes)
    refuse_strange_code(run, config, changes)
    splits, notes = _splits(run, config, changes, recipe.task if recipe.keeps_task(changes) else None)
    with ExitStack() as stack:
        problems = stack.enter_context(recipe.graded(config, splits))
        if problems.task.instruction != recipe.instruction:
            notes.append(f"The instruction differs from the run's: {problems.task.instruction!r}")
        stack.enter_context(noise_to(None))
        backend = backends.pick_backend(config)
        config = replace(config, backend=replace(config.backend, name=backend))
        limits = TokenLimits(config, problems, reflects=False if problems.kind.needs_judge else None)
        limits.plan = limits.plan.answering_like(stored_plan(run))
        notes += dict.fromkeys(limits.warnings())
        memory = open_memory(run.path, config)
        policy = open_policy(limits, backend, progress, log=run.vllm_log, lora_rank=adapter_rank(config, run))
        stack.callback(policy.close)
        context = RunContext(
            config=config,
            problems=problems,
            limits=limits,
            run=run,
            run_id=run.manifest.read()["id"],
            progress=progress,
            memory=memory,
            policy=policy,
            reflector=None,
            trainer=None,
            problems_per_part=PROBLEMS_PER_PART[backend],
        )
        yield context, notes


def _changed(stored: Config, recipe: AnswerSettings, changes: Mapping[str, Any]) -> Config:
    backend = stored.backend
    if changes.get("backend.name", "server") != "server":
        backend = replace(backend, url=None)
    reflector = stored.reflector if kind_of(stored.task.name).needs_judge else ReflectorSettings()
    start = replace(recipe.as_basis(stored, changes), backend=backend, reflector=reflector)
    return on_top_of(values_of(start), recipe.without_same_task(changes))


def _splits(
    run: RunFolder, config: Config, changes: Mapping[str, Any], task: str | None
) -> tuple[Splits, list[str]]:
    """`task` is the run's, or None under another."""
    settings, own = config.data, stored_splits(run)
    if "data.eval" not in changes:
        if idle := [
            key for key in changes if key.startswith("data.") and key not in ("data.eval_limit", "data.seed")
        ]:
            raise InputError(f"{idle[0]} has no effect on the run's own held-out set. Add data.eval=FILE.")
        if not own.eval:
            raise InputError(f"{run.path} has no held-out problems. Name some with data.eval=FILE.")
        examples = subset(own.eval, settings.eval_limit, settings.seed)
        whole = replace(own, validation=[*own.validation, *own.eval], eval=examples)
        return whole if task else covering(examples, own, None), []
    if settings.eval is None:
        raise InputError("data.eval is null. Name a file, or leave it out for the run's held-out set.")
    source = read_other(settings.eval, settings, changes, row_needs(config.task))
    source = beside_run(source, own, run.rows_beside_data(), task)
    splits = covering(source.examples, own, task)
    examples = subset(source.examples, settings.eval_limit, settings.seed)
    return replace(splits, eval=examples), [*source.notes, *source.problems]
