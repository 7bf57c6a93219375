"""After the last round: deliver the best round, measure the arms once on held-out data, and sum up."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rft.core.arms import ARMS, BASE, DPO, PREVIOUS
from rft.core.disk.files import RecordStream, copy_folder
from rft.core.results import Accuracy, Comparison, PracticeMade, RoundResult, RunSummary, Start
from rft.core.types import Attempt, Reflection
from rft.loop.answering import add_confidence, answer_all, calibrate, sample_all
from rft.loop.context import RunContext
from rft.loop.transfer.named_sets import measure_other_sets
from rft.memory.store import Store
from rft.method.controls import copy_nearest
from rft.runs.advice import recommend
from rft.runs.results.evaluation import best_round, compare, measure, pass_at, possibly_mislabelled, slices
from rft.runs.store.inventory import MEMORY, RESULTS, VALIDATION, forget, update_inventory
from rft.tasks.presentation import Presentation

_STAGES = ("sample", "reflect", "retry", "train", "evaluate")
_NEAREST_COPY = "nearest_copy"

Arms = dict[str, tuple[Path | None, Presentation | None]]
"""Each arm's checkpoint, and how it is shown the memory."""


def reopen(context: RunContext) -> None:
    """Before a finished run gets more rounds, whose best one and memory the held-out set has not seen."""
    forget(context.run, RESULTS)
    context.run.set_summary_aside()
    for arm in ARMS.values():
        if arm.is_trained or arm.with_memory:
            context.run.arm(arm.name).remove()
            context.run.samples(arm.name).remove()
    shutil.rmtree(context.run.adapter, ignore_errors=True)


def conclude(context: RunContext, rounds: list[RoundResult]) -> RunSummary:
    run, splits = context.run, context.problems.splits
    start = run.round(0).result.get()
    trained = [result for result in (start, *rounds) if result and DPO.name in result.validation]
    best = best_round(trained)
    checkpoint = context.checkpoint_after(best.round if best else -1)
    if checkpoint and context.config.trains and not run.adapter.exists():
        copy_folder(checkpoint, run.adapter)

    arms = _arms(context, checkpoint) if context.policy else {}
    memory_head = Store(run.memory).head()
    measured = arms if splits.eval else {}
    held_out = _measure_held_out(context, measured, checkpoint)
    validation, validated = _measure_delivered(context, arms, rounds, best)
    if arms:
        # Where no round trained, an arm is another's twin.
        twins = {arm: validated.get(arm) or validated[ARMS[arm].untrained.name] for arm in arms}
        run.calibration.write(evidence := calibrate(context, twins))
        add_confidence(context, evidence, splits.eval, run)
    gains = {
        arm: compare(validated[BASE.name], own) for arm, own in validated.items() if not ARMS[arm].is_baseline
    }
    advice = recommend(validation, gains)
    if measured and context.plan.audits_answers and not run.arm(_NEAREST_COPY).exists():
        run.arm(_NEAREST_COPY).write(copy_nearest(splits, context.problems.task, context.memory.embedder))
    readable = _readable_answers(context, rounds) if context.plan.audits_answers else {}
    run.mislabelled.write(possibly_mislabelled(splits.train, readable))

    def against(control: str) -> dict[str, Comparison]:
        others = [arm for arm in measured if arm != control and run.arm(control).exists()]
        return {arm: compare(run.arm(control), run.arm(arm)) for arm in others}

    answers = {arm: run.arm(arm) for arm in measured}
    has_labels = context.problems.kind.few_answers
    written, read = _tokens(context, rounds)
    samples, copied = context.config.evaluation.pass_at, run.arm(_NEAREST_COPY)
    summary = RunSummary(
        run_dir=str(run.path),
        eval=held_out,
        against_base=against(BASE.name),
        validation=validation,
        validation_against_base=gains,
        recommended=advice.arm,
        reason=advice.reason,
        undecided=advice.undecided,
        best_round=max(1, best.round) if best else None,
        start=_as_start(start, delivered=best is start) if start else None,
        rounds=rounds,
        lessons=len(context.memory),
        memory_head=memory_head,
        possibly_mislabelled=sum(1 for _ in run.mislabelled),
        seconds=dict.fromkeys(_STAGES, 0.0) | run.seconds.read(),
        tokens=written,
        prompt_tokens=read,
        nearest_copy=measure(splits.eval, copied, context.problems.task) if copied.exists() else None,
        against_nearest_copy=against(_NEAREST_COPY),
        against_previous=against(PREVIOUS.name),
        pass_at={arm: pass_at(run.samples(arm), samples) for arm in measured} if samples else {},
        by_label=slices([one.answer for one in splits.eval], answers) if has_labels and measured else {},
        by_group=slices([one.group for one in splits.eval], answers) if measured else {},
    )
    summary = replace(summary, other_sets=measure_other_sets(context, summary) if arms else {})
    context.tracker.summary(summary)
    run.summary.write(summary)
    update_inventory(run, (*RESULTS, *MEMORY, *VALIDATION))
    return summary


