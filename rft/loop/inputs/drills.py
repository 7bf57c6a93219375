"""Where the user has brought few problems or none, made-up ones stand in. They are never held out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.meanings import places, stems
from rft.core.terminal import counted
from rft.core.types import Example
from rft.data.splits import Splits
from rft.method.practice.drills import drills
from rft.method.practice.writing import PROBLEMS_PER_CALL
from rft.runs.planning.problems import Problems

_FEWEST_TO_TRAIN, _TO_VALIDATE = 16, 48
# So many of the user's own can tell the arms apart.
_ENOUGH_TO_VALIDATE = 16


def with_drills(problems: Problems, config: Config) -> Splits:
    splits = problems.splits
    terms = [one.term for one in splits.definitions if one.term]

    def plain(examples: Iterable[Example]) -> list[Example]:
        """A drill knows the schema alone, and would use a defined word in its plain sense."""
        return [
            one
            for one in examples
            if not (one.made_up and any(any(places(own, one.question)) for own in terms))
        ]

    # An earlier run's drills did not know the definitions that came since.
    splits = replace(
        splits, train=plain(splits.train), validation=plain(splits.validation), earlier=plain(splits.earlier)
    )
    if len(own := [one for one in splits.validation if not one.made_up]) >= _ENOUGH_TO_VALIDATE:
        splits = replace(splits, validation=own)
    if splits.train and splits.validation:
        return splits
    taken = {stems(one.question) for one in (*problems.everything, *splits.earlier)}

    def made(count: int, held_back: bool) -> list[Example]:
        found = drills(problems.parts, splits.train, count, config.data.seed, held_back=held_back)
        return [one for one in plain(own.example for own in found) if stems(one.question) not in taken]

    # One for each call that may write practice, so that those reach every table.
    wanted = max(_FEWEST_TO_TRAIN, config.practice.count // PROBLEMS_PER_CALL)
    train = [*splits.train, *made(max(0, wanted - len(splits.train)), held_back=False)]
    validation = splits.validation or made(_TO_VALIDATE, held_back=True)
    if not train or not validation:
        raise InputError(
            "No question could be made up from task.database, whose tables may be empty. "
            "Give a database with rows, or your own questions as data.train=FILE."
        )
    notes = [*_what_they_show(splits.train, splits.eval), *splits.notes]
    return replace(splits, train=train, validation=validation, notes=notes)


def _what_they_show(train: Sequence[Example], held_out: Sequence[Example]) -> list[str]:
    if held_out:
        return []
    why = f"With {counted(len(train), 'question')}, none can be spared" if train else "You gave no questions"
    return [
        f"{why}, so this run will not show how often the model is right on yours. It takes about 25, as "
        "data.eval=FILE, to know that within 20 points, and 100 within 10."
    ]
