"""`--multirun`: Hydra launches the jobs, after every one's config has been checked and the plan stored."""

import dataclasses
import json
import math
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

import hydra
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from rft.api import run_config
from rft.compose import CONF_DIR, from_hydra, load_config, prepare_overrides, search_path
from rft.config import Config
from rft.errors import InputError, ServerError
from rft.manifest import stored_splits
from rft.run import RunFolder, SweepFolder
from rft.terminal import printable
from rft.validation import to_config


def run_sweep(overrides: Sequence[str]) -> int:
    prepared = prepare_overrides(overrides, sweep=True)
    if any(override.startswith("++run_dir=") for override in prepared):
        raise InputError("Each job of a sweep has its own folder. Use hydra.sweep.dir=FOLDER, not run_dir.")
    try:
        parsed = OverridesParser.create().parse_overrides(prepared)
        named = {override.key_or_group: override.value() for override in parsed}
        own = [override for override in parsed if not override.key_or_group.startswith("hydra")]
        (jobs,) = BasicSweeper.split_arguments(own, None)
        varied = {override.key_or_group for override in own if override.is_sweep_override()}
    except HydraException as error:
        raise InputError(f"The sweep cannot be expanded: {error}") from None
    plan = [
        {
            "setting": [text for one in job if (text := one.lstrip("+")).partition("=")[0] in varied],
            "config": dataclasses.asdict(load_config(job)),
        }
        for job in jobs
    ]
    sweep = SweepFolder(named.get("hydra.sweep.dir"))
    if sweep.plan.exists() and sweep.plan.read() != plan:
        raise InputError(f"{sweep.path} holds a different sweep. Use another hydra.sweep.dir.")
    sweep.plan.write(plan)

    folders = [
        f"hydra.sweep.dir={json.dumps(str(sweep.path), ensure_ascii=False)}",
        "hydra.sweep.subdir=${hydra.job.num}",
    ]
    # Hydra reads nothing but sys.argv.
    typed, sys.argv = sys.argv, ["rft train", "--multirun", *search_path(), *prepared, *folders]
    try:
        hydra.main(os.fspath(CONF_DIR), "config", version_base="1.3")(_hydra_job)()
    finally:
        sys.argv = typed
    return _report(sweep)


def resume_sweep(sweep: SweepFolder, changes: dict[str, Any]) -> int:
    """Finish every job in this process, those that never started included."""
    jobs = sweep.plan.read()
    configs = [to_config(job["config"], changes) for job in jobs]
    if any(config.rounds < sweep.job(number).rounds_begun() for number, config in enumerate(configs)):
        raise InputError(f"Jobs of {sweep.path} have already begun more rounds than that. Raise rounds.")
    sweep.plan.write(
        [job | {"config": dataclasses.asdict(config)} for job, config in zip(jobs, configs, strict=True)]
    )
    for number, config in enumerate(configs):
        _run_job(config, sweep.job(number))
    return _report(sweep)


def _hydra_job(composed: DictConfig) -> float:
    return _run_job(from_hydra(composed), RunFolder(HydraConfig.get().runtime.output_dir))


def _run_job(config: Config, run: RunFolder) -> float:
    """The recommended arm's validation accuracy. A job that fails does not cost the others."""
    try:
        stored = stored_splits(run) if run.config.exists() else None
        summary = run_config(dataclasses.replace(config, run_dir=str(run.path)), stored)
    except (InputError, ServerError) as error:
        print(printable(f"rft: {run.path}: {error}"), file=sys.stderr)
    except Exception:
        traceback.print_exc()
    else:
        if summary.recommended:
            return summary.validation[summary.recommended].accuracy
    return math.nan


def _report(sweep: SweepFolder) -> int:
    jobs = sweep.plan.read()
    print(printable("\n".join(_table(sweep, jobs))))
    failed = [
        str(number) for number in range(len(jobs)) if not _finished(sweep.job(number), jobs[number]["config"])
    ]
    if failed:
        print(
            f"rft: these jobs did not finish: {', '.join(failed)}. `rft resume` tries them again.",
            file=sys.stderr,
        )
    return 1 if failed else 0


def _finished(run: RunFolder, config: dict) -> bool:
    return run.summary.exists() and (
        run.round(config["rounds"]).result.exists() or not config["model"]["name"]
    )


def _table(sweep: SweepFolder, jobs: list[dict]) -> Iterator[str]:
    accuracies: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number, job in enumerate(jobs):
        if (summary := sweep.job(number).summary).exists():
            setting = " ".join(one for one in job["setting"] if not one.startswith("seed="))
            for arm, score in summary.read().validation.items():
                accuracies[setting or "all jobs"][arm].append(score.accuracy)
    yield f"\nSweep {sweep.path}. Validation accuracy, as mean ± standard deviation (seeds):"
    for setting, arms in accuracies.items():
        cells = (
            f"{arm} {fmean(values):.3f}{f' ± {stdev(values):.3f}' if len(values) > 1 else ''} ({len(values)})"
            for arm, values in arms.items()
        )
        yield f"  {setting}: {', '.join(cells)}"
