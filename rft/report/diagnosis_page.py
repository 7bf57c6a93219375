"""A diagnosis's page: whether the model notices, finds and fixes its mistakes."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rft.core.terminal import counted, tallied
from rft.report.charts import Chart, Point, Series
from rft.report.page import write_page
from rft.report.privacy import Privacy, shown_settings, shown_value
from rft.report.wording import IF_STOPPED, Conclusion, is_noise, p_value, percent, relation
from rft.runs.config.checks import flatten
from rft.runs.diagnoses.folder import DiagnosisFolder
from rft.runs.diagnoses.records import Diagnosis, Figures, Rate
from rft.runs.diagnoses.table import side_by_side

CONDITIONS = {
    "check_again": "told to check its work",
    "own_hint": "told the step that it blamed",
    "true_hint": "told the marked step",
    "lessons": "shown lessons from other problems",
    "feedback": "told what the check found",
    "filtered": "asked afresh where the check objects",
    "resample": "asked afresh; the control",
}
_OF_TRAINING = ("dpo.", "lora.", "pairs.", "warmup.", "evaluation.", "rounds", "method", "tracker")


def write_diagnosis_page(folder: DiagnosisFolder) -> Path:
    config = dict(flatten(folder.start().config))
    result = folder.result.get()
    return write_page(
        folder.report,
        "diagnosis",
        conclusion=_conclusion(result) if result else _unfinished(folder),
        names={key: shown_value(key, getattr(result, key, None)) for key in ("model", "run", "data")},
        notes=list(map(Privacy(config).message, result.notes)) if result else [],
        settings=shown_settings(config, *_OF_TRAINING),
        result=result,
        conditions=CONDITIONS,
        curve=_curve(result.overall) if result else None,
        by_type=side_by_side(result.error_types.figures) if result and result.error_types else {},
        by_slip=side_by_side(result.by_slip) if result else {},
    )


def _unfinished(folder: DiagnosisFolder) -> Conclusion:
    lede = f"Its figures are worked out at the end. {IF_STOPPED}"
    first = tallied(Counter(answer.verdict for answer in folder.answers).most_common())
    return Conclusion("This diagnosis has not finished", lede, [f"First answers: {first}."] if first else [])


def _conclusion(result: Diagnosis) -> Conclusion:
    figures, clauses = result.overall, []
    if (found := figures.detection) and found.p_value is not None:
        if is_noise(found.p_value):
            clauses.append("is not shown to tell wrong answers from right ones")
        else:
            wrong, right = found.wrong, found.right
            # As the test does, among the verdicts that could be read.
            notices = wrong.flagged.count * right.passed.count > right.flagged.count * wrong.passed.count
            more, less = ("wrong", "right") if notices else ("right", "wrong")
            clauses.append(f"flags {more} answers more often than {less} ones")
    if (again := figures.correction.get("check_again")) and (fixed := again.wrong.changed).total:
        clauses.append(f"fixes {fixed.count:,} of {counted(fixed.total, 'mistake')} when told to check")
    lede = (
        f"It was asked about {figures.wrong:,} wrong and {figures.right:,} right answers "
        f"({'its own' if result.answers == 'own' else 'given in the data'}) to "
        f"{counted(result.problems, 'problem')}, and never shown the correct answer."
    )
    title = f"The model {', and '.join(clauses)}" if clauses else "Can the model find and fix its mistakes?"
    return Conclusion(title, lede, list(_findings(figures)))


def _findings(figures: Figures) -> Iterator[str]:
    if found := figures.detection:
        sides = {"wrong": found.wrong.flagged, "right": found.right.flagged}
        flagged = " and ".join(f"{_of(rate)} {side} answers" for side, rate in sides.items() if rate.total)
        if flagged:
            yield f"Noticing: it flags {flagged}.{_tested(found.p_value)}"
    if (located := figures.localisation) and located.chance is not None:
        yield (
            f"Finding the step: it names the marked one in {_of(located.exact)}, where chance gives "
            f"{percent(located.chance, 0)}.{_tested(located.p_value)}"
        )
    for name, correction in figures.correction.items():
        if name != "resample" and correction.wrong.changed.total:
            text = f"{CONDITIONS[name].capitalize()}, it fixes {_of(correction.wrong.changed)} wrong answers"
            where = " where the check objects" * (name == "feedback")
            if control := correction.wrong.against_control:
                text += f", which is {relation(control)} asking afresh{where} ({p_value(control.p_value)})"
            broken = correction.right.changed
            yield f"{text}. It breaks {_of(broken)} right ones." if broken.total else f"{text}."


def _of(rate: Rate) -> str:
    return f"{rate.count:,} of {rate.total:,}"


def _tested(p: float | None) -> str:
    if p is None:
        return ""
    return f" The difference is {'within' if is_noise(p) else 'more than'} noise ({p_value(p)})."


def _curve(figures: Figures) -> Chart:
    def line(name: str) -> list[Point]:
        rates = ((point.round, getattr(point, name)) for point in figures.curve)
        return [Point(x, one.rate, one.ci95, f"round {x}: {_of(one)}") for x, one in rates if one.total]

    styles = {"correct": 3, "fixed": 4, "broken": 2}
    return Chart([Series(name, style, [line(name)]) for name, style in styles.items()], rounds=True)
