"""Hydra's side of a sweep: its own settings, the jobs that the overrides stand for, and the launch."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from hydra import initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rft.cli.sweep.gpus import visible_gpus
from rft.cli.sweep.jobs import Launch
from rft.core.errors import InputError
from rft.runs.config.compose import CONF_DIR, load_config, search_path
from rft.runs.sweeps.plan import Sweep

_EXTRAS = {"joblib": "joblib", "submitit_local": "submitit", "submitit_slurm": "submitit", "optuna": "optuna"}
_ON_THIS_MACHINE = (".JoblibLauncher", ".LocalLauncher")
_JOBS_WITHOUT_GPUS = 2

OmegaConf.register_new_resolver(
    "rft.side_by_side", lambda: len(visible_gpus()) or _JOBS_WITHOUT_GPUS, replace=True
)


def is_hydras(override: str) -> bool:
    return override.lstrip("+").startswith(("hydra.", "hydra/"))


def hydra_settings(overrides: Sequence[str]) -> DictConfig:
    """The `hydra` section, which an experiment file may have set too."""
    try:
        with _hydra() as hydra:
            return hydra.compose_config("config", [*search_path(), *overrides], RunMode.MULTIRUN).hydra
    except (HydraException, OmegaConfBaseException) as error:
        missing = str(error.missing_cfg_file) if isinstance(error, MissingConfigException) else ""
        group, _, choice = missing.rpartition("/")
        if group.startswith("hydra/") and choice in _EXTRAS:
            raise InputError(
                f'{group}={choice} needs an extra: pip install ".[{_EXTRAS[choice]}]".'
            ) from None
        if own := [one for one in overrides if not is_hydras(one)]:
            # If the fault is in rft's keys, this says so in better words.
            load_config(next(corners(parse(own))))
        reason = " ".join(str(error).partition("Config search path")[0].split())
        raise InputError(f"Hydra refuses the sweep's settings: {reason}") from None


def with_defaults(overrides: Sequence[str]) -> list[str]:
    """With rft's defaults for the chosen launcher and sweeper, which experiments and overrides still beat."""
    choices = hydra_settings(overrides).runtime.choices
    wanted = {f"hydra/for_{kind}": choices[f"hydra/{kind}"] for kind in ("launcher", "sweeper")}
    own = [
        f"{group}={name}" for group, name in wanted.items() if (CONF_DIR / group / f"{name}.yaml").exists()
    ]
    return [*own, *overrides]


def launcher_of(settings: DictConfig) -> dict[str, Any] | None:
    """Unresolved, so that it still holds after the folder has moved."""
    if settings.launcher._target_.endswith(".BasicLauncher"):
        return None
    return cast(dict[str, Any], OmegaConf.to_container(settings.launcher))


def choosing(launcher: dict[str, Any] | None) -> list[str]:
    """The overrides that bring a stored launcher back."""
    if launcher is None:
        return []
    ConfigStore.instance().store(group="hydra/launcher", name="as_before", node=launcher)
    return ["hydra/launcher=as_before"]


def gpus_to_share(launcher: dict[str, Any] | None) -> list[str] | None:
    """Read here, since submitit hides every GPU from its local jobs. A scheduler shares them out itself."""
    return visible_gpus() if launcher and launcher["_target_"].endswith(_ON_THIS_MACHINE) else None


def is_grid(settings: DictConfig) -> bool:
    return settings.sweeper._target_.endswith(".BasicSweeper")


def parse(overrides: Sequence[str]) -> list[Override]:
    """Of those for one key, the last counts."""
    try:
        with _hydra() as hydra:
            parsed = OverridesParser.create(hydra.config_loader).parse_overrides(list(overrides))
    except HydraException as error:
        raise InputError(f"The sweep cannot be read: {str(error).splitlines()[0]}.") from None
    return list({one.get_key_element(): one for one in parsed}.values())


def grid(overrides: list[Override]) -> list[list[str]]:
    """Each job's overrides, in the order in which Hydra numbers them."""
    if interval := next((one for one in overrides if one.is_interval_sweep()), None):
        raise InputError(f"{interval.key_or_group} is an interval. List values, or add hydra/sweeper=optuna.")
    (jobs,) = BasicSweeper.split_arguments(overrides, None)
    return jobs


def corners(overrides: list[Override]) -> Iterator[list[str]]:
    """What can be checked of a search ahead: each key's choices or ends, with the others at their first."""
    choices = [[f"{one.get_key_element()}={value}" for value in _values(one)] for one in overrides]
    first = [values[0] for values in choices]
    yield first
    for place, values in enumerate(choices):
        yield from ([*first[:place], value, *first[place + 1 :]] for value in values[1:])


def launch(sweep: Sweep, overrides: Sequence[str], task: Launch) -> None:
    folders = [
        f"hydra.sweep.dir={quoted(str(sweep.path))}",
        f"hydra.sweep.subdir=${{{'job' if task.resuming else 'hydra.job.num'}}}",
        # The config's paths are relative to where the command was typed.
        "hydra.job.chdir=false",
    ]
    with _hydra() as hydra:
        hydra.multirun("config", task, [*search_path(), *overrides, *folders], with_log_configuration=False)


def quoted(path: str) -> str:
    return path if path.startswith(("'", '"')) else json.dumps(path, ensure_ascii=False)


def _values(override: Override) -> list[object]:
    if isinstance(interval := override.value(), IntervalSweep):
        return [interval.start, interval.end]
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if values := list(override.sweep_string_iterator()):
        return list(values)
    raise InputError(f"{override.input_line} has no values. Widen it.")


@contextmanager
def _hydra() -> Iterator[Any]:
    with initialize_config_dir(os.fspath(CONF_DIR), job_name="rft", version_base="1.3"):
        yield GlobalHydra.instance().hydra
