"""Purging a lesson: from the memory, and from every file of the run or export that the memory is in."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from rft.core.errors import explained
from rft.core.terminal import counted
from rft.memory.memory import Memory as Lessons
from rft.memory.practice import is_practice
from rft.models.checkpoint import CheckpointFolder
from rft.runs.purging.batches import erase_from_batches
from rft.runs.purging.files import erase_traces, files_of, has_traces
from rft.runs.purging.traces import Traces
from rft.runs.store.exports import is_export
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import read_manifest, rewriting, stored_splits, stored_values

_MOST_NAMED = 5


@dataclass(frozen=True)
class Purge:
    ids: list[str]
    folder: Path
    files: int = 0
    also_in: Sequence[str] = ()
    """The other lessons and problems that have the lesson's question or advice."""
    had_report: bool = False
    """It is deleted, and can be written again."""
    practice: int = 0

    def lines(self) -> list[str]:
        others = f" and {counted(self.files, 'other file')}" * bool(self.files)
        practice = f" and {counted(self.practice, 'practice problem')}" * bool(self.practice)
        lines = [f"Purged {', '.join(self.ids)}{practice} from the memory{others} in {self.folder}."]
        if self.also_in:
            more = len(self.also_in) - _MOST_NAMED
            named = ", ".join(self.also_in[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
            lines.append(f"Its question or advice is also part of {named}, and stays with them.")
        return [
            *lines,
            "Trained weights, your own data, and banks and exports made earlier are as they were.",
        ]


class Memory(Lessons):
    __doc__ = Lessons.__doc__

    def purge(self, *lesson_ids: str) -> list[str]:
        """Erase lessons for good, also from the files of the memory's run. Returns their whole ids."""
        return purge(self, lesson_ids).ids


def purge(memory: Lessons, lesson_ids: Sequence[str]) -> Purge:
    """The memory goes last, so that a purge that is interrupted still finds there what to look for."""
    run = RunFolder(memory.path.parent)
    is_run = run.manifest.exists()
    if not lesson_ids or run.memory != memory.path or not (is_run or is_export(run.path)):
        before = _practice_in(memory)
        ids = Lessons.purge(memory, *lesson_ids)
        return Purge(ids, memory.path, practice=len(before - _practice_in(memory) - set(ids)))
    with (
        run.locked() if is_run else nullcontext(),
        explained(f"{run.path} cannot be purged", "Mend that, and purge again."),
    ):
        traces = _traces(memory, lesson_ids, run if is_run else None)
        # A page spells its texts in many ways, and holds its images.
        had_report = run.report.exists()
        run.report.unlink(missing_ok=True)
        in_batches = erase_from_batches(run.batch, traces)
        files, known = list(files_of(run.path)), 0
        while known != len(traces.ids):
            known = len(traces.ids)
            # Reading a database can remove its side files.
            spoilt = [path for path in files if path.exists() and has_traces(path, traces)]
        whole = [path for path in files if traces.has_image(path.name)]
        # An adapter's probe is one training row, as tokens.
        probes = (CheckpointFolder(weights.parent).probe.path for weights in run.path.rglob("*.safetensors"))
        whole += set(filter(Path.exists, probes)) if spoilt else ()
        with rewriting(run, [*spoilt, *whole]) if is_run else nullcontext():
            # A stage's saved parts count its problems by their places, which are about to change.
            for parts in list(run.path.rglob("*.parts")) if spoilt else ():
                shutil.rmtree(parts)
            for path in whole:
                path.unlink()
            for path in filter(Path.exists, spoilt):
                erase_traces(path, traces)
        ids = Lessons.purge(memory, *lesson_ids)
    changed = len(spoilt) + len(whole) + in_batches
    return Purge(ids, run.path, changed, traces.also_in, had_report, traces.practice)


def _practice_in(memory: Lessons) -> set[str]:
    with memory.indexed() as index:
        return {one.id for one in index.lessons if is_practice(one)}


def _traces(memory: Lessons, lesson_ids: Sequence[str], run: RunFolder | None) -> Traces:
    purged = memory.purged()
    ids = [id if id in purged else _whole_id(memory, id, purged) for id in lesson_ids]
    if run is None:
        return Traces(ids, memory.entries(), {}, ())
    splits = stored_splits(run)
    rows = {row.id: vars(row) for row in (*splits.train, *splits.validation, *splits.eval, *splits.earlier)}
    return Traces(ids, memory.entries(), rows, (stored_values(run), read_manifest(run)))


def _whole_id(memory: Lessons, start: str, purged: set[str]) -> str:
    earlier = [id for id in purged if start and id.startswith(start)]
    return earlier[0] if len(earlier) == 1 else memory.get(start).lesson.id
