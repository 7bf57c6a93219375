"""A sweep's page: its settings side by side, against each other, and a link to each job's own page."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rft.core.arms import BASE
from rft.core.errors import InputError
from rft.core.results import RunSummary
from rft.core.terminal import counted
from rft.report.charts import Point
from rft.report.comparisons import Harm, SettingComparison, compare_settings, harms
from rft.report.curves import solved_chart, solved_curve
from rft.report.page import write_page
from rft.report.privacy import Privacy, shown_value
from rft.report.wording import IF_STOPPED, UNDECIDED, Conclusion, percent
from rft.runs.config.checks import flatten
from rft.runs.diagnoses.folder import DiagnosisFolder
from rft.runs.store import migrate
from rft.runs.sweeps.plan import Job, Sweep
from rft.runs.sweeps.table import (
    HELD_OUT,
    RECOMMENDED,
    Figure,
    Row,
    columns,
    sweep_rows,
)

_MOST_FINDINGS = 6


@dataclass(frozen=True)
class JobRow:
    job: Job
    state: str
    link: str | None = None
    summary: RunSummary | None = None
    trouble: str = ""
    """Why its page could not be written."""


def write_sweep_page(path: Path, write_job_page: Callable[[Path], Path]) -> Path:
    sweep = Sweep(path)
    planned = sweep.jobs()
    shown, privacy = _shown(planned), Privacy(*(dict(flatten(job.config)) for job in planned))
    rows = [
        replace(row, setting={key: shown[f"{key}={value}"] for key, value in row.setting.items()})
        for row in sweep_rows(path)
    ]
    comparisons, finished = compare_settings(path, rows), {job for row in rows for job in row.finished}
    jobs = [_job_row(sweep, job, job.number in finished, write_job_page) for job in planned]
    return write_page(
        sweep.report,
        "sweep",
        conclusion=_conclusion(rows, comparisons, harms(path, rows), jobs),
        rows=[(row.name, row) for row in rows],
        columns=columns(rows),
        comparisons=comparisons,
        solved_chart=solved_chart(
            {f"job {row.job.number}": curve for row, curve in _first_of_each(rows, jobs)}
        ),
        jobs=jobs,
        shown=shown,
        privacy=privacy,
    )


def _shown(jobs: Sequence[Job]) -> dict[str, str]:
    """What stands for the value of each KEY=VALUE. Values that would then look alike are numbered."""
    alike = defaultdict(list)
    for setting in dict.fromkeys(one for job in jobs for one in job.setting):
        key, _, value = setting.partition("=")
        alike[key, shown_value(key, value)].append(setting)
    return {
        setting: f"{value} #{number}" if len(settings) > 1 else value
        for (_, value), settings in alike.items()
        for number, setting in enumerate(settings, 1)
    }


def _first_of_each(rows: Sequence[Row], jobs: Sequence[JobRow]) -> Iterator[tuple[JobRow, list[Point]]]:
    """A curve for each setting. Its other seeds would hide the other settings."""
    firsts = {row.finished[0] for row in rows if row.finished}
    return (
        (one, solved_curve(one.summary.rounds)) for one in jobs if one.summary and one.job.number in firsts
    )


def _job_row(sweep: Sweep, job: Job, finished: bool, write_job_page: Callable[[Path], Path]) -> JobRow:
    """Also writes the job's own page."""
    diagnoses = job.command == "diagnose"
    run = DiagnosisFolder(sweep.job(job.number).path) if diagnoses else sweep.job(job.number)
    if not run.manifest.exists():
        return JobRow(job, "not started")
    trouble = ""
    try:
        write_job_page(run.path)
    except InputError as error:
        trouble = str(error)
    link = run.report.relative_to(sweep.path).as_posix() if run.report.exists() else None
    summary = migrate.summary(run.summary.read()) if finished and not diagnoses else None
    return JobRow(job, "finished" if finished else "unfinished", link, summary, trouble)


def _conclusion(
    rows: Sequence[Row],
    comparisons: Sequence[SettingComparison],
    harmed: Sequence[Harm],
    jobs: Sequence[JobRow],
) -> Conclusion:
    done, total = sum(len(row.finished) for row in rows), sum(len(row.jobs) for row in rows)
    findings = [
        *_first_few(list(map(str, harmed)), "such finding"),
        *_first_few([_compared(one) for one in comparisons if one.arms], "comparison"),
    ]
    if done < total:
        count = f"{done} of {counted(total, 'job')}"
        findings.insert(0, f"The sweep has finished {count}, and only those count. {IF_STOPPED}")
    headline, lede = _favourite(rows, done)
    if undecided := sum(one.summary.undecided for one in jobs if one.summary):
        headline = f"{UNDECIDED} in {undecided} of {counted(done, 'job')}. {headline}"
    if clear := {one.setting for one in harmed if one.is_clear}:
        where = f" in {len(clear)} of {len(rows)} settings" if len(rows) > 1 else ""
        headline = f"Training did harm{where}. {headline}"
    return Conclusion(headline, lede, findings)


def _favourite(rows: Sequence[Row], done: int) -> tuple[str, str]:
    best = [row for row in rows if row.best and HELD_OUT in row.figures]
    if not done:
        return "No job has finished yet", "There is nothing to compare."
    if not best:
        lede = "No setting is marked best, as these jobs lack validation or held-out problems of yours."
        return f"{counted(len(rows), 'setting')} side by side", lede
    figures = best[0].figures[HELD_OUT]
    gets = (
        f"gets {_mean(figures[RECOMMENDED])}, with the arm that each job recommends. "
        f"The base model gets {percent(figures[BASE.name].mean)}."
    )
    if len(rows) == 1:
        return f"One setting, {counted(done, 'job')}", f"On held-out data it {gets}"
    if len(best) > 1:
        lede = f"On held-out data the first of them, {best[0].name}, {gets}"
        return f"{len(best)} settings tie on validation data", lede
    return f"Validation data favours {best[0].name}", f"On held-out data that setting {gets}"


def _mean(figure: Figure) -> str:
    if figure.spread is None:
        return "{} ({:,} of {:,}) at one seed".format(percent(figure.mean), *figure.sums)
    return f"{percent(figure.mean)} ± {100 * figure.spread:.1f} over {len(figure.counts)} seeds"


def _compared(one: SettingComparison) -> str:
    """By what each would deliver, and by any other arm in which they clearly differ."""
    told = sorted(one.arms, key=lambda result: result.arm != RECOMMENDED)
    told[1:] = [result for result in told[1:] if result.differs and result.seeds != told[0].seeds]
    clauses = (
        "The {} arm gets {} against {}; {}.".format(result.arm, *map(percent, result.means), result.in_words)
        for result in told
    )
    return f"{one.ours} against {one.theirs}. {' '.join(clauses)}"


def _first_few(findings: list[str], noun: str) -> list[str]:
    more = len(findings) - _MOST_FINDINGS
    rest = [f"{counted(more, f'more {noun}')} can be read from the tables below."] if more > 0 else []
    return [*findings[:_MOST_FINDINGS], *rest]
