"""`rft check`: what a run would do, without loading any weights."""

from rft.cli.parser import SWEEP_FLAGS
from rft.core.errors import InputError
from rft.core.terminal import show

USAGE = """usage: rft check [KEY=VALUE ...] [--multirun]

A dry run of `rft train` with the same keys: the columns taken, the counts, one rendered prompt,
prompts that are too long, correct answers that the grader refuses, the plan, and what leaves the machine.
With --multirun, of each job."""


def main(argv: list[str]) -> None:
    from rft.core.progress import quieten_libraries
    from rft.loop.dry_run import dry_run
    from rft.runs.config.compose import load_config

    quieten_libraries()
    overrides = [argument for argument in argv if argument not in SWEEP_FLAGS]
    if len(overrides) < len(argv):
        _check_sweep(overrides)
    else:
        for line in dry_run(load_config(overrides)):
            show(line)


def _check_sweep(overrides: list[str]) -> None:
    from rft.cli.sweep import jobs_to_check
    from rft.loop.dry_run import dry_run
    from rft.runs.config.checks import to_config

    jobs, faults = jobs_to_check(overrides), []
    for job in jobs:
        name = " ".join([f"Job {job.number}", *job.setting])
        show(f"\n=== {name}")
        try:
            for line in dry_run(to_config(job.config)):
                show(line)
        except InputError as error:
            faults.append(f"{name}: {error}")
    if faults:
        raise InputError("\n".join([f"{len(faults)} of {len(jobs)} jobs would fail.", *faults]))
