"""A sweep's page: its settings side by side, against each other, and a link to each job's own page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rft.core.errors import InputError
from rft.core.results import RunSummary
from rft.core.terminal import counted
from rft.report.charts import Point
from rft.report.comparisons import SettingComparison, compare_settings
from rft.report.curves import solved_chart, solved_curve
from rft.report.page import write_page
from rft.report.wording import Conclusion, percent
from rft.runs.diagnoses.folder import DiagnosisFolder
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
    sweep, rows, comparisons = Sweep(path), sweep_rows(path), compare_settings(path)
    finished = {number for row in rows for number in row.finished}
    jobs = [_job_row(sweep, job, job.number in finished, write_job_page) for job in sweep.jobs()]
    return write_page(
        sweep.report,
        "sweep",
        conclusion=_conclusion(sweep, rows, comparisons),
        rows=[(row.name, row) for row in rows],
        columns=columns(rows),
        comparisons=comparisons,
        solved_chart=solved_chart(
            {f"job {row.job.number}": curve for row, curve in _first_of_each(rows, jobs)}
        ),
        jobs=jobs,
    )


def _first_of_each(rows: Sequence[Row], jobs: Sequence[JobRow]) -> Iterator[tuple[JobRow, list[Point]]]:
    """A curve for each setting. Its other seeds would hide the other settings."""
    firsts = {row.finished[0] for row in rows if row.finished}
    return (
        (one, solved_curve(one.summary.rounds)) for one in jobs if one.summary and one.job.number in firsts
    )


def _job_row(sweep: Sweep, job: Job, finished: bool, write_job_page: Callable[[Path], Path]) -> JobRow:
    """Writes the job's own page, unless it is there and newer than the job's result."""
    diagnoses = job.command == "diagnose"
    run = DiagnosisFolder(sweep.job(job.number).path) if diagnoses else sweep.job(job.number)
    if not run.manifest.exists():
        return JobRow(job, "not started")
    result = run.result if isinstance(run, DiagnosisFolder) else run.summary
    trouble = ""
    if not (finished and run.report.exists() and run.report.stat().st_mtime >= result.path.stat().st_mtime):
        try:
            write_job_page(run.path)
        except InputError as error:
            trouble = str(error)
    link = run.report.relative_to(sweep.path).as_posix() if run.report.exists() else None
    summary = run.summary.read() if finished and not diagnoses else None
    return JobRow(job, "finished" if finished else "unfinished", link, summary, trouble)


def _conclusion(sweep: Sweep, rows: Sequence[Row], comparisons: Sequence[SettingComparison]) -> Conclusion:
    done, total = sum(len(row.finished) for row in rows), sum(len(row.jobs) for row in rows)
    findings = list(_findings(comparisons))
    if done < total:
        findings.insert(
            0,
            f"{done} of {counted(total, 'job')} have finished, and only those count. "
            f"If the sweep has stopped, go on with: {sweep.resume_command}",
        )
    best = [row for row in rows if row.best and HELD_OUT in row.figures]
    if not done:
        return Conclusion("No job has finished yet", "There is nothing to compare.", findings)
    if not best:
        lede = "No setting is marked best, as these jobs have no accuracy on validation data."
        return Conclusion(f"{counted(len(rows), 'setting')} side by side", lede, findings)
    gets = f"gets {_mean(best[0].figures[HELD_OUT][RECOMMENDED])}, with the arm that each job recommends"
    if len(rows) == 1:
        return Conclusion(f"One setting, {counted(done, 'job')}", f"On held-out data it {gets}.", findings)
    if len(best) > 1:
        lede = f"On held-out data the first of them, {best[0].name}, {gets}."
        return Conclusion(f"{len(best)} settings tie on validation data", lede, findings)
    return Conclusion(f"Validation data favours {best[0].name}", f"On held-out data it {gets}.", findings)


def _mean(figure: Figure) -> str:
    if figure.spread is None:
        return "{} ({:,} of {:,}) at one seed".format(percent(figure.mean), *figure.sums)
    return f"{percent(figure.mean)} ± {100 * figure.spread:.1f} over {len(figure.counts)} seeds"


def _findings(comparisons: Sequence[SettingComparison]) -> Iterator[str]:
    tested = [one for one in comparisons if one.arms]
    for one in tested[:_MOST_FINDINGS]:
        first = one.arms[0]
        ours, theirs = map(percent, first.means)
        yield (
            f"{one.ours} against {one.theirs}: the {first.arm} arm gets {ours} against {theirs}; "
            f"{first.in_words}."
        )
    if len(tested) > _MOST_FINDINGS:
        yield f"{counted(len(tested) - _MOST_FINDINGS, 'more comparison')} below."
