"""A run's answer in plain words, with whatever should temper it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rft.core import arms
from rft.core.arms import BASE, DPO, PREVIOUS
from rft.core.config.methods import Method
from rft.core.results import PracticeMade, RoundResult, RunSummary
from rft.core.terminal import counted
from rft.report.wording import (
    ARMS,
    BEFORE_AND_AFTER_TRAINING,
    IF_STOPPED,
    UNDECIDED,
    Conclusion,
    is_noise,
    paired_counts,
    percent,
    relation,
    standing,
)
from rft.runs.results.caveats import Answers, copying_wins, format_doubts, rivals, training_doubts
from rft.runs.results.display import NOT_MEASURED, exploration_line
from rft.runs.results.evaluation import compare
from rft.runs.results.practice import all_made, practice_behind_weights


@dataclass(frozen=True)
class Made:
    """What the rounds made, whatever the arms are called."""

    pairs: int
    reflections: int
    supervised_rows: int
    on_practice: int
    """Among those pairs and rows."""
    practice: PracticeMade

    @property
    def practised(self) -> int:
        return sum(self.practice.kept.values())

    @classmethod
    def of(cls, results: Sequence[RoundResult]) -> "Made":
        return cls(
            sum(sum(one.pairs.values()) for one in results),
            sum(one.asked for one in results),
            sum(sum(one.traces.values()) for one in results),
            sum(rows.get("practice", 0) for one in results for rows in (one.pairs, one.traces)),
            all_made(results),
        )


def finished(summary: RunSummary, answers: Answers, made: Made, method: Method) -> Conclusion:
    found = _verdict(summary, answers, made)
    if summary.undecided:
        found = replace(found, headline=f"{UNDECIDED}. {found.headline}")
    if method.practises_blind:
        control = (
            "This is a control, with no reflection and no pair: it trained on the data's answers and on "
            f"{counted(made.practised, 'practice problem')}, made up without sight of the model's mistakes."
        )
        return replace(found, lede=f"{found.lede} {control}")
    # A control that leaves out one of the two does so on purpose.
    neither = not made.pairs and not made.reflections
    lacks = {
        "no pair": neither or (not made.pairs and method.trains and not method.imitates),
        "no reflection": neither or (not made.reflections and method.reflects),
    }
    if not any(lacks.values()):
        return found
    said = []
    verdicts = {verdict for one in summary.rounds for verdict, count in one.verdicts.items() if count}
    if verdicts == {"correct"}:
        every = "After the start, every" if summary.start else "Every"
        said.append(
            f"{every} sample of the training problems was right, which left no mistake to learn from."
        )
    if lacks["no pair"] and summary.best_round:
        said.append(f"The arm named {DPO.name} is {trained_by(summary)}.")
    if lacks["no reflection"] and summary.lessons:
        practice = " and practice" * bool(made.practised)
        said.append(f"What it put in the memory are plain cases{practice}, with no written lesson.")
    notice = f"This run made {' and '.join(filter(lacks.get, lacks))}"
    return replace(found, headline=f"{notice}. {found.headline}", lede=" ".join([*said, found.lede]))


def unfinished(rounds: Sequence[RoundResult], planned: int | None) -> Conclusion:
    done = f"{len(rounds)} of {counted(planned, 'round')}" if planned else counted(len(rounds), "round")
    lede = f"It has done {done}. The held-out set is measured at the end, so there is no advice yet."
    return Conclusion("This run has not finished", f"{lede} {IF_STOPPED}", list(_retry(rounds)))


def trained_by(summary: RunSummary) -> str:
    """What the trained arms' weights are."""
    if summary.best_round is None:
        return "unchanged, as nothing was trained"
    if summary.start and summary.start.delivered:
        count = practice_behind_weights(summary)
        practice = f" and {counted(count, 'practice problem')}" * bool(count)
        return f"from the start, supervised on the data's answers{practice}, with no DPO"
    if any(one.trained_pairs and not one.traces for one in summary.rounds if one.round <= summary.best_round):
        return f"from DPO, round {summary.best_round}"
    return f"from supervised training in round {summary.best_round}, with no DPO"


def featured(summary: RunSummary) -> str | None:
    """The arm to set against the base model: the recommended one, or else validation data's best other."""
    others = [arm for arm in reversed(summary.against_base) if arm in arms.DELIVERED]
    if summary.recommended in others:
        return summary.recommended
    validated = (arm for arm in others if arm in summary.validation)
    return max(validated, key=lambda arm: summary.validation[arm].correct, default=None)


def _verdict(summary: RunSummary, answers: Answers, made: Made) -> Conclusion:
    arm = summary.recommended
    if arm and not summary.eval:
        return Conclusion(
            f"Not measured on your questions: use {ARMS[arm]} with care",
            f"{NOT_MEASURED} Give some to `rft eval`. Validation data chose the arm. {summary.reason}",
            list(_warnings(summary)),
        )
    if arm not in summary.eval:
        tally = f"{counted(made.reflections, 'reflection')} and {counted(made.pairs, 'pair')}"
        return Conclusion("No model was measured", f"This run made {tally} from logged responses.")
    findings = [
        *_harms(answers),
        *copying_wins(summary),
        *format_doubts(arm, answers),
        *_rivals(arm, summary, answers),
        *_controls(arm, summary),
        *_retry(summary.rounds),
        *_warnings(summary),
    ]
    score, base, why = summary.eval[arm], summary.eval[BASE.name], summary.reason
    got = f"gets {score.correct:,} of {score.total:,} held-out problems right ({percent(score.accuracy)})"
    change = summary.against_base.get(arm)
    if change is None:
        headline = "Keep the base model" + " for now" * summary.undecided
        return Conclusion(headline, f"{why} The base model {got}.", findings)
    got += f", against {base.correct:,} ({percent(base.accuracy)}) for the base model"
    if standing(change) == "better":
        return Conclusion(f"It helped: use {ARMS[arm]}", f"It {got}. {why}", findings)
    lede = (
        f"The recommended arm, {ARMS[arm]}, {got}, which is {standing(change)} ({paired_counts(change)}). "
        f"{why}"
    )
    worse = standing(change) == "worse"
    headline = "The gain did not hold on held-out data" if worse else "No clear gain over the base model"
    return Conclusion(headline, lede, findings)


def _harms(answers: Answers) -> Iterator[str]:
    for before, after in BEFORE_AND_AFTER_TRAINING:
        if {before, after} <= answers.keys():
            change = compare(answers[before], answers[after])
            if standing(change) == "worse":
                worse = f"{ARMS[after]} is worse than {ARMS[before]}"
                yield f"Training did harm: {worse} ({paired_counts(change)})."


def _rivals(arm: str, summary: RunSummary, answers: Answers) -> Iterator[str]:
    """The arms that held-out data does not show to be worse than the one advised."""
    for other, change in rivals(arm, summary, answers):
        # Against the base model, the table already shows those within noise.
        if standing(change) == "better" or (is_noise(change.p_value) and arm in summary.against_base):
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
                f"In round {first.round}, a retry with the memory {solved}. "
                f"As many unaided samples solved {first.solved_on_resampling:,}."
            )
        else:
            yield f"In round {first.round}, a retry with no memory {solved}."


def _warnings(summary: RunSummary) -> Iterator[str]:
    yield from training_doubts(summary)
    if unknown := [f"{score.unknown:,} for {arm}" for arm, score in summary.eval.items() if score.unknown]:
        yield f"Some problems could not be graded, and count as not correct: {', '.join(unknown)}."
