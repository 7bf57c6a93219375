"""What should temper a run's advice. The terminal and the report word these alike."""

from collections.abc import Iterator, Mapping, Sequence

from rft.core.arms import ARMS, BASE, DPO, PREVIOUS
from rft.core.results import Comparison, RoundResult, RunSummary
from rft.core.types import Attempt
from rft.runs.results.evaluation import compare

# Of the fixed problems. Above this share, much of a gain may be the format and not the task.
_FORMAT_SHARE = 0.25

Answers = Mapping[str, Sequence[Attempt]]
"""Each arm's, in the order of the held-out problems."""


def format_doubts(arm: str, answers: Answers) -> Iterator[str]:
    if not {BASE.name, arm} <= answers.keys():
        return
    pairs = zip(answers[BASE.name], answers[arm], strict=True)
    before = [old.grade.verdict for old, new in pairs if new.grade.correct and not old.grade.correct]
    unreadable = sum(verdict in ("unreadable", "truncated") for verdict in before)
    if unreadable > _FORMAT_SHARE * len(before):
        yield (
            f"Part of the gain may be the answer's format: on {unreadable:,} of the {len(before):,} "
            f"fixed problem{'s' * (len(before) > 1)}, the base model gave no readable answer."
        )


def rivals(arm: str, summary: RunSummary, answers: Answers) -> Iterator[tuple[str, Comparison]]:
    """Each other arm against the one advised, on held-out data."""
    for other in summary.eval:
        is_twin = ARMS[other].is_trained and summary.best_round is None
        if other != arm and not ARMS[other].is_baseline and not is_twin and {arm, other} <= answers.keys():
            yield other, compare(answers[arm], answers[other])


def copying_wins(summary: RunSummary) -> Iterator[str]:
    advised, copy = summary.eval.get(summary.recommended or ""), summary.nearest_copy
    if advised and copy and copy.correct > advised.correct:
        yield (
            f"You may need no language model: copying the nearest training row's answer gets "
            f"{copy.correct:,} held-out problems right, and {summary.recommended} gets {advised.correct:,}."
        )


def is_dead_end(result: RoundResult) -> bool:
    """Nothing is solved, and so nothing trained: another round would be this one again."""
    return result.exploration is not None and not result.exploration.solved and not result.trained_pairs


def training_doubts(summary: RunSummary) -> Iterator[str]:
    if summary.rounds and is_dead_end(summary.rounds[-1]):
        yield (
            "No problem was solved, so there was nothing to learn from, and the run stopped early. Give a "
            "few correct responses as data.worked=FILE (`rft review` writes a file to fill in), name a "
            "stronger reflector or model, or say more in task.instruction."
        )
    cut, total = (
        (summary.rounds[-1].verdicts.get("truncated", 0), summary.rounds[-1].samples)
        if summary.rounds
        else (0, 0)
    )
    advised = summary.eval.get(summary.recommended or "")
    # Where the advised arm ends in time, the limit is long enough, and running on was the mistake.
    if 2 * cut > total and not (advised and 2 * advised.truncated < advised.total):
        yield (
            f"In the last round, {cut:,} of {total:,} samples were cut off at the token limit. If a correct "
            "response can be that long, raise sampling.max_tokens."
        )
    if DPO.name in summary.arms and summary.best_round is None:
        twin = PREVIOUS if PREVIOUS.name in summary.arms else BASE
        yield f"No round trained, so dpo is {twin.description}."
    previous, trained = (summary.validation.get(arm.name) for arm in (PREVIOUS, DPO))
    if previous and trained and previous.correct > trained.correct:
        yield f"On validation data, {PREVIOUS.description} did better than the new one."
