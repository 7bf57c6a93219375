"""A run's plan in words."""

import math
import re
import textwrap
from collections.abc import Iterator
from statistics import fmean

from rft.core.config.schema import Config
from rft.core.progress import noise_to
from rft.core.terminal import counted, first_notes
from rft.core.types import Example
from rft.loop.agreement import agreement
from rft.loop.build import check_model, load_problems
from rft.loop.forecast import forecast, trained_weights
from rft.loop.inheritance import with_inherited_settings
from rft.loop.inputs.further_data import FurtherData
from rft.loop.inputs.unasked import to_ask_about
from rft.loop.notice import what_leaves
from rft.loop.proposers.bounds import PracticeBounds
from rft.loop.schedule import SCHEDULES
from rft.loop.stages import definitions
from rft.memory.banks import bank_path
from rft.method.answering.answerer import FURTHER_TRIES, Answerer
from rft.models.generation import backends
from rft.runs.config.checks import refuse_idle_keys
from rft.runs.planning.grader_trial import MOST_LISTED, try_grader
from rft.runs.planning.judging import most_verdicts
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.settling import refuse_nothing_to_imitate
from rft.runs.results.display import describe_data
from rft.runs.results.tracking import check_tracker
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan
from rft.tasks.protocol import Audited

# A token stands in a file as its id and as its text.
_BYTES_PER_TOKEN, _BYTES_PER_RECORD = 12, 300


def dry_run(config: Config) -> Iterator[str]:
    """Raises InputError for whatever would stop the run."""
    run = RunFolder(config.run_dir)
    run.refuse_foreign()
    config = with_inherited_settings(config)
    refuse_idle_keys(config)
    check_tracker(config.tracker)
    problems = load_problems(config)
    splits = problems.splits
    yield from describe_data(splits)
    yield from first_notes(
        [*splits.notes, *FurtherData.read(config, splits).notes],
        "a run lists them all in data/notes.txt",
        MOST_LISTED,
    )
    yield from first_notes(
        list(_saved_queries(problems.everything)), "a run has them all in data/", MOST_LISTED
    )
    with problems:
        yield from agreement(config.task.verdicts, problems.task)
        yield from try_grader(problems)
        refuse_nothing_to_imitate(config, problems)
        if isinstance(problems.task, Audited):
            for finding, rows in problems.task.audit(problems.everything):
                yield finding
                yield from first_notes([f"  {row}" for row in rows], "mend these first", MOST_LISTED)
    if config.memory.bank:
        yield f"Memory: starts from {bank_path(config.memory.bank)}."
    with noise_to(None):
        limits = TokenLimits(config, problems, stored_plan(run) if run.has_begun() else None)
        backend = backends.pick_backend(config)
        if limits.chat:
            limits.chat.family.check(backend)
        slow = check_model(limits)
        lines = [
            *_prompt_report(limits),
            *limits.plan.lines(),
            *_work_report(config, limits, backend),
            *forecast(limits),
            *slow,
        ]
    yield from lines


def _saved_queries(examples: list[Example]) -> Iterator[str]:
    for one in examples:
        if re.search(r"(?i)sql:\d+$", one.origin):
            asked = [*(turn["content"] for turn in one.context if turn["role"] == "user"), one.question]
            yield f"  {one.origin}: {' -> '.join(asked)}"


def _prompt_report(limits: TokenLimits) -> Iterator[str]:
    train, context = limits.problems.splits.train, limits.chat.context_length if limits.chat else math.inf
    # The first that the run will not skip.
    example = train[min(range(len(train)), key=lambda index: limits.prompt_lengths[index] >= context)]
    messages = limits.problems.prompt_builder.bare(example)
    text = limits.chat.render(messages) if limits.chat else "\n".join(turn["content"] for turn in messages)
    yield f"\nThe prompt for {example.origin}:\n{textwrap.indent(text, '  | ', lambda _: True)}"
    if responses := limits.responses([example]):
        yield f"A correct response:\n{textwrap.indent(responses[0], '  | ')}\n"
    elif example.answer:
        yield f"Its reference, which the model never sees:\n{textwrap.indent(example.answer, '  > ')}\n"
    if limits.chat:
        lengths = limits.prompt_lengths
        yield (
            f"Prompts: {fmean(lengths):,.0f} tokens on average, {max(lengths):,} at most; answers up to "
            f"{limits.answer_tokens:,}; the model takes {limits.chat.context_length:,}."
        )
    yield from first_notes(limits.warnings(), "a run lists them all in data/notes.txt", MOST_LISTED)


