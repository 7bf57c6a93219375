"""What a sweep found: a row per setting, with each figure's mean and spread over seeds."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

from rft.core.disk.files import inert, write_lines
from rft.runs.sweeps.plan import Job, Sweep

VALIDATION, HELD_OUT, DIAGNOSIS = "validation", "held-out", "diagnosis"
MADE_UP, RECOMMENDED = "made-up", "recommended"

_HEADINGS = {
    VALIDATION: "Validation accuracy. Choose by this; * marks the best setting.",
    MADE_UP: "Accuracy on made-up problems. It shows harm, but not which setting is best on your questions.",
    HELD_OUT: "Held-out accuracy. Report this for the setting chosen above; do not choose by it.",
    DIAGNOSIS: "Diagnosis.",
}


@dataclass(frozen=True)
class Figure:
    counts: tuple[tuple[int, int], ...]
    """A count and its total from each finished job. Seeds share their problems, so sums make no interval."""

    @property
    def mean(self) -> float:
        return fmean(count / total for count, total in self.counts)

    @property
    def spread(self) -> float | None:
        """The sample standard deviation; None for one job."""
        return stdev(count / total for count, total in self.counts) if len(self.counts) > 1 else None

    @property
    def sums(self) -> tuple[int, int]:
        return sum(count for count, _ in self.counts), sum(total for _, total in self.counts)


@dataclass(frozen=True, kw_only=True)
class Row:
    setting: dict[str, str]
    """The varied keys, but for `seed`."""
    jobs: tuple[int, ...]
    finished: tuple[int, ...]
    figures: dict[str, dict[str, Figure]]
    """By part, and then by arm, where `recommended` is each job's choice; or `diagnosis`."""
    best: bool = False
    """No other setting's recommended arm is better on validation data."""

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.setting.items()) or "all jobs"


def sweep_rows(path: str | Path) -> list[Row]:
    """In the order of the jobs. It only reads, so the sweep may be unfinished or still running."""
    sweep = Sweep(path)
    by_setting: dict[tuple[str, ...], list[Job]] = defaultdict(list)
    for job in sweep.jobs():
        by_setting[tuple(one for one in job.setting if not one.startswith("seed="))].append(job)
    rows = [_row(sweep, setting, jobs) for setting, jobs in by_setting.items()]
    scores = {
        place: round(row.figures[VALIDATION][RECOMMENDED].mean, 12)
        for place, row in enumerate(rows)
        if VALIDATION in row.figures
    }
    top = max(scores.values(), default=-1)
    return [replace(row, best=scores.get(place) == top) for place, row in enumerate(rows)]


def table_lines(rows: Sequence[Row]) -> Iterator[str]:
    for part, names in columns(rows).items():
        if not names:
            continue
        table = [["", "setting", "jobs", *names]]
        for row in rows:
            cells = (_cell(row.figures.get(part, {}).get(name)) for name in names)
            table.append(["*" * row.best, row.name, f"{len(row.finished)}/{len(row.jobs)}", *cells])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield f"\n{_HEADINGS[part]}"
        yield from ("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
    if any(row.figures for row in rows):
        yield "\nEach cell is the mean ± standard deviation over seeds, then their counts added up."


def write_csv(rows: Sequence[Row], path: Path) -> None:
    keys = list(dict.fromkeys(key for row in rows for key in row.setting))
    figures = [(part, name) for part, names in columns(rows).items() for name in names]
    measures = [f"{part} {name} {one}" for part, name in figures for one in ("mean", "sd", "count", "total")]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*map(inert, keys), "jobs", "finished", "best on validation", *measures])
    for row in rows:
        cells: list[object] = [inert(row.setting.get(key, "")) for key in keys]
        cells += [" ".join(map(str, row.jobs)), len(row.finished), "yes" if row.best else ""]
        for part, name in figures:
            if figure := row.figures.get(part, {}).get(name):
                spread = "" if figure.spread is None else round(figure.spread, 6)
                cells += [round(figure.mean, 6), spread, *figure.sums]
            else:
                cells += [""] * 4
        writer.writerow(cells)
    # Without the byte-order mark, Excel misreads UTF-8.
    write_lines(path, ["\ufeff", text.getvalue()])


def _row(sweep: Sweep, setting: tuple[str, ...], jobs: list[Job]) -> Row:
    finished = [job for job in jobs if sweep.finished(job)]
    figures: dict[str, dict[str, Figure]] = {}
    for job in finished:
        for part, name, count, total in _counts(sweep, job):
            if total:
                earlier = figures.setdefault(part, {}).get(name, Figure(()))
                figures[part][name] = Figure((*earlier.counts, (count, total)))
    return Row(
        setting={key: value for key, _, value in (one.partition("=") for one in setting)},
        jobs=tuple(job.number for job in jobs),
        finished=tuple(job.number for job in finished),
        figures=figures,
    )


def _counts(sweep: Sweep, job: Job) -> Iterator[tuple[str, str, int, int]]:
    run = sweep.job(job.number)
    if job.command == "diagnose":
        from rft.runs.diagnoses.folder import sweep_figures

        yield from ((DIAGNOSIS, name, *counts) for name, counts in (sweep_figures(run.path) or {}).items())
        return
    summary = run.summary.read()
    validation = MADE_UP if any(one.made_up for one in summary.validation.values()) else VALIDATION
    for part, arms in ((validation, summary.validation), (HELD_OUT, summary.eval)):
        chosen = {RECOMMENDED: arms[summary.recommended]} if summary.recommended in arms else {}
        yield from ((part, arm, score.correct, score.total) for arm, score in (chosen | arms).items())


def columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    return {
        part: list(dict.fromkeys(name for row in rows for name in row.figures.get(part, ())))
        for part in _HEADINGS
    }


def _cell(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    spread = "" if figure.spread is None else f" ± {figure.spread:.3f}"
    return "{:.3f}{} ({}/{})".format(figure.mean, spread, *figure.sums)
