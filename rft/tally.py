"""A round's files, counted."""

from collections import Counter
from statistics import fmean

from rft.evaluation import ARMS, measure
from rft.plan import Problems
from rft.results import RoundResult
from rft.run import CheckpointFolder, RoundFolder
from rft.sampling import by_problem, failures, solved
from rft.types import SOURCES, Example

_CURES = {
    "no_correct_answer": "no response was correct; try more samples (sampling.n), or pairs.gold=true",
    "only_truncated": "every failure was cut off; raise sampling.max_tokens, or set pairs.truncated=true",
    "too_long": "the pairs were too long; raise dpo.max_length",
    "cites_lesson": "the correct responses cited their lessons; try memory.form=turns memory.written=false",
    "control_tokens": "the responses held control tokens; lower sampling.temperature",
}


def tally_round(number: int, files: RoundFolder, examples: list[Example], problems: Problems) -> RoundResult:
    verdicts: Counter[str] = Counter()
    unsolved = with_help = without_help = 0
    for attempts, retries in zip(
        by_problem(examples, files.attempts), by_problem(examples, files.retries), strict=True
    ):
        verdicts.update(attempt.grade.verdict for attempt in attempts)
        if failures(attempts) and not solved(attempts):
            unsolved += 1
            aided = [retry for retry in retries if retry.aid != "none"]
            # Without a memory, as in plain DPO, the unaided samples are the retry.
            with_help += solved(aided if files.reflections.exists() else retries)
            without_help += solved(retry for retry in retries if retry.aid == "none")

    screened = Counter(reflection.screened for reflection in files.reflections)
    shapes = [(pair.source, len(pair.chosen_token_ids), len(pair.rejected_token_ids)) for pair in files.pairs]
    sources = Counter(source for source, _, _ in shapes)
    log = CheckpointFolder(files.checkpoint).log
    return RoundResult(
        round=number,
        problems=len(examples),
        samples=verdicts.total(),
        verdicts=dict(verdicts),
        unsolved=unsolved,
        solved_on_retry=with_help,
        solved_on_resampling=without_help,
        reflections=screened.total(),
        screened={reason: count for reason, count in screened.items() if reason},
        pairs={source: sources[source] for source in SOURCES},
        dropped=files.dropped.read() if files.dropped.exists() else {},
        chosen_tokens=round(fmean([chosen for _, chosen, _ in shapes] or [0]), 1),
        rejected_tokens=round(fmean([rejected for _, _, rejected in shapes] or [0]), 1),
        trained_pairs=log.read().pairs if log.exists() else 0,
        validation={
            arm: measure(problems.splits.validation, files.validation(arm), problems.task)
            for arm in ARMS
            if files.validation(arm).exists()
        },
    )


def why_no_pairs(files: RoundFolder) -> str:
    if dropped := Counter(files.dropped.read()):
        reason, count = dropped.most_common(1)[0]
        return f"For {count} problems {_CURES[reason]}."
    if solved(files.attempts):
        return "Every graded sample was correct; try harder problems, or a higher sampling.temperature."
    return "No sample could be graded; `rft check` shows the prompts and the grader."
