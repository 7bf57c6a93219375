"""Banks: memories kept under a name, for later runs to start from."""

import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from rft.core.errors import InputError, explained
from rft.core.identity import problem_id
from rft.memory.correcting import corrected_keys
from rft.memory.crediting import counted
from rft.memory.embedders.text import image_embedder_of
from rft.memory.memory import Memory
from rft.memory.practice import is_outdated
from rft.memory.records import Entry
from rft.memory.store import find_store

BANKS = Path("memory")


def locate(name: str) -> Path:
    """The bank of this name under ./memory, or else the name as a path, which need not exist."""
    path, bank = Path(name).expanduser(), _named(name)
    if bank != path and find_store(bank) and find_store(path):
        raise InputError(f"{name} could be the bank {bank} or the folder ./{name}. Write one of those.")
    return bank if find_store(bank) else path


def bank_path(bank: str) -> Path:
    """The store of a bank, or of a run folder."""
    if store := find_store(locate(bank)):
        return store
    names = sorted(path.name for path in BANKS.glob("[!.]*") if find_store(path))
    cure = f"The banks are: {', '.join(names)}." if names else "Make one with `rft memory save RUN NAME`."
    raise InputError(f"There is no memory bank at {_named(bank)}. {cure}")


def save_bank(memory: Memory, bank: str) -> Path:
    """Copy all but the deleted lessons to a new bank, which appears whole or not at all."""
    path = _named(bank)
    if path.exists():
        raise InputError(f"{path} exists. Choose another name, or add to it with `rft memory import`.")
    with explained(f"The bank {path} cannot be written", "Name another."):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as scratch:
            copy = Memory.open(Path(scratch) / "bank", create=True, embedder=memory.embedder)
            copy.adopt(_visible(memory))
            copy.path.rename(path)
    return path


def start_from_bank(
    bank: str, memory: Memory, held_out: Collection[str], outdated: Collection[str] = ()
) -> tuple[int, int]:
    """Copy a bank's lessons into `memory`, but none that came from a held-out problem or group.

    Of problems whose answers are `outdated`, only the users' corrections are copied. Practice goes
    with its lessons.
    Returns how many were copied and how many left out; a repeat changes nothing and returns the same.
    """
    source, keys = Memory.open(bank_path(bank)), set(held_out)
    entries, barred = _visible(source), keys | set(outdated)
    kept = [
        _without_credit_from(keys, entry)
        for entry in entries
        if (keys if corrected_keys(entry.lesson) else barred).isdisjoint(entry.lesson.sources)
    ]
    standing = {entry.lesson.id: entry.lesson for entry in kept}
    kept = [entry for entry in kept if not is_outdated(entry.lesson, standing)]
    if source.embedder.name != memory.embedder.name:
        kept = [replace(entry, vector=None) for entry in kept]
    elif image_embedder_of(source.embedder) != image_embedder_of(memory.embedder):
        kept = [replace(entry, vector=None) if entry.lesson.images else entry for entry in kept]
    memory.adopt(kept)
    return len(kept), len(entries) - len(kept)


def _named(bank: str) -> Path:
    return BANKS / bank if Path(bank).name == bank else Path(bank).expanduser()


def _visible(memory: Memory) -> list[Entry]:
    return [entry for entry in memory.entries() if entry.lesson.status != "deleted"]


def _without_credit_from(keys: set[str], entry: Entry) -> Entry:
    """A record earned on held-out problems would tune the ranking to them."""
    lesson, history = entry.lesson, []
    for event in entry.history:
        if event.kind == "credited" and not keys.isdisjoint([event.example_id, problem_id(event.question)]):
            fewer = counted(lesson, event.effect, times=-1)
            # An imported file may have counters that are lower than its history's sums.
            lesson = fewer if min(fewer.uses, fewer.helpful, fewer.harmful) >= 0 else lesson
        else:
            history.append(event)
    return Entry(lesson, tuple(history), entry.vector)
