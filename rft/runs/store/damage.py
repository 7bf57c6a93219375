"""Before a command uses a run: the files that it reads must be whole. Nothing is changed here.

A file of records may be edited, as long as it can be read and has no fewer. Any other must be as it was.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError, safe_open

from rft.core.errors import InputError
from rft.models.checkpoint import CheckpointFolder
from rft.runs.store import migrate
from rft.runs.store.folder import RunFolder
from rft.runs.store.inventory import (
    MEMORY,
    RESULTS,
    START,
    Entry,
    Parts,
    checksum,
    count_records,
    within,
)
from rft.runs.store.manifest import stored_values

_STATE: Parts = ("config.yaml", "summary.json", "plan.json")
_ROUNDS: Parts = (
    *(f"rounds/*/{name}.jsonl" for name in ("attempts", "reflections", "retries")),
    "rounds/*/result.json",
    "rounds/*/training.json",
)

FOR_ANSWERS: Parts = (*_STATE, "adapter/*", "calibration.json", *MEMORY)
FOR_MEASURING: Parts = (*FOR_ANSWERS, *START)
FOR_A_NEW_RUN: Parts = (*FOR_MEASURING, "rounds/*/pairs.jsonl", "rounds/*/start/traces.jsonl")
ROWS: Parts = ("data/*.jsonl",)
FOR_DATA: Parts = ("config.yaml", "data/*", "rounds/*.jsonl")
FOR_FIGURES: Parts = ("summary.json", "data/eval.jsonl", "eval/*")
FOR_A_REPORT: Parts = (
    *_STATE,
    *FOR_FIGURES,
    *_ROUNDS,
    "calibration.json",
    "data/notes.txt",
    "possibly_mislabelled.jsonl",
)
EVERYTHING: Parts = ("*",)

_MISSING, _CHANGED = "is missing", "is not as it was written"
_MOST_NAMED = 5


def refuse_damage(run: RunFolder, parts: Parts) -> None:
    _refuse(run, _faults(run, parts))
    if within("memory/", parts):
        refuse_damaged_memory(run)


def results_are_lost(run: RunFolder) -> bool:
    """For a run that goes on: whether results must be made again. Any other damage is refused."""
    if not run.rounds_begun() and not run.has_begun():
        return False
    stored_values(run)
    faults = _faults(run, EVERYTHING)
    # An adapter is copied whole, or not at all.
    whole = {name for name in faults if not (within(name, ("adapter/*",)) and run.adapter.exists())}
    lost = {name for name in whole if faults[name] == _MISSING and within(name, RESULTS)}
    _refuse(run, {name: fault for name, fault in faults.items() if name not in lost})
    refuse_damaged_memory(run)
    return bool(lost)


def refuse_damaged_weights(folder: Path) -> None:
    """Of an export, whose cure is its run."""
    for path in _weight_files(folder):
        if fault := _fault(path, Entry()):
            raise InputError(f"{path} {fault}. Restore it from a copy, or export the run again.")


def refuse_damaged_memory(run: RunFolder) -> None:
    """By reading it, since its files change with each edit."""
    from rft.memory.store import Store, find_store

    if not run.has_lessons():
        return
    try:
        if find_store(run.memory) is None:
            state = "has no table of lessons" if run.memory.exists() else _MISSING
            raise InputError(
                f"{run.memory} {state}, and the run's lessons were there. Restore it from a copy. "
                "Without one, start a new run."
            )
        Store(run.memory).read_through()
    except InputError as error:
        entries = {name: entry for name, entry in migrate.inventory(run).items() if within(name, MEMORY)}
        changed = [name for name, entry in entries.items() if not _is_whole(run.path / name, entry)]
        if not changed or not run.memory.exists():
            raise
        named = ", ".join(changed[:_MOST_NAMED])
        raise InputError(f"{error}\nChanged or missing since the run ended: {named}.") from None


def _faults(run: RunFolder, parts: Parts) -> dict[str, str]:
    faults = {
        name: fault
        for name, entry in _expected(run).items()
        if within(name, parts) and not within(name, MEMORY) and (fault := _fault(run.path / name, entry))
    }
    # A run that is being extended may have let go of some in the meantime.
    return {name: faults[name] for name in _expected(run) if name in faults} if faults else {}


def _expected(run: RunFolder) -> dict[str, Entry]:
    checkpoints = [run.round(number).checkpoint for number in range(run.rounds_begun() + 1)]
    weights = (run.adapter, run.earlier_checkpoint, *checkpoints)
    expected = {run.name_of(path): Entry() for folder in weights for path in _weight_files(folder)}
    if run.seconds.exists():
        expected[run.name_of(run.seconds.path)] = Entry()
    return expected | migrate.inventory(run)


def _weight_files(folder: Path) -> Iterator[Path]:
    yield from sorted((*folder.glob("*.json"), *folder.glob("*.safetensors")))
    adapter = CheckpointFolder(folder).adapter_config.path, CheckpointFolder(folder).adapter_weights
    if any(map(Path.exists, adapter)):
        yield from adapter


def _is_whole(path: Path, entry: Entry) -> bool:
    return bool(entry.checksum) and path.is_file() and checksum(path, entry.checked_bytes) == entry.checksum


def _fault(path: Path, entry: Entry) -> str | None:
    try:
        if _is_whole(path, entry):
            return None
        path.stat()
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy"):
                pass
        records = count_records(path)
    except FileNotFoundError:
        return _MISSING
    except OSError as error:
        return f"cannot be read ({error.strerror or error})"
    except (ValueError, RecursionError, SafetensorError):
        return "is damaged or cut short" if path.stat().st_size else "is empty"
    if records is None:
        return _CHANGED if entry.checksum else None
    return f"is cut short: it has {records:,} of its {entry.records:,} entries" * (records < entry.records)


def _refuse(run: RunFolder, faults: dict[str, str]) -> None:
    if not faults:
        return
    lines = [f"{run.path / name} {fault}." for name, fault in list(faults.items())[:_MOST_NAMED]]
    if len(faults) > _MOST_NAMED:
        lines.append(f"So are {len(faults) - _MOST_NAMED:,} more files.")
    if all(within(name, RESULTS) for name in faults):
        spoilt = (run.adapter if within(name, ("adapter/*",)) else run.path / name for name in faults)
        paths = " and ".join(str(path) for path in dict.fromkeys(spoilt) if path.exists())
        first = f"delete {paths}, then " if paths else ""
        cure = f"To make it again from the rounds, {first}run: rft resume {shlex.quote(str(run.path))}"
    elif set(faults) == {run.name_of(run.seconds.path)}:
        cure = "Delete it: it only holds the time taken."
    else:
        cure = "Restore it from a copy. Without one, start a new run; memory.bank takes this one's lessons."
    if _CHANGED in faults.values():
        cure += f"\nIf you changed it on purpose, delete {run.inventory}."
    raise InputError("\n".join([*lines, cure]))