def _work_report(config: Config, limits: TokenLimits, backend: str) -> Iterator[str]:
    """Upper bounds: as if every problem were failed in every round."""
    splits, sampling = limits.problems.splits, config.sampling
    rounds = config.last_round
    problems = rounds * min(len(splits.train), sampling.max_problems or len(splits.train))
    sampled = problems // rounds * sum(map(config.samples_in, range(1, rounds + 1)))
    yield f"\nPlanned, at most, over {counted(rounds, 'round')} on {backend}:"
    generated = records = calls = 0
    plan = limits.plan
    schedule, practice = SCHEDULES[plan.schedule], PracticeBounds(config, plan, problems // rounds)
    if limits.chat:
        arms = (1 + config.measures_memory) * (1 + config.trains + bool(config.from_run))
        # The start is validated too, and so is the memory that is delivered.
        validations = rounds + plan.starts_from_answers + config.measures_memory
        tries = 1 + FURTHER_TRIES * Answerer(limits.problems.task).may_revise
        stages = {
            "sample": sampled * sampling.n + practice.probed,
            **({"practice": practice.samples} if practice.samples else {}),
            "retry": schedule.most_retries(config, sampled, problems // rounds),
            "evaluate": arms
            * (
                len(splits.eval) * (tries + (config.evaluation.pass_at or 0))
                + validations * len(splits.validation) * tries
            ),
        }
        for stage, samples in stages.items():
            yield f"  {stage:<9}{samples:>11,} samples {samples * limits.answer_tokens:>14,} tokens"
        records = sum(stages.values())
        generated = records * limits.answer_tokens
    if config.has_reflector:
        calls, written = _reflector_work(limits, practice, sampled)
        yield (
            f"  {'reflect':<9}{calls:>11,} calls   {written:>14,} tokens, "
            f"reading up to {limits.reflection_prompt_tokens:,}, by {config.reflector.name or 'the policy'}"
        )
        generated += written
    # The judge also tries the data's own answers, so only the cap bounds its calls.
    verdicts = most_verdicts(config) if config.reflector.kind == "server" else None
    if limits.problems.kind.needs_judge:
        judged = records if verdicts is None else min(records, verdicts)
        yield f"  {'judge':<9}{judged:>11,} calls, by {config.reflector.name or 'the base model'}"
    # Each problem is also stored as a pair, a lesson with its vector, and a retrieval.
    disk = generated * _BYTES_PER_TOKEN + (records + 20 * (problems + practice.made)) * _BYTES_PER_RECORD
    if limits.plan.starts_from_answers:
        yield f"  {'start':<9}{problems // rounds:>11,} answers, trained on first"
    if practice.made:
        yield f"  {'make up':<9}{practice.made:>11,} practice problems"
    if config.trains and limits.chat:
        yield f"  {'train':<9}{(problems + practice.tried) * config.pairs.per_problem:>11,} new pairs"
        # A checkpoint per round, the delivered copy, and a snapshot with Adam's two moments.
        disk += (rounds + 4) * 4 * trained_weights(limits)
    yield f"  {'disk':<9}{disk / 1e6:>11,.0f} MB, roughly"
    yield from what_leaves(config, limits.problems, calls, verdicts)


def _reflector_work(limits: TokenLimits, practice: PracticeBounds, sampled: int) -> tuple[int, int]:
    """Calls, and the tokens of their replies. Under a cap, the longest replies are counted first."""
    config = limits.config
    reflected = sampled * config.reflects
    corrections = reflected * (SCHEDULES[limits.plan.schedule].most_reflector_calls(config) - 1)
    kinds = [
        (
            limits.reflection_tokens,
            reflected + practice.probed + definitions.most_calls(limits.problems, config),
        ),
        (limits.correction_tokens if corrections else 0, corrections),
        (limits.practice_tokens, practice.calls),
    ]
    cap, calls, tokens = config.reflector.most_calls, 0, 0
    for length, wanted in sorted(kinds, reverse=True):
        allowed = wanted if cap is None else min(wanted, config.last_round * cap - calls)
        calls, tokens = calls + allowed, tokens + allowed * length
    questions = len(to_ask_about(limits.problems.splits, config))
    return calls + questions, tokens + questions * limits.reflection_tokens
