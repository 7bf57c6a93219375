"""`sweep.json`: every job's number, setting and whole config, so that nothing is composed twice."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from rft.core.errors import InputError
from rft.core.files import RecordFile
from rft.runs.folder import RunFolder, SweepFolder

Command = Literal["train", "diagnose"]


@dataclass(frozen=True, kw_only=True)
class Job:
    number: int = -1
    """Where it is not stored, it is the job's place in the file."""
    command: Command = "train"
    setting: list[str]
    """The values that the sweep varies, as KEY=VALUE."""
    config: dict[str, Any]
    launcher: dict[str, Any] | None = None
    """Hydra's config of the launcher; None for the basic one."""


class Sweep(SweepFolder):
    def __init__(self, path: object) -> None:
        super().__init__(path)
        self.logs = self.path / "logs"
        self.gpu_locks = self.path / ".gpus"
        self._jobs = RecordFile(self.plan.path, list[Job])

    def log(self, number: int) -> Path:
        return self.logs / f"{number}.log"

    def jobs(self) -> list[Job]:
        stored = self._jobs.read() if self._jobs.exists() else []
        return [
            dataclasses.replace(job, number=place) if job.number < 0 else job
            for place, job in enumerate(stored)
        ]

    def find(self, number: int) -> Job | None:
        return next((job for job in self.jobs() if job.number == number), None)

    def record(self, jobs: Iterable[Job]) -> None:
        """Add or replace jobs. Those of a study each do so as they start, from their own processes."""
        with FileLock(self.path / ".jobs.lock"):
            merged = {job.number: job for job in (*self.jobs(), *jobs)}
            self._jobs.write([merged[number] for number in sorted(merged)])

    def finished(self, job: Job) -> bool:
        run = self.job(job.number)
        if job.command == "diagnose":
            from rft.runs.diagnoses.folder import sweep_figures

            return run.path.is_dir() and sweep_figures(run.path) is not None
        return run.summary.exists() and (
            run.round(job.config["rounds"]).result.exists() or not job.config["model"]["name"]
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(RunFolder(self.path).locked())
            except InputError as error:
                raise InputError(str(error).replace("another run_dir", "another hydra.sweep.dir")) from None
            yield