def _as_start(result: RoundResult, delivered: bool) -> Start:
    return Start(
        rows=result.traces,
        validation=result.validation,
        delivered=delivered,
        reflections=result.asked,
        written=result.written,
        practice=result.practice,
    )


def _arms(context: RunContext, checkpoint: Path | None) -> Arms:
    config, weights = context.config, dict[str, Path | None](base=None)
    if earlier := context.checkpoint_after(-1):
        weights["earlier"] = earlier
    if config.trains:
        weights["trained"] = checkpoint
    return {
        arm.name: (weights[arm.weights], context.plan.presentation if arm.with_memory else None)
        for arm in ARMS.values()
        if arm.weights in weights and (config.measures_memory or not arm.with_memory)
    }


def _measure_held_out(context: RunContext, arms: Arms, loaded: Path | None) -> dict[str, Accuracy]:
    run, examples, scores = context.run, context.problems.splits.eval, dict[str, Accuracy]()
    for arm in sorted(arms, key=lambda arm: arms[arm][0] != loaded):
        # Where no round trained, an arm is another's twin.
        if twin := next((other for other in scores if arms[other] == arms[arm]), None):
            run.arm(arm).write(run.arm(twin))
        scores[arm] = answer_all(context, run.arm(arm), examples, *arms[arm], f"held-out {arm}")
        if samples := context.config.evaluation.pass_at:
            sample_all(context, run.samples(arm), examples, *arms[arm], f"pass@{samples} {arm}", samples)
    return {arm: scores[arm] for arm in arms}


def _measure_delivered(
    context: RunContext, arms: Arms, rounds: list[RoundResult], best: RoundResult | None
) -> tuple[dict[str, Accuracy], dict[str, RecordStream[Attempt]]]:
    """On validation data. The advice must be about the memory that is delivered, not an earlier one."""
    last, examples, scores, answers = rounds[-1], context.problems.splits.validation, {}, {}
    for arm in arms:
        source = best if ARMS[arm].is_trained else last if ARMS[arm].with_memory else rounds[0]
        if source is None and arms[arm][0] is None:
            continue
        if source is None or (ARMS[arm].with_memory and (source is not last or arm not in last.validation)):
            answers[arm] = context.run.round(last.round).validation(f"delivered-{arm}")
            scores[arm] = answer_all(context, answers[arm], examples, *arms[arm], f"validate {arm}")
        else:
            answers[arm] = context.run.round(source.round).validation(arm)
            scores[arm] = source.validation[arm]
    return scores, answers


def _tokens(context: RunContext, rounds: list[RoundResult]) -> tuple[dict[str, int], dict[str, int]]:
    """Generated and read, by stage."""
    folders = [context.run.round(number) for number in range(len(rounds) + 1)]
    streams: dict[str, list[Iterable[Attempt]]] = {
        "sample": [stream for folder in folders for stream in (folder.attempts, folder.practice_attempts)],
        "retry": [stream for folder in folders for stream in (folder.retries, folder.resamples)],
        "evaluate": list(context.run.measurements()),
    }
    written, read = Counter[str](), Counter[str]()
    for stage, stream in ((stage, stream) for stage, own in streams.items() for stream in own):
        prompt = None
        for one in stream:
            by, asked = "reflect" if one.aid == "correction" else stage, (one.example_id, one.aid, one.wave)
            written[by] += one.all_tokens or len(one.token_ids)
            read[by] += one.prompt_tokens * (asked != prompt)
            prompt = asked
    for folder in folders:
        calls: list[Reflection | PracticeMade] = [*folder.defined, *folder.reflections]
        for spent in (*calls, folder.practice_made.get() or PracticeMade()):
            written["reflect"] += spent.tokens
            read["reflect"] += spent.prompt_tokens
    stages = [stage for stage in _STAGES if stage != "train"]
    return {stage: written[stage] for stage in stages}, {stage: read[stage] for stage in stages}


def _readable_answers(context: RunContext, rounds: list[RoundResult]) -> dict[str, Counter[str | None]]:
    """Unaided ones. With lessons, a model copies a neighbour's answer whether or not it fits."""
    answers: dict[str, Counter[str | None]] = defaultdict(Counter)
    for result in rounds:
        folder = context.run.round(result.round)
        for attempt in (one for stream in (folder.attempts, folder.retries) for one in stream):
            if attempt.aid == "none" and attempt.grade.verdict in ("correct", "wrong"):
                answers[attempt.example_id][None if attempt.grade.correct else attempt.grade.extracted] += 1
    return answers
