"""Starting and finishing a sweep. Every config is checked, and the plan stored, before the first job."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from rft.cli.sweep import launching
from rft.cli.sweep.jobs import Launch, planned, share_of
from rft.core.errors import InputError, explained
from rft.core.terminal import remark, show
from rft.report import closing_line
from rft.runs.config.checks import to_config
from rft.runs.config.compose import keys_of, load_config, prepare_overrides
from rft.runs.store.folder import RunFolder
from rft.runs.store.trust import launcher_code, named_code, note_as_run, refuse_strange_code, refuse_unknown
from rft.runs.sweeps.plan import Command, Job, Sweep
from rft.runs.sweeps.table import sweep_rows, table_lines, write_csv

_FOLDER = "hydra.sweep.dir="


def run_sweep(overrides: Sequence[str], command: Command = "train") -> int:
    """The exit status: 0 if every job finished, 3 if the others wait for replies, else 1."""
    sweep, prepared, checked, task, is_grid = _composed(overrides, command)
    jobs = checked if is_grid else []
    with sweep.locked():
        _refuse_another(sweep, jobs)
        for job in checked:
            note_as_run([*named_code(to_config(job.config)), *launcher_code(job.launcher)])
        sweep.record(jobs)
        remark(f"Sweep {sweep.path}. Jobs: {len(jobs) or 'as the sweeper chooses'}.")
        return _carry_out(sweep, prepared, task)


def jobs_to_check(overrides: Sequence[str]) -> list[Job]:
    """Those of a grid; of a search, each key's choices or ends. Nothing is written."""
    sweep, _, checked, _, is_grid = _composed(overrides, "train")
    _refuse_another(sweep, checked if is_grid else [])
    return checked


def _composed(overrides: Sequence[str], command: Command) -> tuple[Sweep, list[str], list[Job], Launch, bool]:
    prepared = [
        _FOLDER + launching.quoted(one.removeprefix(_FOLDER)) if one.startswith(_FOLDER) else one
        for one in prepare_overrides(overrides, sweep=True)
    ]
    prepared = launching.with_defaults(prepared)
    settings = launching.hydra_settings(prepared)
    params = settings.sweeper.get("params") or {}
    # Hydra lets an override replace one of the file's only if both are spelled alike.
    spelled = {f"++{key.lstrip('+')}": key for key in params}
    prepared = [
        spelled.get(key, key) + sign + value for key, sign, value in (one.partition("=") for one in prepared)
    ]
    in_file = [f"{key}={value}" for key, value in params.items()]
    own = launching.parse([*in_file, *(one for one in prepared if not launching.is_hydras(one))])
    fixed_keys = frozenset(one.key_or_group for one in own if not one.is_sweep_override())
    launcher, is_grid = launching.launcher_of(settings), launching.is_grid(settings)
    checked = [
        planned(number, command, job, fixed_keys, load_config(job), launcher)
        for number, job in enumerate(launching.grid(own) if is_grid else launching.corners(own))
    ]
    if not checked:
        raise InputError("The sweep has no jobs, since one of its ranges is empty. Widen it.")
    if not is_grid and any(to_config(job.config).reflector.answers_later for job in checked):
        raise InputError(
            "A search needs each job's result to choose the next, so it cannot wait for reflector=batch. "
            "List the values to try, or use reflector=server."
        )
    sweep = Sweep(str(settings.sweep.dir) if settings.sweep.dir else None)
    task = dataclasses.replace(_task(sweep, checked), fixed_keys=fixed_keys)
    if RunFolder(sweep.path).manifest.exists():
        raise InputError(f"{sweep.path} holds a run. Use another hydra.sweep.dir.")
    return sweep, prepared, checked, task, is_grid


def resume_sweep(path: str, changes: dict[str, Any], hydra_overrides: Sequence[str] = ()) -> int:
    """Finish every job in the plan, with the launcher that was used before unless another is named."""
    sweep = Sweep(path)
    for override in hydra_overrides:
        if not override.lstrip("+").startswith(("hydra/launcher=", "hydra.launcher.")):
            raise InputError(f"Resuming cannot change {override.partition('=')[0]}, only Hydra's launcher.")
    with sweep.locked():
        if not (jobs := sweep.jobs()):
            raise InputError(f"No job of {sweep.path} had started. Run the sweep's own command again.")
        if not any(one.startswith("hydra/launcher=") for one in hydra_overrides):
            refuse_unknown(sweep.path, launcher_code(jobs[0].launcher))
            hydra_overrides = [*launching.choosing(jobs[0].launcher), *hydra_overrides]
        hydra_overrides = launching.with_defaults(hydra_overrides)
        launcher = launching.launcher_of(launching.hydra_settings(hydra_overrides))
        jobs = [dataclasses.replace(_changed(sweep, job, changes), launcher=launcher) for job in jobs]
        left = [job for job in jobs if not sweep.finished(job)]
        for job in left:
            refuse_strange_code(RunFolder(path), to_config(sweep.values(job)), changes)
        task = dataclasses.replace(_task(sweep, left), resuming=True) if left else None
        sweep.record(jobs)
        if task is None:
            return _report(sweep)
        # The job that ran last goes last: if it takes the whole process down again, the others are done.
        left.sort(key=lambda job: _last_started(sweep, job))
        remark(f"Sweep {sweep.path}. Jobs left: {len(left)} of {len(jobs)}.")
        numbers = ",".join(str(job.number) for job in left)
        return _carry_out(sweep, [*hydra_overrides, f"+job={numbers}", "hydra.output_subdir=null"], task)


