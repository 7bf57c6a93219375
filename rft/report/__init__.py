"""One self-contained HTML page about a run, a sweep or a diagnosis.

It is made from the folder's files alone: no model loads, nothing is graded again, and no lock is taken.
"""

from pathlib import Path

from rft.core.errors import InputError


def closing_line(path: Path) -> str:
    """Write the page for finished work, and say where it is. The work does not fail if the page does."""
    try:
        return f"The report is in {write_report(path)}"
    except InputError as error:
        return f"There is no report. {error}"


def write_report(path: str | Path) -> Path:
    """Write `report.html` into the folder, which may be unfinished or in use, and return its path."""
    from rft.runs.diagnoses.folder import DiagnosisFolder
    from rft.runs.store.folder import RunFolder
    from rft.runs.sweeps.plan import Sweep

    run = RunFolder(path)
    try:
        if Sweep(path).plan.exists():
            from rft.report.sweep_page import write_sweep_page

            return write_sweep_page(run.path, write_report)
        if (diagnosis := DiagnosisFolder(path)).manifest.exists():
            from rft.report.diagnosis_page import write_diagnosis_page

            return write_diagnosis_page(diagnosis)
        if run.manifest.exists():
            from rft.report.run.page import write_run_page

            return write_run_page(run)
    except OSError as error:
        raise InputError(
            f"Cannot make {run.report}: {error.strerror} ({error.filename or run.path}). "
            "Mend that, or report on a copy of the folder."
        ) from None
    run.refuse_lost_manifest()
    problem = "is not a run, a sweep or a diagnosis" if run.path.exists() else "does not exist"
    raise InputError(f"{run.path} {problem}. Give a folder that `rft train` or `rft diagnose` made.")
