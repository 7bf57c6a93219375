"""A stored config's relative paths count from where its work began, wherever it is taken up again."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rft.runs.config.checks import flatten

FUNCTION_KEYS = ("task.function", "task.repair", "task.reuse")
_PATH_KEYS = (
    *FUNCTION_KEYS,
    *("model.name", "reflector.name", "prompts", "from_run", "diagnose.run", "evaluation.sets."),
    *("task.notes", "memory.bank", "warmup.file", "dpo.accelerate_config", "backend.cache"),
    *(f"task.{key}" for key in ("instruction_file", "schema", "database", "tools", "rubric", "verdicts")),
    *(f"data.{key}" for key in ("train", "validation", "eval", "worked", "feedback")),
    *("data.image_root", "data.eval_image_root"),
)


def started_in(folder: Path, start: Path = Path()) -> list[str]:
    """`start`; and the way to it from `folder`, which holds when the two move together."""
    return [str(start.resolve()), os.path.relpath(start.resolve(), folder.resolve())]


def anchored(config: Mapping[str, Any], folder: Path, start: Sequence[str]) -> dict[str, Any]:
    """By dotted key, with paths that lead from here. One that is not found from `start` stays as typed."""
    values, bases = dict(flatten(config)), [(folder / one).resolve() for one in start]
    if Path.cwd() in bases:
        return values
    for key, value in values.items():
        is_served = key == "reflector.name" and values.get("reflector.kind") in ("server", "batch")
        if is_path(key, value) and not is_served:
            places = (f"{base / value}" for base in bases if _is_there(key, base, value))
            values[key] = next(places, value)
    return values


def is_path(key: str, value: object) -> bool:
    """Or could be: some of these keys also take an id or a text."""
    return key.startswith(_PATH_KEYS) and isinstance(value, str) and bool(value)


def is_same(key: str, one: object, other: object) -> bool:
    """A path is the same however it is written."""
    if is_path(key, one) and is_path(key, other):
        return os.path.realpath(str(one)) == os.path.realpath(str(other))
    return one == other


def function_file(spec: str) -> Path | None:
    """Of a user's function, found without importing anything. An installed package's module has none."""
    location = Path(spec.rpartition(":" if ":" in spec else ".")[0]).expanduser()
    module = location.parent.joinpath(*location.name.split("."))
    places = [location] if location.suffix == ".py" else [Path(f"{module}.py"), module / "__init__.py"]
    return next((one.resolve() for one in places if one.is_file()), None)


def _is_there(key: str, base: Path, value: str) -> bool:
    return bool(function_file(f"{base / value}")) if key in FUNCTION_KEYS else os.path.lexists(base / value)
