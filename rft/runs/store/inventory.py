"""`inventory.json`: what each finished file of a run held, so that a loss is noticed."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from rft.core.disk.files import RecordFile
from rft.runs.config.checks import flatten
from rft.runs.store.folder import RunFolder

Parts = tuple[str, ...]
"""Patterns for files' names within the run. A `*` also matches slashes."""

START: Parts = ("config.yaml", "plan.json", "data/*", "previous/*", "bank.json")
RESULTS: Parts = ("summary.json", "adapter/*", "eval/*", "calibration.json", "possibly_mislabelled.jsonl")
"""What the end of a run makes from its rounds, and can make again."""
VALIDATION: Parts = ("rounds/*/validation/*", "rounds/001/start/validation/*")
MEMORY: Parts = ("memory/*",)


@dataclass(frozen=True)
class Entry:
    records: int = 0
    """Lines of JSON Lines, or keys of JSON and YAML."""
    checksum: str | None = None
    checked_bytes: int | None = None
    """Where the checksum is of the file's start alone."""


def inventory_of(run: RunFolder) -> RecordFile[dict[str, Entry]]:
    return RecordFile(run.inventory, dict[str, Entry])


def within(name: str, parts: Parts) -> bool:
    return any(fnmatchcase(name, part) for part in parts)


def update_inventory(run: RunFolder, parts: Parts) -> None:
    """Note the files of `parts` as they are now."""
    names = (name for name in _names(run.path, parts) if within(name, parts))
    found = {name: Entry(count_records(run.path / name) or 0, checksum(run.path / name)) for name in names}
    inventory_of(run).write(_without(run, parts) | found)


def take_stock_of_round(run: RunFolder, number: int) -> None:
    update_inventory(run, (f"{run.name_of(run.round(number).path)}/*",))


def forget(run: RunFolder, parts: Parts) -> None:
    """Before the files of `parts` are made again."""
    if run.inventory.exists():
        inventory_of(run).write(_without(run, parts))


def checksum(path: Path, first_bytes: int | None = None) -> str:
    with path.open("rb") as file:
        content = (
            hashlib.sha256(file.read(first_bytes)) if first_bytes else hashlib.file_digest(file, "sha256")
        )
    return f"{path.stat().st_size}-{content.hexdigest()[:16]}"


def count_records(path: Path) -> int | None:
    """None for a file that holds no records. Raises ValueError for one that cannot be read."""
    if path.suffix == ".jsonl":
        with path.open("rb") as file:
            return sum(1 for line in file if line.strip() and _mapping(json.loads(line)) is not None)
    if path.suffix == ".json":
        values = json.loads(path.read_bytes())
        return len(values if isinstance(values, list) else _mapping(values))
    if path.suffix == ".yaml":
        try:
            return sum(1 for _ in flatten(_mapping(yaml.safe_load(path.read_bytes()))))
        except yaml.YAMLError as error:
            raise ValueError(str(error)) from None
    return None


def _without(run: RunFolder, parts: Parts) -> dict[str, Entry]:
    entries = inventory_of(run).get() or {}
    return {name: entry for name, entry in entries.items() if not within(name, parts)}


def _names(root: Path, parts: Parts) -> Iterable[str]:
    tops = {top for part in parts for top in root.glob(part.removesuffix("/*"))}
    files = (path.relative_to(root) for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    return sorted(file.as_posix() for file in files if not any(one.startswith(".") for one in file.parts))


def _mapping(value: object) -> dict:
    if not isinstance(value, dict):
        raise ValueError("it holds no keys")
    return value
