"""Results in words, for a terminal."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from rft.core.arms import ARMS, DELIVERED, DPO
from rft.core.results import Accuracy, Comparison, Exploration, RoundResult, RunSummary, without_answer
from rft.core.terminal import counted
from rft.core.types import Lesson
from rft.data.splits import Splits
from rft.runs.results.caveats import copying_wins, format_doubts, rivals, training_doubts
from rft.runs.store.folder import RunFolder

NOISE_LEVEL = 0.05
NOT_MEASURED = "No question of yours was held out, so it is not known how often the model is right on yours."


def describe_data(splits: Splits) -> Iterator[str]:
    if splits.columns:
        yield f"Columns: {', '.join(f'{role} from {name!r}' for role, name in splits.columns.items())}."
    sets = {"training": splits.train, "validation": splits.validation, "held-out": splits.eval}
    made_up = {name: sum(one.made_up for one in rows) for name, rows in sets.items()}
    counts = (
        f"{len(sets[name]):,} {name}" + f" ({count:,} made up)" * bool(count)
        for name, count in made_up.items()
    )
    yield f"Problems: {', '.join(counts)}."


def round_line(result: RoundResult) -> str:
    rows, name = (result.traces, "supervised rows") if result.traces else (result.pairs, "pairs")
    sources = ", ".join(f"{count} {source}" for source, count in rows.items() if count)
    pieces = [f"{result.unsolved} of {result.problems} unsolved"] if result.samples else []
    if result.exploration:
        pieces = [exploration_line(result.exploration, result.problems)]
    elif pieces and result.validation and result.round:
        pieces[0] += (
            f", {result.solved_on_retry} solved on retry ({result.solved_on_resampling} by resampling)"
        )
    if cut := result.verdicts.get("truncated"):
        pieces.append(f"{cut:,} of {result.samples:,} samples cut off")
    if result.asked:
        pieces.append(f"{counted(result.asked, 'reflection')} gave {counted(result.written, 'lesson')}")
    if result.practice:
        ways = ", ".join(f"{count:,} {way}" for way, count in result.practice.kept.items())
        pieces.append(f"practice: {ways or 'none passed its checks'}")
    pieces.append(f"{sum(rows.values())} {name}" + (f" ({sources})" if sources else ""))
    if result.validation:
        scores = ", ".join(f"{arm} {score.correct}/{score.total}" for arm, score in result.validation.items())
        is_made_up = any(score.made_up for score in result.validation.values())
        pieces.append(f"validation{' on made-up problems' * is_made_up}: {scores}")
    return f"{f'Round {result.round}' if result.round else 'Start'}: {'; '.join(pieces)}"


def exploration_line(found: Exploration, problems: int) -> str:
    waves = [step for step in found.waves if not step.by_reflector and not step.shortcut]
    calls = [step for step in found.waves if step.by_reflector]
    ways = {
        "known before": found.known,
        "by the first samples": sum(step.solved for step in found.first_samples),
        f"in {len(waves)} wave{'s' * (len(waves) != 1)}": sum(step.solved for step in waves),
        "by mending a response": sum(step.solved for step in found.waves if step.shortcut == "mend"),
        "by reusing a case": sum(step.solved for step in found.waves if step.shortcut == "reuse"),
        f"by {sum(step.samples for step in calls):,} calls for corrections": sum(
            step.solved for step in calls
        ),
    }
    line = f"{found.solved:,} of {problems:,} solved"
    if found.solved:
        line += f" ({', '.join(f'{count:,} {way}' for way, count in ways.items() if count)})"
    if control := found.control:
        line += f"; as many retries without cases solved {control.solved} of {control.problems} tried"
    return line + (f"; {found.doubtful:,} doubtful, and not taught" if found.doubtful else "")


def summary_lines(summary: RunSummary, folder: Path, lessons: Sequence[Lesson]) -> Iterator[str]:
    if summary.undecided:
        yield f"\n{summary.reason}"
    if summary.eval:
        yield "\nHeld-out      correct  accuracy   95% interval  unreadable  cut off   against base"
        yield from (_arm_line(arm, score, summary) for arm, score in summary.eval.items())
        yield from _further_evidence(summary)
        yield ""
    elif summary.arms:
        yield f"\n{NOT_MEASURED}"
    yield from copying_wins(summary)
    if summary.start and summary.start.delivered:
        yield "dpo is the model that was trained on the answers. No round improved on it."
    elif summary.best_round and DPO.name in summary.arms:
        yield f"dpo is round {summary.best_round}."
    if summary.recommended:
        advice = f"By validation data, use {ARMS[summary.recommended].description}."
        yield advice if summary.undecided else f"{advice} {summary.reason}".rstrip()
        yield from _doubts(summary, summary.recommended, RunFolder(folder))
    yield from training_doubts(summary)
    if summary.possibly_mislabelled:
        listed = folder / "possibly_mislabelled.jsonl"
        rows = counted(summary.possibly_mislabelled, "row")
        yield f"On {rows} the model insists on another answer; see {listed}."
    if lessons:
        yield f"\nFrom the memory's {summary.lessons:,} entries:"
    for place, lesson in enumerate(lessons):
        texts = {
            "problem": lesson.question,
            "wrong": lesson.wrong_answer,
            "right": lesson.answer or lesson.response,
            "lesson": lesson.lesson,
            "record": f"helped: {lesson.helpful}, harmed: {lesson.harmful}" if lesson.uses else "",
        }
        yield from [""] * bool(place)
        yield from (f"  {name:<9}{textwrap.shorten(text, 200)}" for name, text in texts.items() if text)
    run = shlex.quote(str(folder))
    yield "\nNext:"
    if summary.lessons:
        yield f"  rft memory list {run}"
    found, is_made_up = (
        summary.rounds[-1].exploration,
        any(one.made_up for one in summary.validation.values()),
    )
    if is_made_up or (found and found.solved < summary.rounds[-1].problems):
        yield f"  rft review {run} --count 20 --to review.xlsx"
    if summary.arms and not summary.eval:
        yield f"  rft eval {run} data.eval=QUESTIONS"
    if summary.arms:
        yield f"  rft chat {run}"
        yield f"  rft export {run} --as adapter --to FOLDER"
        yield f"  rft resume {run} rounds={len(summary.rounds) + 1}"
    if summary.best_round:
        yield f"  The trained weights are in {folder / 'adapter'}"
    else:
        yield f"  The pairs are in {folder / 'rounds'}"


def _doubts(summary: RunSummary, advised: str, run: RunFolder) -> Iterator[str]:
    answers = {arm: list(run.arm(arm)) for arm in summary.eval}
    better = [
        rival
        for rival, change in rivals(advised, summary, answers)
        if rival in DELIVERED and change.p_value < NOISE_LEVEL and change.fixed > change.broken
    ]
    if rival := max(better, key=lambda arm: summary.eval[arm].correct, default=None):
        yield (
            f"But that choice rests on {summary.validation[advised].total:,} problems, and on held-out data "
            f"{rival} is clearly better. To use it, give --arm {rival}."
        )
    yield from format_doubts(advised, answers)


def _further_evidence(summary: RunSummary) -> Iterator[str]:
    if copy := summary.nearest_copy:
        line = f"Copying the nearest training row's answer gets {_count(copy)}"
        change = summary.against_nearest_copy.get(summary.recommended or "")
        yield f"{line}; {summary.recommended} is {verdict(change)}." if change else f"{line}."
    if change := summary.against_previous.get(DPO.name):
        yield f"Against previous, dpo is {verdict(change)}."
    if (score := summary.eval.get(summary.recommended or "")) and score.unchecked is not None:
        yield f"Before its answers were checked, {summary.recommended} had {score.unchecked:,} right."
    for arm, score in summary.eval.items():
        if own := score.revision:
            yield (
                f"{arm} checks itself in {own.in_format}/{score.total}: {own.first_correct} right at first, "
                f"{own.fixed} wrong to right, {own.broken} right to wrong."
            )
    for arm, chances in summary.pass_at.items():
        yield f"{arm}: {', '.join(f'pass@{k} {chance:.3f}' for k, chance in chances.items())}"
    for name, arms in summary.other_sets.items():
        yield f"On {name}: {', '.join(f'{arm} {_count(score)}' for arm, score in arms.items())}."


def verdict(change: Comparison) -> str:
    """A paired comparison in words."""
    counts = f"({change.fixed} fixed, {change.broken} broken)"
    if change.p_value >= NOISE_LEVEL:
        return f"within noise of it {counts}"
    return f"{'better' if change.fixed > change.broken else 'worse'} {counts}"


def _count(score: Accuracy) -> str:
    return f"{score.correct}/{score.total} ({score.ci95[0]:.3f}-{score.ci95[1]:.3f})"


def _arm_line(arm: str, score: Accuracy, summary: RunSummary) -> str:
    counts, interval = f"{score.correct}/{score.total}", f"{score.ci95[0]:.3f}-{score.ci95[1]:.3f}"
    line = f"{arm:<12}{counts:>9}{score.accuracy:>10.3f}{interval:>15}"
    line += f"{without_answer(score) / score.total:>12.0%}{score.truncated / score.total:>9.0%}"
    if change := summary.against_base.get(arm):
        line += f"   {change.fixed} fixed, {change.broken} broken"
        line += " (within noise)" if change.p_value >= NOISE_LEVEL else ""
    return line + (f"; {score.unknown} not graded" if score.unknown else "")
