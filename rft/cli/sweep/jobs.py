"""Carrying out one job, wherever the launcher has put it. A job that fails returns None, and costs no other.

Jobs that share a machine each get a fresh interpreter: a launcher's worker may be used again, and a process
cannot change its GPUs once CUDA has started. The worker only holds the GPUs' locks, and waits.
"""

import dataclasses
import json
import math
import os
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psutil
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rft.cli.sweep.gpus import gpus_needed, taken
from rft.core.config.schema import Config
from rft.core.errors import InputError, ServerError, WaitingForReplies
from rft.core.terminal import remark
from rft.runs.config.checks import flatten, refuse_idle_keys, to_config
from rft.runs.config.compose import from_hydra
from rft.runs.sweeps.plan import Command, Job, Sweep

if TYPE_CHECKING:
    from rft.data.splits import Splits


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What Hydra calls for each job. It is pickled for launchers' other processes."""

    folder: str
    owner: int
    """The id of the sweep's own process."""
    gpus: list[str] | None
    """Those to share out, if jobs run side by side on this machine; else None."""
    launcher: dict[str, Any] | None
    command: Command
    fixed_keys: frozenset[str] = frozenset()
    resuming: bool = False
    """If so, Hydra sweeps over nothing but the numbers of stored jobs, as the key `job`."""

    def __call__(self, composed: DictConfig) -> float | None:
        sweep = Sweep(self.folder)
        number = composed.job if self.resuming else HydraConfig.get().job.num
        try:
            job = sweep.find(number) or self._record(sweep, number, composed)
            if self.gpus is not None:
                return self._run_apart(sweep, job, self.gpus)
        except InputError as error:
            remark(f"rft: job {number}: {error}")
            return None
        if self.launcher:
            from rft.core.process import tune_process

            # The scheduler's signals stay with the launcher, which requeues the job on them.
            tune_process()
        return run_here(sweep, job, self.resuming)

    def _record(self, sweep: Sweep, number: int, composed: DictConfig) -> Job:
        """A sweeper such as Optuna chooses each job just before it starts."""
        overrides = HydraConfig.get().overrides.task
        job = planned(
            number, self.command, overrides, self.fixed_keys, from_hydra(composed, overrides), self.launcher
        )
        sweep.record([job])
        return job

    def _run_apart(self, sweep: Sweep, job: Job, gpus: list[str]) -> float | None:
        with taken(gpus, share_of(gpus, job), sweep.gpu_locks) as own:
            if not psutil.pid_exists(self.owner):
                return None
            where = f" on GPU {','.join(own)}" if own else ""
            remark(f"Job {job.number} starts{where}. {' '.join(job.setting)}")
            status, metric = self._wait_for_child(sweep, job.number, own)
        if sweep.finished(job):
            remark(f"Job {job.number} is done.")
        elif sweep.awaited(job.number):
            remark(f"Job {job.number} is waiting for replies.")
        else:
            lines = sweep.log(job.number).read_text(errors="replace").splitlines()
            cause = f"Signal {-status} ended it." if status < 0 else "".join(lines[-1:])
            remark(f"Job {job.number} failed. {cause}")
        return metric

    def _wait_for_child(self, sweep: Sweep, number: int, own: list[str]) -> tuple[int, float | None]:
        sweep.logs.mkdir(exist_ok=True)
        with sweep.log(number).open("ab") as log, tempfile.TemporaryFile() as reply:
            request = json.dumps([self.folder, number, self.resuming, self.owner, reply.fileno()])
            child = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "rft.cli.sweep", request],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[reply.fileno()],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(own)},
            )
            try:
                child.wait()
            finally:
                child.terminate()
                child.wait()
            reply.seek(0)
            return child.returncode, json.loads(reply.read() or "null")


def planned(
    number: int,
    command: Command,
    overrides: list[str],
    fixed_keys: frozenset[str],
    config: Config,
    launcher: dict[str, Any] | None,
) -> Job:
    """The job, once its config has been checked."""
    if config.run_dir is not None:
        raise InputError("Each job of a sweep has its own folder. Use hydra.sweep.dir=FOLDER, not run_dir.")
    if command == "diagnose":
        from rft.diagnosis.api import check_config

        check_config(config)
    elif config.from_run:
        from rft.loop.inheritance import with_inherited_settings

        refuse_idle_keys(with_inherited_settings(config))
    else:
        refuse_idle_keys(config)
    setting = [text for one in overrides if (text := one.lstrip("+")).partition("=")[0] not in fixed_keys]
    return Job(
        number=number, command=command, setting=setting, config=dataclasses.asdict(config), launcher=launcher
    )


def share_of(gpus: list[str], job: Job) -> int:
    count = gpus_needed(to_config(job.config)) if gpus else 0
    if count > len(gpus):
        raise InputError(
            f"Job {job.number} needs {count} GPUs, and {len(gpus)} are visible. "
            "Lower dpo.processes, backend.devices or backend.data_parallel."
        )
    return count


def run_here(sweep: Sweep, job: Job, resuming: bool) -> float | None:
    """The job's metric: for a run, the recommended arm's validation accuracy."""
    path, metric = sweep.job(job.number).path, None
    try:
        config = to_config(sweep.values(job), {"run_dir": str(path)})
        if job.command == "diagnose":
            from rft.diagnosis.api import is_diagnosis, resume_diagnosis, run_diagnosis

            begun = resuming and is_diagnosis(path)
            changes = {key: value for key, value in flatten(job.config) if key.startswith("backend.")}
            metric = resume_diagnosis(path, changes) if begun else run_diagnosis(config)
        else:
            from rft.loop.api import run_config

            summary = run_config(config, _data_as_read(sweep, job) if resuming else None)
            metric = summary.validation[summary.recommended].accuracy if summary.recommended else None
    except (InputError, ServerError) as error:
        remark(f"rft: {path}: {error}")
    except WaitingForReplies as waiting:
        remark(str(waiting))
    except Exception:
        remark(traceback.format_exc().rstrip())
    if "torch" in sys.modules:
        from rft.models.weights import free_memory

        # Here, where no traceback holds the job's models any more.
        free_memory()
    # Told NaN, Hydra's Optuna sweeper ends the study.
    return None if metric is None or math.isnan(metric) else metric


def _data_as_read(sweep: Sweep, job: Job) -> "Splits | None":
    """A job that never started takes a finished one's copy, so that all are measured on the same problems."""
    from rft.runs.store.damage import ROWS, refuse_damage
    from rft.runs.store.manifest import stored_splits

    def source(one: Job) -> tuple[object, ...]:
        config = to_config(one.config)
        return config.data, config.task.name

    if sweep.job(job.number).config.exists():
        return stored_splits(sweep.job(job.number))
    for other in [] if job.config.get("from_run") else sweep.jobs():
        if sweep.finished(other) and not other.config.get("from_run") and source(other) == source(job):
            run = sweep.job(other.number)
            refuse_damage(run, ROWS)
            note = f"The data is job {other.number}'s copy, and the notes on it are there."
            return dataclasses.replace(stored_splits(run), notes=[note])
    return None
