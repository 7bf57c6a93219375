"""`sweep.json`: every job's number, setting and whole config, so that nothing is composed twice."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock
from pydantic import BeforeValidator

from rft.core.disk.files import RecordFile
from rft.models.generation.remote.batch_files import awaited
from rft.runs.results.caveats import is_dead_end
from rft.runs.store import migrate
from rft.runs.store.folder import RunFolder, WorkFolder
from rft.runs.store.paths import anchored, started_in

Command = Literal["train", "diagnose"]


@dataclass(frozen=True, kw_only=True)
class Job:
    number: int
    command: Command = "train"
    setting: list[str]
    """The values that the sweep varies, as KEY=VALUE."""
    config: dict[str, Any]
    launcher: dict[str, Any] | None = None
    """Hydra's config of the launcher; None for the basic one."""
    started_in: tuple[str, ...] = ()


_JOBS: Any = Annotated[list[Job], BeforeValidator(migrate.jobs)]


class Sweep(WorkFolder):
    key, prefix = "hydra.sweep.dir", "sweep-"

    def __init__(self, path: str | Path | None) -> None:
        super().__init__(path)
        self.logs = self.path / "logs"
        self.gpu_locks = self.path / ".gpus"
        self.plan: RecordFile[list[Job]] = RecordFile(self.path / "sweep.json", _JOBS)
        self.table = self.path / "sweep.csv"

    def job(self, number: int) -> RunFolder:
        return RunFolder(self.path / str(number))

    def log(self, number: int) -> Path:
        return self.logs / f"{number}.log"

    def jobs(self) -> list[Job]:
        return self.plan.get() or []

    def values(self, job: Job) -> dict[str, Any]:
        """Its config, with paths that lead from the current folder."""
        return anchored(job.config, self.path, job.started_in)

    def find(self, number: int) -> Job | None:
        return next((job for job in self.jobs() if job.number == number), None)

    def record(self, jobs: Iterable[Job]) -> None:
        """Add or replace jobs. Those of a study each do so as they start, from their own processes."""
        with FileLock(self.path / ".jobs.lock"):
            here = tuple(started_in(self.path))
            placed = (dataclasses.replace(job, started_in=job.started_in or here) for job in jobs)
            merged = {job.number: job for job in (*self.jobs(), *placed)}
            self.plan.write([merged[number] for number in sorted(merged)])

    def awaited(self, number: int) -> Path | None:
        """The file of requests to which the job has no replies yet."""
        exchange = awaited(self.job(number).batch)
        return exchange.requests if exchange else None

    def finished(self, job: Job) -> bool:
        run = self.job(job.number)
        if job.command == "diagnose":
            from rft.runs.diagnoses.folder import sweep_figures

            return run.path.is_dir() and sweep_figures(run.path) is not None
        if not run.summary.exists() or not job.config["rounds"] or not job.config["model"]["name"]:
            return run.summary.exists()
        return run.round(job.config["rounds"]).result.exists() or is_dead_end(run.summary.read().rounds[-1])
