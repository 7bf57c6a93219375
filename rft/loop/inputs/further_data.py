"""Data beside the three splits: the warm-up's rows, and further held-out sets."""

from dataclasses import dataclass, field

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.types import Demonstration, Example
from rft.data.splits import Splits
from rft.loop.inputs.warmup import read_warmup
from rft.loop.transfer.measuring import other_folder
from rft.loop.transfer.named_sets import read_set
from rft.runs.store.folder import RunFolder


@dataclass
class FurtherData:
    """Read before any model loads, and kept in the run folder."""

    warmup: list[Demonstration] = field(default_factory=list)
    sets: dict[str, list[Example]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, config: Config, splits: Splits) -> "FurtherData":
        data = cls()
        for name, source in config.evaluation.sets.items():
            other_folder(RunFolder(config.run_dir), name)
            try:
                data.sets[name], notes = read_set(source, config, splits)
            except InputError as error:
                raise InputError(f"evaluation.sets.{name}: {error}") from None
            data.notes += [f"evaluation.sets.{name}: {note}" for note in notes]
        if config.warmup.file:
            held_out = [one for rows in (splits.validation, splits.eval, *data.sets.values()) for one in rows]
            data.warmup, notes = read_warmup(config.warmup.file, held_out)
            data.notes += notes
        return data

    def store(self, run: RunFolder) -> None:
        if not run.has_begun():
            run.given.remove()
        if self.warmup:
            run.given.write(self.warmup)
        for name, examples in self.sets.items():
            run.other_set(name).write(examples)
