"""After the last round: deliver the best round, measure the arms once on held-out data, and sum up."""

import shutil
from collections import Counter, defaultdict

from rft.arms import answer_all
from rft.evaluation import ARMS, compare, possibly_mislabelled, recommend
from rft.files import RecordStream, copy_folder
from rft.parts import Parts
from rft.results import Accuracy, RoundResult, RunSummary
from rft.types import Attempt, Example

_STAGES = ("sample", "reflect", "retry", "train", "evaluate")


def reopen(parts: Parts) -> None:
    """Before a finished run gets more rounds, whose best one and memory the held-out set has not seen."""
    parts.run.set_summary_aside()
    for arm in ARMS[1:]:
        parts.run.arm(arm).remove()
    shutil.rmtree(parts.run.adapter, ignore_errors=True)


def conclude(parts: Parts, rounds: list[RoundResult]) -> RunSummary:
    run = parts.run
    trained = [result for result in rounds if "dpo" in result.validation]
    # A tie goes to the later round, which has been taught more.
    best = max(reversed(trained), key=lambda result: result.validation["dpo"].correct, default=None)
    if best and not run.adapter.exists():
        copy_folder(run.round(best.round).checkpoint, run.adapter)
    validation = {
        arm: score for result in rounds for arm, score in result.validation.items() if "dpo" not in arm
    }
    validation |= best.validation if best else {}

    held_out = _measure_arms(parts, best) if parts.policy else {}
    for arm in validation:
        if "memory" in arm and (
            arm not in rounds[-1].validation or ("dpo" in arm and best is not rounds[-1])
        ):
            # The memory has changed since, and the advice must be about the one that is delivered.
            output = run.round(rounds[-1].round).validation(f"delivered-{arm}")
            validation[arm] = _answer(
                parts, arm, best, output, parts.problems.splits.validation, f"validate {arm}"
            )
    run.mislabelled.write(possibly_mislabelled(parts.problems.splits.train, _readable_answers(parts, rounds)))
    folders = [run.round(result.round) for result in rounds]
    summary = RunSummary(
        run_dir=str(run.path),
        eval=held_out,
        against_base={arm: compare(run.arm("base"), run.arm(arm)) for arm in held_out if arm != "base"},
        validation=validation,
        recommended=recommend(validation),
        best_round=best.round if best else None,
        rounds=rounds,
        lessons=len(parts.memory),
        possibly_mislabelled=sum(1 for _ in run.mislabelled),
        seconds=dict.fromkeys(_STAGES, 0.0) | run.seconds.read(),
        tokens={
            "sample": sum(len(one.token_ids) for folder in folders for one in folder.attempts),
            "reflect": sum(one.tokens for folder in folders for one in folder.reflections),
            "retry": sum(len(one.token_ids) for folder in folders for one in folder.retries),
        },
    )
    run.summary.write(summary)
    return summary


def _measure_arms(parts: Parts, best: RoundResult | None) -> dict[str, Accuracy]:
    config, run, scores = parts.config, parts.run, {}
    arms = [
        arm
        for arm in ARMS
        if (config.remembers or "memory" not in arm) and (config.trains or "dpo" not in arm)
    ]
    # The trained arms first, since that model may still be loaded.
    for arm in sorted(arms, key=lambda arm: ("dpo" in arm) != bool(best)):
        if "dpo" in arm and best is None:
            run.arm(arm).write(run.arm("memory" if "memory" in arm else "base"))
        scores[arm] = _answer(parts, arm, best, run.arm(arm), parts.problems.splits.eval, f"held-out {arm}")
    return {arm: scores[arm] for arm in arms}


def _answer(
    parts: Parts,
    arm: str,
    best: RoundResult | None,
    output: RecordStream[Attempt],
    examples: list[Example],
    title: str,
) -> Accuracy:
    checkpoint = parts.run.round(best.round).checkpoint if best and "dpo" in arm else None
    shown = parts.run.presentation.read() if "memory" in arm else None
    return answer_all(parts, output, examples, checkpoint, shown, title)


def _readable_answers(parts: Parts, rounds: list[RoundResult]) -> dict[str, Counter[str | None]]:
    answers: dict[str, Counter[str | None]] = defaultdict(Counter)
    for result in rounds:
        folder = parts.run.round(result.round)
        for stream in (folder.attempts, folder.retries):
            for attempt in stream:
                if attempt.grade.verdict in ("correct", "wrong"):
                    answers[attempt.example_id][
                        None if attempt.grade.correct else attempt.grade.extracted
                    ] += 1
    return answers