def _task(sweep: Sweep, jobs: list[Job]) -> Launch:
    launcher = jobs[0].launcher
    gpus = launching.gpus_to_share(launcher)
    for job in jobs:
        share_of(gpus or [], job)
    return Launch(
        folder=str(sweep.path), owner=os.getpid(), gpus=gpus, launcher=launcher, command=jobs[0].command
    )


def _refuse_another(sweep: Sweep, jobs: list[Job]) -> None:
    if not (stored := sweep.jobs()):
        return
    from rft.runs.store.manifest import changed_settings

    changes = [] if len(stored) == len(jobs) else [f"  jobs: {len(stored)} -> {len(jobs) or 'a new search'}"]
    for old, new in () if changes else zip(stored, jobs, strict=True):
        changes += [f"  command: {old.command} -> {new.command}"] * (old.command != new.command)
        changes += [
            f"  {line}" for line in changed_settings(to_config(sweep.values(old)), to_config(new.config), ())
        ]
    if changes:
        cure = f"Use another hydra.sweep.dir, or finish that sweep with: {sweep.resume_command}"
        raise InputError("\n".join([f"{sweep.path} holds a different sweep:", *dict.fromkeys(changes), cure]))


def _changed(sweep: Sweep, job: Job, changes: dict[str, Any]) -> Job:
    config = to_config(job.config, changes)
    if "rounds" in changes and job.command == "diagnose":
        raise InputError("A diagnosis has no rounds. Leave rounds out.")
    if "rounds" in changes and config.most_rounds < (begun := sweep.job(job.number).rounds_begun()):
        raise InputError(f"Job {job.number} of {sweep.path} has begun {begun} rounds. Raise rounds.")
    if varied := [key for key in keys_of(job.setting) if key in changes]:
        raise InputError(
            f"The sweep compares values of {varied[0]}, so resuming cannot set it. Leave it out."
        )
    return dataclasses.replace(job, config=dataclasses.asdict(config))


def _last_started(sweep: Sweep, job: Job) -> float:
    # A job writes its settings there each time that it starts.
    folder = sweep.job(job.number).path
    return folder.stat().st_mtime if folder.exists() else 0


def _carry_out(sweep: Sweep, overrides: list[str], task: Launch) -> int:
    if task.gpus is not None:
        remark(f"Each job's output goes to {sweep.logs}.")
    try:
        launching.launch(sweep, overrides, task)
    except KeyboardInterrupt:
        if task.launcher and task.gpus is None:
            remark("Jobs that the scheduler already has go on, unless you cancel them there.")
        remark(f"The sweep has stopped. Finished work is kept; to go on: {sweep.resume_command}")
        raise
    except Exception as error:
        # A launcher gives up when a worker is lost, and Optuna when no trial has a result.
        remark(f"rft: Hydra stopped early: {type(error).__name__}: {error}")
        if task.launcher:
            remark(f"To go on without the launcher: {sweep.resume_command} hydra/launcher=basic")
        _report(sweep)
        return 1
    return _report(sweep)


def _report(sweep: Sweep) -> int:
    from rft.report.comparisons import comparison_lines

    rows = sweep_rows(sweep.path)
    show(*table_lines(rows), *comparison_lines(sweep.path))
    with explained(f"Cannot write {sweep.table}", f"Mend that, then: {sweep.resume_command}"):
        write_csv(rows, sweep.table)
    show(f"The table is in {sweep.table}", closing_line(sweep.path))
    left = sorted(number for row in rows for number in row.jobs if number not in row.finished)
    if waiting := {number: requests for number in left if (requests := sweep.awaited(number))}:
        remark("\n  ".join(["These requests are waiting for replies:", *map(str, waiting.values())]))
        remark(f"Save each N.replies.jsonl beside its N.requests.jsonl, then: {sweep.resume_command}")
    if failed := [number for number in left if number not in waiting]:
        numbers = ", ".join(map(str, failed))
        remark(f"rft: these jobs did not finish: {numbers}. To try them again: {sweep.resume_command}")
    return 1 if failed else 3 if waiting else 0
