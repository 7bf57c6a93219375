"""A round's files, counted."""

from collections import Counter, defaultdict
from statistics import fmean

from rft.core.arms import ARMS
from rft.core.results import Fixes, RoundResult
from rft.core.types import SOURCES, Example
from rft.method.sampling import by_problem, failures, solved
from rft.models.checkpoint import CheckpointFolder
from rft.runs.planning.problems import Problems
from rft.runs.results.evaluation import measure
from rft.runs.store.folder import RoundFolder

_CURES = {
    "no_correct_answer": "no response was correct; raise sampling.n, or give some in data.worked",
    "only_truncated": "every failure was cut off; raise sampling.max_tokens, or set pairs.truncated=true",
    "too_long": "the pairs were too long; raise dpo.max_length",
    "cites_lesson": "the correct responses cited their lessons; try memory.form=turns memory.written=false",
    "control_tokens": "the responses held control tokens; lower sampling.temperature",
    "unbalanced": "there was a correct response but no readable wrong one; raise sampling.n",
    "passes_check": "the check found nothing amiss in the mistakes; raise sampling.n",
    "grader_refuses_trace": "the grader refused the trace; make it read the answer inside <output>",
}


def tally_round(number: int, files: RoundFolder, examples: list[Example], problems: Problems) -> RoundResult:
    verdicts: Counter[str] = Counter()
    outcomes: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    reflected = files.reflections.exists()
    waves = files.exploration.get()
    streams = (by_problem(examples, file) for file in (files.attempts, files.retries))
    for attempts, retries, reflections in zip(*streams, by_problem(examples, files.reflections), strict=True):
        verdicts.update(attempt.grade.verdict for attempt in attempts)
        if failures(attempts) and not solved(attempts):
            aided = [retry for retry in retries if retry.aid in ("lesson", "reflection")]
            unaided = solved(retry for retry in retries if retry.aid == "none")
            # Without a memory, as in plain DPO, the unaided samples are the retry.
            error_type = reflections[0].error_type if reflections else ""
            on_retry = solved(retries) if waves else solved(aided) if reflected else unaided
            outcomes[error_type].append((on_retry, unaided))
    overall = _fixes([outcome for own in outcomes.values() for outcome in own])

    screened = Counter(reflection.screened for reflection in files.reflections)
    shapes = [(pair.source, len(pair.chosen_token_ids), len(pair.rejected_token_ids)) for pair in files.pairs]
    sources = Counter(source for source, _, _ in shapes)
    log = CheckpointFolder(files.checkpoint).log
    return RoundResult(
        round=number,
        problems=len(examples),
        samples=verdicts.total(),
        verdicts=dict(verdicts),
        unsolved=overall.unsolved,
        solved_on_retry=overall.solved_on_retry,
        solved_on_resampling=waves.control.solved
        if waves and waves.control
        else overall.solved_on_resampling,
        reflections=screened.total(),
        screened={reason: count for reason, count in screened.items() if reason},
        pairs={source: sources[source] for source in (*SOURCES, *sources)},
        dropped=files.dropped.get() or {},
        chosen_tokens=round(fmean([chosen for _, chosen, _ in shapes] or [0]), 1),
        rejected_tokens=round(fmean([rejected for _, _, rejected in shapes] or [0]), 1),
        trained_pairs=log.read().pairs if log.exists() else 0,
        validation={
            arm: measure(problems.splits.validation, files.validation(arm), problems.task)
            for arm in ARMS
            if files.validation(arm).exists()
        },
        by_error_type={name: _fixes(own) for name, own in sorted(outcomes.items()) if name and not waves},
        traces=dict(Counter(trace.kind for trace in files.traces)),
        exploration=waves,
        written=len({line for one in files.reflections for line in one.lesson.splitlines()}),
        practice=files.practice_made.get(),
    )


def _fixes(outcomes: list[tuple[bool, bool]]) -> Fixes:
    return Fixes(
        unsolved=len(outcomes),
        solved_on_retry=sum(aided for aided, _ in outcomes),
        solved_on_resampling=sum(unaided for _, unaided in outcomes),
    )


def why_nothing_to_train(files: RoundFolder, gold_would_help: bool) -> str:
    return f"It has no {'traces' if files.traces.exists() else 'pairs'}. {_reason(files, gold_would_help)}"


def _reason(files: RoundFolder, gold_would_help: bool) -> str:
    if dropped := Counter(files.dropped.read()):
        reason, count = dropped.most_common(1)[0]
        gold = ", or set pairs.gold=true" * (gold_would_help and reason == "no_correct_answer")
        return f"For {count} problems {_CURES[reason]}{gold}."
    if solved(files.attempts):
        return "Every graded sample was correct; try harder problems, or a higher sampling.temperature."
    return "No sample could be graded; `rft check` shows the prompts and the grader."
