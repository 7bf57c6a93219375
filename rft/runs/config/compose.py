"""The only door to Hydra's composition: overrides in, a checked `Config` out."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rft.core.config.schema import Config
from rft.core.errors import InputError, nearest
from rft.runs.config.checks import GROUP_KEYS, KEYS, TEXT_KEYS, flatten, locate, to_config
from rft.tasks.kinds import TASKS

_PACKAGE = Path(__file__).resolve().parents[2]
# Inside the package in a wheel, beside it in a checkout.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_GROUPS = (*GROUP_KEYS, "experiment")
_QUICKSTART = "experiment=quickstart"
_DATA_KEYS = frozenset({"data.train", "data.eval", "diagnose.run", "data", "from_run", "task.database"})
_SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}

ConfigStore.instance().store(name="rft_schema", node=Config)
ConfigStore.instance().store(name="rft_nothing", node={"defaults": [{group: None} for group in _GROUPS]})
for _name in ("auto", *TASKS):
    ConfigStore.instance().store(group="task", name=_name, node={"name": _name})

ConfigSource = Mapping[str, Any] | Sequence[str] | None


def load_config(source: ConfigSource) -> Config:
    """`source` is a list of command-line overrides, or a mapping with nested or dotted keys."""
    if not isinstance(source, Mapping):
        prepared = prepare_overrides(shlex.split(source) if isinstance(source, str) else source or ())
        return from_hydra(_compose(prepared), prepared)
    if isinstance(source, DictConfig):
        source = _plain(source)
    values = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in flatten(source)
    }
    groups = [f"{group}={choice}" for group in _GROUPS if (choice := values.pop(group, None))]
    chosen = _with_default_experiment(groups, not _DATA_KEYS.isdisjoint(values))
    named = {"given": keys_of([*groups, *values]), "preset": _preset(chosen)}
    return to_config(_plain(_compose(chosen)), values, named)


def keys_of(overrides: Iterable[str]) -> list[str]:
    named = [one.lstrip("+").partition("=")[0] for one in overrides]
    keys = [f"{key}.{GROUP_KEYS[key]}" if key in GROUP_KEYS else key for key in named]
    return sorted({key for key in keys if key != "experiment" and not key.startswith("hydra")})


def changed_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Only what `overrides` themselves set, by dotted key."""
    prepared = [one for one in prepare_overrides(overrides) if one != _QUICKSTART]
    if any(one.startswith("experiment=") for one in prepared):
        raise InputError("A run cannot change its experiment. Start a new one with `rft train`.")
    keys, composed = keys_of(prepared), flatten(_plain(_compose(prepared)))
    return {key: value for key, value in composed if any(f"{key}.".startswith(f"{one}.") for one in keys)}


def from_hydra(composed: DictConfig, overrides: Sequence[str] = ()) -> Config:
    return to_config(_plain(composed), {"given": keys_of(overrides), "preset": _preset(overrides)})


def _preset(overrides: Sequence[str]) -> list[str]:
    """The keys that the experiment sets, found by composing it over nothing."""
    if not (experiment := [one for one in overrides if one.startswith("experiment=")]):
        return []
    alone = cast(dict[str, Any], OmegaConf.to_container(_compose(experiment, "rft_nothing")))
    return sorted(key for key, _ in flatten(alone))


def prepare_overrides(overrides: Sequence[str], sweep: bool = False) -> list[str]:
    """The user's overrides as Hydra needs them: keys checked, `+` optional, and awkward paths quoted."""
    prepared = []
    for override in overrides:
        key, equals, value = override.lstrip("+").partition("=")
        if not equals or key.startswith(("-", "~")):
            raise InputError(f"{override!r} is not KEY=VALUE. `rft train --help` shows the usage.")
        if key.startswith(("hydra.", "hydra/")):
            prepared.append(override)
        elif key in _GROUPS:
            prepared.append(f"{key}={_quoted_if_needed(value, sweep)}")
        elif key in _SECTIONS and value.startswith("{"):
            prepared.append(f"++{key}={value}")
        else:
            prepared.append(f"++{_settable(key)}={_quoted_if_needed(value, sweep, key in TEXT_KEYS)}")
    return _with_default_experiment(prepared, not _DATA_KEYS.isdisjoint(keys_of(prepared)))


def _with_default_experiment(overrides: list[str], has_data: bool) -> list[str]:
    if has_data or any(override.startswith("experiment=") for override in overrides):
        return overrides
    return [_QUICKSTART, *overrides]


def _settable(key: str) -> str:
    if key in ("given", "preset"):
        raise InputError(f"rft keeps the keys that were set under `{key}`. Leave it out.")
    return locate(key)


def _quoted_if_needed(value: str, sweep: bool, is_text: bool = False) -> str:
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
        read = parsed.value()
        listed = read.list if isinstance(read, ChoiceSweep) and read.simple_form else [read]
        # Hydra would make 20261225 of a folder named 2026_12_25.
        misread = is_text and any(isinstance(one, int | float) for one in listed)
        if not misread and (sweep or not parsed.is_sweep_override()):
            return value
    except HydraException:
        pass
    parts = value.split(",") if sweep else [value]
    return ",".join("'" + part.replace("'", "\\'") + "'" for part in parts)


def search_path() -> list[str]:
    """An override that lets `conf/experiment/` in the current folder hold the user's own experiments."""
    own = Path("conf").resolve()
    if own == CONF_DIR or not (own / "experiment").is_dir():
        return []
    return [f"hydra.searchpath=[{json.dumps(f'file://{own}', ensure_ascii=False)}]"]


def _compose(overrides: list[str], primary: str = "config") -> DictConfig:
    # The caller may be a Hydra application itself.
    hydra = GlobalHydra.instance()
    outer, hydra.hydra = hydra.hydra, None
    try:
        with initialize_config_dir(str(CONF_DIR), version_base="1.3"):
            return compose(primary, [*search_path(), *overrides])
    except MissingConfigException as error:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        options = error.options or []
        raise InputError(
            f"There is no {group}={choice}. Did you mean {nearest(choice, options)}? "
            f"The choices are {', '.join(options)}."
        ) from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise _explained(error) from None
    finally:
        GlobalHydra.instance().hydra = outer


def _plain(composed: DictConfig) -> dict[str, Any]:
    try:
        return cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    except OmegaConfBaseException as error:
        raise InputError(f"{_explained(error)} For a literal ${{, write \\${{ or use a file.") from None


def _explained(error: BaseException) -> InputError:
    while not isinstance(error, OmegaConfBaseException) and (cause := error.__cause__ or error.__context__):
        error = cause
    message = str(error).splitlines()[0].rstrip(".")
    key = getattr(error, "full_key", None)
    if not key:
        return InputError(f"{message}.")
    if locate(key) != key:
        return InputError(f"In an experiment file, write {key} as {locate(key)}.")
    hint = " To try several values, add --multirun." if "," in message else ""
    return InputError(f"{key}: {message}.{hint}")
