"""Config to parts. What can be refused cheaply is refused first, and every part is closed at the end."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from rft.core.config.schema import Config
from rft.core.generation import Probed
from rft.core.progress import Progress, noise_to
from rft.core.terminal import first_notes
from rft.data.notes import read_page
from rft.data.splits import Splits, load_splits
from rft.loop.agreement import agreement
from rft.loop.context import PROBLEMS_PER_PART, RunContext
from rft.loop.feedback import fallbacks_answers, with_feedback
from rft.loop.inheritance import inherited_splits, take_over
from rft.loop.inputs.drills import with_drills
from rft.loop.inputs.fallback import with_fallbacks_answers
from rft.loop.inputs.further_data import FurtherData
from rft.loop.inputs.unasked import unasked_notes, with_written_questions
from rft.loop.inputs.worked import only_accepted, with_worked
from rft.loop.practice.edits import with_edits
from rft.memory.banks import bank_path, start_from_bank
from rft.memory.embedders import text as embedding
from rft.memory.embedders.vectors import try_embedder
from rft.memory.memory import Memory
from rft.method.setup import open_policy, open_reflector
from rft.models.generation import backends
from rft.models.generation.chat import ChatFormat
from rft.models.generation.remote.batches import require_replies
from rft.models.training.distribution import Distribution
from rft.models.training.protocol import Trainer
from rft.runs.config.checks import to_config
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems, row_needs
from rft.runs.planning.settling import refuse_nothing_to_imitate
from rft.runs.results.display import describe_data
from rft.runs.results.tracking import check_tracker
from rft.runs.store.damage import results_are_lost
from rft.runs.store.folder import RunFolder
from rft.runs.store.inventory import RESULTS, START, forget, update_inventory
from rft.runs.store.manifest import (
    as_first_asked,
    changed_settings,
    noting_faulty_template,
    open_run,
    stored_plan,
    stored_splits,
    stored_values,
)


@contextmanager
def build_context(config: Config, progress: Progress, stored: Splits | None = None) -> Iterator[RunContext]:
    """`stored` stands in for the data's files, which a run that is resumed no longer needs."""
    run = RunFolder(config.run_dir)
    run.refuse_foreign()
    is_under_way = run.batch.exists() and not run.summary.exists()
    if is_under_way and not changed_settings(to_config(stored_values(run)), config):
        require_replies(run.batch, run.resume_command)
    if run.has_untrained_start():
        _drop_changed_start(run, config)
    lost_results = run.manifest.exists() and results_are_lost(run)
    with ExitStack() as stack:
        problems = stack.enter_context(load_problems(config, stored))
        if config.memory.bank and not run.bank.exists():
            bank_path(config.memory.bank)
        check_tracker(config.tracker)
        refuse_nothing_to_imitate(config, problems)
        if not run.has_begun():
            for line in agreement(config.task.verdicts, problems.task):
                progress.say(line)
        further = FurtherData() if run.has_begun() else FurtherData.read(config, problems.splits)
        with progress.stage("loading libraries"), noise_to(None):
            backend = backends.pick_backend(config)
            limits = TokenLimits(config, problems, stored_plan(run) if run.has_begun() else None)
            notes = [*check_model(limits), *problems.splits.notes, *further.notes, *limits.warnings()]
            embedder = embedding.make_embedder(config.memory)
            if not run.rounds_begun():
                try_embedder(embedder, (one.images for one in problems.splits.train))

        policy = None
        if limits.chat:
            rank = config.lora.rank if config.lora.enabled and (config.trains or config.from_run) else None
            policy = open_policy(limits, backend, progress, log=run.vllm_log, lora_rank=rank)
            stack.callback(policy.close)
        if reflector := open_reflector(limits, policy, backend, progress, log=run.vllm_log):
            stack.callback(reflector.close)
        if isinstance(reflector, Probed) and not run.round(config.last_round).reflections.exists():
            # So that a wrong address, name or key costs no sampling.
            with progress.stage("trying the reflector"):
                reflector.probe(next((one.images for one in problems.splits.train if one.images), ()))

        stack.enter_context(run.locked())
        stack.enter_context(noise_to(run.log))
        stack.enter_context(noting_faulty_template(run))
        run_id = open_run(run, config, limits, notes)
        further.store(run)
        if lost_results:
            forget(run, RESULTS)
            run.set_summary_aside()
        splits = problems.splits
        progress.say(f"Run {run.path}: {config.model.name or 'logged outputs'} on {backend}.")
        progress.say(*describe_data(splits), *first_notes(notes, f"see {run.data_notes}"))

        memory = Memory.open(run.memory, create=True, embedder=embedder)
        _fill_from_bank(config.memory.bank, memory, run, splits, progress)
        if config.from_run:
            counts = take_over(limits, run, memory)
            progress.say(
                f"Building on {config.from_run}: {counts['lessons']:,} lessons, {counts['pairs']:,} pairs."
            )
        update_inventory(run, START)
        context = RunContext(
            config=config,
            problems=problems,
            limits=limits,
            run=run,
            run_id=run_id,
            progress=progress,
            memory=memory,
            policy=policy,
            reflector=reflector,
            trainer=make_trainer(config, limits.chat, progress) if config.trains and limits.chat else None,
            problems_per_part=PROBLEMS_PER_PART[backend],
            swaps_slowly=config.reflector.answers_later
            or (backend == "vllm" and config.reflector.kind == "model"),
        )
        stack.callback(context.tracker.close)
        yield with_written_questions(context)


