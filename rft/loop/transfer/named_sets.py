"""`evaluation.sets`: checked before a run begins, and measured after its last round."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from rft.core.config.schema import Config, ReflectorSettings
from rft.core.errors import InputError
from rft.core.progress import noise_to
from rft.core.results import Accuracy, RunSummary
from rft.core.types import Example
from rft.data.sources import read_source
from rft.data.splits import Splits
from rft.loop.context import RunContext
from rft.loop.transfer.measuring import measure_transfer
from rft.method.setup import adapter_rank, open_policy
from rft.models.generation import backends
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.other_rows import covering, in_context, unseen
from rft.runs.planning.problems import Problems, row_needs
from rft.runs.store.folder import RunFolder


def measure_other_sets(context: RunContext, summary: RunSummary) -> dict[str, dict[str, Accuracy]]:
    """Each with a task and a plan of its own, so that no set changes how the run's own rows are asked."""
    config, scores = replace(context.config, reflector=ReflectorSettings()), {}
    config = replace(
        config, sampling=replace(config.sampling, constrain="auto" if context.plan.form else False)
    )
    if config.task.instruction_file:  # it may have been edited while the run went on
        task = replace(config.task, instruction=context.problems.task.instruction, instruction_file=None)
        config = replace(config, task=task)
    for name in config.evaluation.sets:
        examples = list(context.run.other_set(name))
        problems = _problems(config, context.problems.splits, examples)
        with problems, _context_for(TokenLimits(config, problems), context) as there:
            asked = problems.task.instruction
            notes = [f"The instruction differs from the run's: {asked!r}"] * (
                asked != context.problems.task.instruction
            )
            scores[name] = measure_transfer(there, summary, name, examples, notes).eval
    return scores


def read_set(source: str, config: Config, splits: Splits) -> tuple[list[Example], list[str]]:
    """Whatever would stop its measurement is refused now, and not after the last round."""
    read = read_source(source, "eval", replace(config.data, eval=source), row_needs(config.task))
    examples = unseen(
        in_context(read.examples, splits, config.task.name),
        [*splits.earlier, *splits.train, *splits.validation],
        RunFolder(config.from_run).rows_beside_data() if config.from_run else [],
    )
    if not examples:
        raise InputError("every row is a training or validation row. Give others.")
    with _problems(config, splits, examples) as problems, noise_to(None):
        alone = replace(problems, splits=Splits(train=examples))
        warnings = TokenLimits(replace(config, reflector=ReflectorSettings()), alone).warnings()
    origins = tuple(example.origin for example in examples)
    count = len(read.examples) - len(examples)
    left_out = [f"{count:,} rows are left out, as they are training or validation rows."] * bool(count)
    skipped = [warning for warning in warnings if warning.startswith(origins)]
    return examples, [*read.notes, *left_out, *read.problems, *skipped]


def _problems(config: Config, own: Splits, examples: list[Example]) -> Problems:
    return Problems.of(config, covering(examples, own, config.task.name))


@contextmanager
def _context_for(limits: TokenLimits, context: RunContext) -> Iterator[RunContext]:
    """vLLM reserved room for the run's own prompts, so longer ones need it started again."""
    limits.plan = limits.plan.answering_like(context.plan)
    config, there = context.config, replace(context, problems=limits.problems, limits=limits)
    if backends.pick_backend(config) != "vllm" or limits.context_length <= context.limits.context_length:
        yield there
        return
    assert context.policy is not None
    context.policy.close()
    rank = adapter_rank(config, context.run)
    log = context.run.vllm_log
    with closing(open_policy(limits, "vllm", context.progress, log=log, lora_rank=rank)) as policy:
        yield replace(there, policy=policy)
