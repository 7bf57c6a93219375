"""Which exports a run has, so that `from_run` finds their feedback.

The places are noted in the user's own state folder: an export names no path, and its run is only read.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_state_path

from rft.core.disk.files import RecordFile
from rft.core.errors import InputError
from rft.core.identity import digest
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import read_manifest
from rft.runs.store.model_manifest import EXPORT_MANIFEST, export_header


def note_export(run: RunFolder, export: Path) -> None:
    places = {"run": str(run.path.resolve()), "export": str(export.resolve())}
    # Without a place to note it, the cost is `data.feedback` later on.
    with contextlib.suppress(OSError):
        RecordFile(_notes(read_manifest(run)["id"]) / f"{digest(places)}.json", dict).write(places)


def exports_of(run: RunFolder) -> list[Path]:
    """Those that are still where they were written."""
    run_id = read_manifest(run)["id"]
    return [path for path in _places(run_id, "export") if _run_id(path) == run_id]


def run_of(export: Path) -> RunFolder:
    run_id = _run_id(export)
    for run in map(RunFolder, _places(run_id, "run")):
        if run.manifest.exists() and read_manifest(run)["id"] == run_id:
            return run
    raise InputError(
        f"{export} is an export, and training needs the run that it came from. "
        f"Give from_run=THAT_RUN data.feedback={export}."
    )


def is_export(path: Path) -> bool:
    return (path / EXPORT_MANIFEST).exists()


def _run_id(export: Path) -> str | None:
    return (export_header(export / EXPORT_MANIFEST) or {}).get("run_id")


def _places(run_id: str | None, kind: str) -> Iterator[Path]:
    notes = sorted(_notes(run_id).glob("*.json"))
    yield from dict.fromkeys(Path(RecordFile(note, dict[str, str]).read()[kind]) for note in notes)


def _notes(run_id: str | None) -> Path:
    return user_state_path("rft") / "exports" / digest(run_id)