def load_problems(config: Config, stored: Splits | None = None) -> Problems:
    run, needs = RunFolder(config.run_dir), row_needs(config.task)
    if stored is None and config.from_run and run.inherited.exists():
        stored = None if RunFolder(config.from_run).summary.exists() else stored_splits(run)
    if stored is not None:
        problems = as_first_asked(run, config, stored)
        problems.shortcuts.try_loading()
        return problems
    splits = inherited_splits(config, needs) if config.from_run else None
    splits, corrected = with_feedback(splits, config) if splits else (None, {})
    worked: dict[str, str] = {}
    if config.data.worked:
        splits, worked = with_worked(
            splits or load_splits(config.data, needs, bool(config.task.database)), config.data, needs
        )
    problems = as_first_asked(run, config, splits)
    with ExitStack() as on_error:
        on_error.enter_context(problems)
        problems.shortcuts.try_loading()
        if config.task.notes:
            definitions, said = read_page(config.task.notes)
            notes = [*said, *problems.splits.notes]
            problems = replace(
                problems, splits=replace(problems.splits, definitions=definitions, notes=notes)
            )
        if config.from_run:
            problems = replace(problems, splits=with_edits(problems, RunFolder(config.from_run)))
        for source, origins in (
            (f"The feedback of {config.from_run}", corrected),
            (f"data.worked={config.data.worked}", worked),
        ):
            if origins:
                problems = replace(
                    problems, splits=only_accepted(problems.splits, origins, problems.task, source)
                )
        if config.from_run:
            taught = with_fallbacks_answers(problems, RunFolder(config.from_run), fallbacks_answers(config))
            problems = replace(problems, splits=taught)
        problems = replace(problems, splits=with_drills(problems, config))
        on_error.pop_all()
    notes = [*unasked_notes(problems.splits, config), *problems.splits.notes]
    return replace(problems, splits=replace(problems.splits, notes=notes))


def check_model(limits: TokenLimits) -> list[str]:
    """Refuses one that cannot be trained, and says what will slow one that can."""
    config, chat = limits.config, limits.chat
    if chat is None or not config.trains:
        return []
    from rft.models.support import refuse_untrainable, slowdowns

    chat.family.check("transformers")
    refuse_untrainable(chat.config, config.model)
    Distribution.of(config.dpo)
    return list(slowdowns(chat.config, config.model))


def make_trainer(config: Config, chat: ChatFormat, progress: Progress) -> Trainer:
    with progress.stage("loading TRL"):
        from rft.models.training.dpo import DpoTrainer

    return DpoTrainer(config.model, config.lora, config.dpo, chat, progress)


def _drop_changed_start(run: RunFolder, config: Config) -> None:
    """One that has paid for replies is kept, and the change is refused as in any run that has begun."""
    before = to_config(stored_values(run))
    has_paid = before.reflector.is_remote and run.start_has_asked_reflector()
    if changed_settings(before, config) and not has_paid:
        with run.locked():
            run.drop_start()


def _fill_from_bank(
    bank: str | None, memory: Memory, run: RunFolder, splits: Splits, progress: Progress
) -> None:
    if bank and not run.bank.exists():
        held_out = {key for example in (*splits.validation, *splits.eval) for key in example.source_keys}
        copied, left_out = start_from_bank(bank, memory, held_out)
        run.bank.write({"copied": copied, "left_out": left_out})
        progress.say(
            f"Took {copied:,} lessons from {bank}; {left_out:,} about held-out problems were left out."
        )
