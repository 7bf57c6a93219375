"""Training in several processes, through `accelerate launch`.

The job goes to them as files in a private folder. The first process alone writes the checkpoint, and tells
this one how far it is, in lines on its standard output.
"""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from rft.core.config.model import ModelSettings
from rft.core.config.training import DpoSettings, LoraSettings
from rft.core.disk.files import RecordFile, RecordStream
from rft.core.errors import InputError, ServerError
from rft.core.progress import Progress
from rft.models.generation.remote import guardian
from rft.models.training.distribution import Distribution
from rft.models.training.protocol import OnStep, TrainingJob
from rft.models.training.rows import Row
from rft.models.weights import pick_device

EVENT = "rft-event "
_LAST_LINES = 20


@dataclass(frozen=True)
class Order:
    model: ModelSettings
    lora: LoraSettings
    dpo: DpoSettings
    start: str | None
    folder: str
    seed: int
    learning_rate: float | None
    epochs: float | None


class OrderFolder:
    def __init__(self, path: str) -> None:
        self.order = RecordFile(Path(path, "order.json"), Order)
        self.rows = RecordStream(Path(path, "rows.jsonl"), dict)


def check_processes(model: ModelSettings, settings: DpoSettings) -> None:
    (spread := Distribution.of(settings)).check_machines()
    device, wanted = pick_device(model).type, spread.per_machine
    available = {"cuda": torch.cuda.device_count(), "cpu": wanted}.get(device, 1)
    if wanted > available:
        asked = (
            f"num_processes in {settings.accelerate_config}"
            if settings.accelerate_config
            else "dpo.processes"
        )
        raise InputError(f"{asked} needs {wanted} GPUs here, and {available} are visible. Lower it.")


def fit_in_processes(
    settings: tuple[ModelSettings, LoraSettings, DpoSettings],
    job: TrainingJob,
    rows: Sequence[Row],
    progress: Progress,
) -> None:
    model, _, dpo = settings
    check_processes(model, dpo)
    spread, folder = Distribution.of(dpo), job.folder.resolve()
    # Other machines see the run's folder, but not this one's temporary files.
    place = folder.parent if spread.machines > 1 else None
    with tempfile.TemporaryDirectory(prefix="rft-training-", dir=place) as scratch:
        files, start = OrderFolder(scratch), str(job.start.resolve()) if job.start else None
        files.order.write(Order(*settings, start, str(folder), job.seed, job.learning_rate, job.epochs))
        files.rows.write(rows)
        # The guardian ends them all when this process ends, however it does.
        command = [sys.executable, "-P", guardian.__file__, scratch, *_command(dpo, spread, scratch)]
        pipes: dict = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(
            command,
            env=_environment(model, spread.per_machine),
            text=True,
            errors="replace",
            start_new_session=True,
            **pipes,
        ) as child:
            assert child.stdin is not None and child.stdout is not None
            try:
                last_lines = _follow(child.stdout, progress, job.on_step)
            finally:
                child.stdin.close()
    if child.returncode:
        raise ServerError("\n".join(["A training process failed. Its last lines:", *last_lines]))


def _command(dpo: DpoSettings, spread: Distribution, scratch: str) -> list[str]:
    options: dict[str, object] = {"config_file": dpo.accelerate_config}
    if dpo.accelerate_config is None:
        # A config file of its own, so that the user's default one, for FSDP perhaps, does not apply.
        options = {
            "config_file": (config := Path(scratch, "accelerate.yaml")),
            "num_processes": dpo.processes,
        }
        config.write_text(
            "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nmixed_precision: 'no'\n"
        )
    if spread.machines == 1:
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            options["main_process_port"] = unused.getsockname()[1]
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    launch = [sys.executable, "-m", "accelerate.commands.launch", *words]
    module = ["--module", "rft.models.training.child", scratch]
    if not spread.needs_srun:
        return [*launch, *module]
    on_each = f'exec {shlex.join(launch)} --machine_rank "$SLURM_NODEID" {shlex.join(module)}'
    return [
        "srun",
        f"--nodes={spread.machines}",
        "--ntasks-per-node=1",
        "--kill-on-bad-exit",
        "sh",
        "-c",
        on_each,
    ]


def _environment(model: ModelSettings, processes: int) -> dict[str, str]:
    if pick_device(model).type == "cuda":
        return dict(os.environ)
    return {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // processes))} | dict(os.environ)


def _follow(lines: Iterable[str], progress: Progress, on_step: OnStep) -> list[str]:
    other: deque[str] = deque(maxlen=_LAST_LINES)
    tick: Callable[[], None] | None = None
    with ExitStack() as stage:
        for line in lines:
            match json.loads(line.partition(EVENT)[2]) if EVENT in line else None:
                case ["stage", name, total]:
                    stage.close()
                    tick = stage.enter_context(progress.stage(name, total))
                case ["tick"] if tick:
                    tick()
                case ["step", log]:
                    on_step(log)
                case ["say", *texts]:
                    progress.say(*texts)
                case ["refused", text]:
                    raise InputError(text)
                case _:
                    other.append(f"  {line.rstrip()[:300]}")
    return list(other)
