"""How training is spread over processes: `dpo.processes`, or the user's own accelerate set-up."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import yaml

from rft.core.config.training import DpoSettings
from rft.core.errors import InputError


@dataclass(frozen=True)
class Distribution:
    processes: int = 1
    machines: int = 1
    sharded: bool = False
    """No process holds the whole model, so all must run it equally often."""
    needs_srun: bool = False
    """accelerate starts processes on its own machine alone, unless DeepSpeed's launcher does it."""

    @classmethod
    def of(cls, settings: DpoSettings) -> "Distribution":
        if (name := settings.accelerate_config) is None:
            return cls(settings.processes)
        try:
            values = yaml.safe_load(Path(name).read_bytes())
            processes, machines = int(values["num_processes"]), int(values.get("num_machines", 1))
            launcher = (values.get("deepspeed_config") or {}).get("deepspeed_multinode_launcher", "standard")
        except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"dpo.accelerate_config={name} is not a file with num_processes ({type(error).__name__}). "
                "Write one with `accelerate config --config_file FILE`."
            ) from None
        if processes < 1 or settings.batch_size % processes or settings.processes not in (1, processes):
            raise InputError(
                f"{name} has num_processes: {processes}. Make dpo.batch_size a multiple of that, and leave "
                "dpo.processes out."
            )
        sharded = values.get("distributed_type") in ("FSDP", "DEEPSPEED")
        return cls(processes, machines, sharded, needs_srun=machines > 1 and launcher == "standard")

    @property
    def per_machine(self) -> int:
        return self.processes // self.machines

    def check_machines(self) -> None:
        if self.needs_srun and not ("SLURM_JOB_ID" in os.environ and shutil.which("srun")):
            raise InputError(
                f"dpo.accelerate_config names {self.machines} machines. Run rft on the first node of a SLURM "
                "allocation that has as many, or name a deepspeed_multinode_launcher such as pdsh."
            )
