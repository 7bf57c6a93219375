"""A run's answer in plain words, with whatever should temper it."""

from collections.abc import Iterator, Sequence

from rft.core.arms import BASE, DPO, PREVIOUS
from rft.core.results import RoundResult, RunSummary
from rft.core.terminal import counted
from rft.report.wording import ARMS, Conclusion, paired_counts, percent, relation, standing
from rft.runs.results.caveats import Answers, copying_wins, format_doubts, rivals, training_doubts
from rft.runs.results.display import exploration_line
from rft.runs.store.folder import RunFolder


def finished(summary: RunSummary, answers: Answers) -> Conclusion:
    arm = summary.recommended
    if arm not in summary.eval:
        pairs = sum(sum(result.pairs.values()) for result in summary.rounds)
        made = f"{counted(summary.lessons, 'lesson')} and {counted(pairs, 'pair')}"
        return Conclusion(f"This run made {made}", "It had no model to measure, so there is no accuracy.")
    findings = [
        *copying_wins(summary),
        *format_doubts(arm, answers),
        *_rivals(arm, summary, answers),
        *_controls(arm, summary),
        *_retry(summary.rounds),
        *_warnings(summary),
    ]
    score = summary.eval[arm]
    got = f"gets {score.correct:,} of {score.total:,} held-out problems right ({percent(score.accuracy)})"
    if arm == BASE.name:
        lede = f"Nothing beat it on validation data. It {got}."
        return Conclusion("Keep the base model", lede, findings)
    change, base = summary.against_base[arm], summary.eval[BASE.name]
    against = f"against {base.correct:,} ({percent(base.accuracy)}) for the base model"
    if standing(change) == "better":
        lede = f"It {got}, {against}. It was chosen on validation data."
        return Conclusion(f"Use {ARMS[arm]}", lede, findings)
    lede = (
        f"Validation data favours {ARMS[arm]}. It {got}, {against}, "
        f"which is {standing(change)} ({paired_counts(change)})."
    )
    worse = standing(change) == "worse"
    headline = "The gain did not hold on held-out data" if worse else "No clear gain over the base model"
    return Conclusion(headline, lede, findings)


def unfinished(run: RunFolder, rounds: Sequence[RoundResult], planned: int | None) -> Conclusion:
    done = f"{len(rounds)} of {counted(planned, 'round')}" if planned else counted(len(rounds), "round")
    lede = (
        f"It has done {done}. The held-out set is measured at the end, so there is no advice yet. "
        f"If the run has stopped, go on with: {run.resume_command}"
    )
    return Conclusion("This run has not finished", lede, list(_retry(rounds)))


def _rivals(arm: str, summary: RunSummary, answers: Answers) -> Iterator[str]:
    """The arms that held-out data does not show to be worse than the one advised."""
    for other, change in rivals(arm, summary, answers):
        if standing(change) != "worse":
            yield (
                f"{ARMS[other].capitalize()} gets {summary.eval[other].correct:,}, which is "
                f"{relation(change)} {ARMS[arm]} ({paired_counts(change)})."
            )


def _controls(arm: str, summary: RunSummary) -> Iterator[str]:
    if summary.nearest_copy and (change := summary.against_nearest_copy.get(arm)):
        yield (
            f"With no language model, {ARMS['nearest_copy']} gets {summary.nearest_copy.correct:,}. "
            f"{ARMS[arm].capitalize()} is {relation(change)} that ({paired_counts(change)})."
        )
    if summary.best_round and (change := summary.against_previous.get(DPO.name)):
        yield f"The trained model is {relation(change)} {PREVIOUS.description} ({paired_counts(change)})."


def _retry(rounds: Sequence[RoundResult]) -> Iterator[str]:
    if rounds and rounds[0].exploration:
        yield f"In round 1, {exploration_line(rounds[0].exploration, rounds[0].problems)}."
    elif first := next((one for one in rounds if one.unsolved and one.validation), None):
        solved = f"solved {first.solved_on_retry:,} of {counted(first.unsolved, 'unsolved training problem')}"
        if first.reflections:
            yield (
                f"In round {first.round}, a retry with lessons {solved}. "
                f"As many unaided samples solved {first.solved_on_resampling:,}."
            )
        else:
            yield f"In round {first.round}, a retry with no lessons {solved}."


def _warnings(summary: RunSummary) -> Iterator[str]:
    yield from training_doubts(summary)
    if unknown := [f"{score.unknown:,} for {arm}" for arm, score in summary.eval.items() if score.unknown]:
        yield f"Some problems could not be graded, and count as not correct: {', '.join(unknown)}."
