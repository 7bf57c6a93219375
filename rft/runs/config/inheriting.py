"""Settings taken from an earlier run, with the user's own on top."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.runs.config.checks import flatten, to_config


def values_of(config: Config) -> dict[str, Any]:
    return dict(flatten(dataclasses.asdict(config)))


def chosen_values(config: Config) -> dict[str, Any]:
    """What the user or an experiment set, and what an earlier run has handed on."""
    defaults, named = values_of(Config()), {*config.given, *config.preset}
    return {
        key: value
        for key, value in values_of(config).items()
        if key in named or key not in defaults or value != defaults[key]
    }


def on_top_of(
    earlier: Mapping[str, Any],
    own: Mapping[str, Any],
    *,
    carries: Callable[[str], bool] = lambda key: True,
    binds: tuple[str, ...] = (),
    refusal: Callable[[str], str] = str,
) -> Config:
    """Keys that start with one of `binds` carry over too, and `own` may not change them."""
    for key, value in own.items():
        if key.startswith(binds) and value != earlier.get(key):
            raise InputError(refusal(key))
    return to_config({key: earlier[key] for key in earlier if carries(key) or key.startswith(binds)}, own)
