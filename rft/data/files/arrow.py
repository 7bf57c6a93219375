"""Parquet files, folders saved by `datasets`, and Hub data sets."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet

from rft.core.errors import InputError
from rft.data.files.names import SPLITS
from rft.data.files.rows import Table


def read_parquet(path: Path) -> Table:
    try:
        return _from_arrow(pyarrow.parquet.read_table(path), path.name)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Write it again.") from error


def read_dataset(source: str, split: str | None, hub_config: str | None, purpose: str) -> Table:
    """One split of a folder or a Hub data set; by default the one named after `purpose`."""
    import datasets

    folder = Path(source)
    try:
        if (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file():
            loaded = datasets.load_from_disk(source)
        else:
            loaded = datasets.load_dataset(source, hub_config)
    except Exception as error:  # the library has no common class for a wrong name, no network or bad files
        what = "cannot be loaded" if folder.is_dir() else "is no file here, and cannot be loaded from the Hub"
        cure = "Check the name, and data.hub_config if it has several configurations."
        raise InputError(f"{source} {what}: {str(error).strip().rstrip('.')}. {cure}") from error
    name = folder.resolve().name if folder.is_dir() else source
    notes = []
    if isinstance(loaded, Mapping):
        if split is None:
            split = _default_split(list(loaded), source, purpose)
            if len(loaded) > 1:
                notes.append(
                    f"{name} has the splits {', '.join(loaded)}; data.{purpose} reads {split}. "
                    f"Name one as {source}:SPLIT."
                )
        elif split not in loaded:
            raise InputError(f"{source} has no split {split!r}. Its splits are: {', '.join(loaded)}.")
        loaded, name = loaded[split], f"{name}:{split}"
    elif split is not None:
        raise InputError(f"{source} has no splits. Leave out ':{split}'.")
    table = _from_arrow(loaded.with_format("arrow")[:], name, loaded.features.to_dict())
    table.notes += notes
    return table


def _default_split(splits: list[str], source: str, purpose: str) -> str:
    named = [split for split in SPLITS[purpose] if split in splits]
    if not named and len(splits) > 1:
        raise InputError(
            f"{source} has the splits {', '.join(splits)}. Name one: data.{purpose}={source}:SPLIT."
        )
    return (named or splits)[0]


def _from_arrow(arrow: Any, name: str, features: dict[str, Any] | None = None) -> Table:
    if features is None:
        stored = json.loads((arrow.schema.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features", {})
    columns = {}
    for column, cells in zip(arrow.column_names, arrow.columns, strict=True):
        if cells.type == pyarrow.float32():  # by way of text, or 0.1 becomes 0.10000000149
            cells = cells.cast(pyarrow.string()).cast(pyarrow.float64())
        columns[column] = _with_label_names(cells.to_pylist(), features.get(column))
    table = Table(name)
    for position, row in enumerate(zip(*columns.values(), strict=True), 1):
        table.add(dict(zip(columns, row, strict=True)), f"{name}:row {position}")
    return table


def _with_label_names(cells: Iterable[Any], feature: Any) -> list[Any]:
    """`ClassLabel` integers as their names. The -1 of an unlabelled row is no answer."""
    if not isinstance(feature, dict):
        return list(cells)
    if feature.get("_type") == "ClassLabel":
        labels = dict(enumerate(feature["names"]))
        return [labels.get(cell) for cell in cells]
    if feature.get("_type") == "Json":  # stored as text
        return [cell and json.loads(cell) for cell in cells]
    if "feature" in feature:
        return [_with_label_names(c, feature["feature"]) if isinstance(c, list) else c for c in cells]
    return list(cells)
