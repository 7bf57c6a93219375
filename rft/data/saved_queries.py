"""A `.sql` file, or a folder of them, as problems. The task reads the scripts; here they are found."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from rft.core.disk.encoding import decode
from rft.core.errors import InputError, explained
from rft.core.identity import digest, fold
from rft.core.row_needs import RowNeeds
from rft.core.terminal import counted
from rft.core.types import Example, database_of, database_turn
from rft.data.conversations import following
from rft.data.files.names import SPLITS
from rft.data.files.rows import left_out
from rft.data.parsing.problem_ids import identified

MAX_SCRIPT_BYTES = 2_000_000
_SUFFIXES = (".sql", ".psql", ".pgsql")
_DATA_SET_NAMES = ("dataset_dict", "dataset_info", *(name for own in SPLITS.values() for name in own))


@dataclass
class SavedQueries:
    examples: list[Example] = field(default_factory=list)
    unasked: list[Example] = field(default_factory=list)
    """Those without a question."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def script_files(source: str) -> dict[str, Path]:
    """By their names within `source`. None where it is other data, such as `train.csv` beside its schema."""
    path = Path(source).expanduser()
    if not path.is_dir():
        return {path.name: path} if path.suffix.lower() in _SUFFIXES and path.exists() else {}
    if any(
        one.stem in _DATA_SET_NAMES and one.suffix.lower() not in ("", *_SUFFIXES) for one in path.iterdir()
    ):
        return {}
    found = (one.relative_to(path) for one in path.rglob("*") if one.suffix.lower() in _SUFFIXES)
    shown = (one for one in sorted(found) if not any(part.startswith(".") for part in one.parts))
    return {one.as_posix(): path / one for one in shown if not (path / one).is_dir()}


def read_saved(source: str, encoding: str | None, needs: RowNeeds) -> SavedQueries:
    """Raises InputError if not one query runs."""
    if needs.read_scripts is None:
        raise InputError(f"{source} holds saved queries. They need task=sql and task.database.")
    read, scripts = SavedQueries(), {}
    for name, path in script_files(source).items():
        try:
            with explained(f"{name} cannot be read", "It is left out."):
                if path.stat().st_size > MAX_SCRIPT_BYTES:
                    raise InputError(left_out(name, f"it is over the limit of {MAX_SCRIPT_BYTES:,} bytes"))
                scripts[name], notes = decode(path.read_bytes(), name, encoding)
            read.notes += notes
        except InputError as error:
            read.problems.append(str(error))
    others, before = 0, dict[str, Example | None]()
    for saved in needs.read_scripts(scripts):
        if not saved.query and not saved.fault:
            others += 1
            continue
        origin, earlier, before[saved.file] = f"{saved.file}:{saved.line}", before.get(saved.file), None
        context = (database_turn(saved.database),) if saved.database else ()
        example = identified(
            Example(id="", question=saved.question, answer=saved.query, context=context, origin=origin)
        )
        if saved.fault:
            read.problems.append(left_out(origin, saved.fault))
        elif not saved.question:
            read.unasked.append(replace(example, id=digest(example.id, fold(saved.query))))
        elif saved.follows and not (earlier and database_of(earlier.context) == saved.database):
            read.problems.append(
                left_out(origin, "it is a follow-up, and no usable question stands before it")
            )
        else:
            read.examples.append(following(earlier, example) if earlier and saved.follows else example)
            before[saved.file] = read.examples[-1]
    if not read.examples and not read.unasked:
        raise InputError(
            "\n  ".join([f"{source} has no query that runs on task.database.", *read.problems[:5]])
        )
    counts = {
        "with a question": len(read.examples),
        "without one": len(read.unasked),
        "left out": len(read.problems),
        "of other kinds, which are never run": others,
    }
    listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    read.notes.insert(0, f"Statements in {source}, {counted(len(scripts), 'file')}: {listed}.")
    return read
