"""The training, validation and held-out problems.

Each problem, or group, draws one number from its identity and `data.seed`. The lowest 20% of the range
is held out and the highest 15% is for validation, so a problem's side depends on no other row. Only
where a file is too small to fill every side that way are problems moved.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.identity import fold, unit_hash
from rft.core.row_needs import USUAL_NEEDS, RowNeeds
from rft.core.types import Definition, Example
from rft.data.generated.builtins import BUILTINS
from rft.data.parsing.repeats import (
    drop_overlap,
    is_grouped_unasked,
    merge_repeats,
    report_repeats,
    settle_conflicts,
)
from rft.data.sources import Source, read_sources

SPLITS = ("train", "validation", "eval")
EVAL_SHARE = 0.20
VALIDATION_SHARE = 0.15
MAX_VALIDATION = 500
# Of saved queries. With fewer, what was set aside would show nothing, and be missed in training.
FEWEST_TO_SPLIT = 60


@dataclass(frozen=True, kw_only=True)
class Splits:
    """Three sets that share no problem and no group. Only a run that starts from a database may lack some."""

    train: list[Example]
    validation: list[Example] = field(default_factory=list)
    eval: list[Example] = field(default_factory=list)
    """A set that was given by name is kept whole, so only here can two examples have one id."""
    columns: dict[str, str] = field(default_factory=dict)
    """The training data's column for each role."""
    notes: list[str] = field(default_factory=list)
    """Everything that the user should hear about the data, in sentences; those on single rows come last."""
    earlier: list[Example] = field(default_factory=list)
    """What the runs that this one builds on were trained on."""
    definitions: list[Definition] = field(default_factory=list)
    """Those of `task.notes`."""
    unasked: list[Example] = field(default_factory=list)
    """Saved queries without a question. With a model-written one, they are also in `train`."""


def load_splits(settings: DataSettings, needs: RowNeeds = USUAL_NEEDS, has_database: bool = False) -> Splits:
    """Read and split the data. From a database, problems can be made up later."""
    settings.check()
    if settings.train is None and not has_database:
        raise InputError("There is no training data. Give data.train=FILE, or data.train=builtin:requests.")
    default = settings.train if settings.train in BUILTINS else None
    named = {split: source for split in SPLITS if (source := getattr(settings, split) or default)}
    sources = read_sources(named, settings, needs)
    own = sources.setdefault("train", Source([], is_saved_queries=True))
    needs_all = own.is_saved_queries and len(own.examples) < FEWEST_TO_SPLIT
    row_notes = [problem for source in sources.values() for problem in source.problems]
    try:
        given = {split: source.examples for split, source in sources.items()}
        sets = _separate(given, settings, needs, row_notes, needs_all)
    except InputError as error:
        if any(is_grouped_unasked(example) for source in sources.values() for example in source.examples):
            raise InputError(
                f"{error} Rows with one image or passage count as one, unless data.group_key=none."
            ) from None
        raise

    train = subset(sets["train"], settings.train_limit, settings.seed)
    validation = subset(sets["validation"], _validation_limit(settings), settings.seed)
    if "validation" not in sources:
        train += _spare(sets["validation"], validation, len(train), settings)
    held_out = subset(sets["eval"], settings.eval_limit, settings.seed)

    notes = [note for source in sources.values() for note in source.notes]
    notes += _other_columns(sources)
    if settings.difficulty > 1 and "builtin:scenes" not in (
        settings.train,
        settings.validation,
        settings.eval,
    ):
        notes.append("data.difficulty has no effect, as it is only for builtin:scenes.")
    for split, examples in zip(SPLITS, (train, validation, held_out), strict=True):
        if len(examples) < (limit := getattr(settings, f"{split}_limit") or 0):
            notes.append(
                f"data.{split}_limit is {limit}, but there are only {len(examples)} {split} problems."
            )
    return Splits(
        train=train,
        validation=validation,
        eval=held_out,
        columns=sources["train"].columns,
        unasked=sources["train"].unasked,
        notes=list(dict.fromkeys(notes + row_notes)),
    )


def giving_way(splits: Splits, questions: Iterable[str]) -> Splits:
    """A made-up validation problem keeps no question of the user's from being trained on, or measured."""
    asked = set(map(fold, questions))
    kept = [one for one in splits.validation if not (one.made_up and fold(one.question) in asked)]
    return replace(splits, validation=kept)


def _separate(
    given: dict[str, list[Example]],
    settings: DataSettings,
    needs: RowNeeds,
    notes: list[str],
    needs_all: bool,
) -> dict[str, list[Example]]:
    """Three sets without overlap. Where two share a problem, eval keeps it, and then validation."""
    held_out = given.get("eval", [])
    report_repeats(held_out, needs, notes)
    validation = settle_conflicts(drop_overlap(given.get("validation", []), held_out, notes), needs, notes)
    pool = settle_conflicts(drop_overlap(given["train"], held_out + validation, notes), needs, notes)
    missing = [split for split in SPLITS if split not in given]
    carved = {"train": pool, "eval": []} if needs_all else _carve(pool, missing, settings, notes)

    # A question that two groups share can still be on two sides.
    held_out = held_out or merge_repeats(carved["eval"], notes)
    validation = merge_repeats(drop_overlap(carved.get("validation", validation), held_out, notes), notes)
    train = merge_repeats(drop_overlap(carved["train"], held_out + validation, notes), notes)
    sets = {"train": train, "validation": validation, "eval": held_out}
    for split, examples in sets.items():
        if not examples and (given.get(split) or not needs_all):
            raise InputError(
                f"No {split} problem is left: each repeats a held-out one or has conflicting answers. "
                f"Give data.{split} rows of its own. {notes[-1]}"
            )
    return sets


def _other_columns(sources: dict[str, Source]) -> list[str]:
    return [
        f"The {role} of data.{split} is taken from {source.columns[role]!r}."
        for split, source in sources.items()
        for role in ("question", "image", "answer")
        if role in source.columns
        and sources["train"].columns
        and source.columns[role] != sources["train"].columns.get(role)
    ]


def _unit(example: Example) -> str:
    """What is placed as a whole: the group if there is one, else the problem."""
    return example.source_keys[-1]


def _carve(
    examples: list[Example], missing: list[str], settings: DataSettings, notes: list[str]
) -> dict[str, list[Example]]:
    """Share out the training rows between training and the `missing` splits."""
    draws = {_unit(example): unit_hash("split", settings.seed, _unit(example)) for example in examples}
    sides: dict[str, list[str]] = {split: [] for split in ("train", *missing)}
    if len(draws) < len(sides):
        kind = "groups" if settings.group_key else "problems"
        raise InputError(
            f"{settings.train} has too few different {kind} for {', '.join(sides)}: {len(draws)} usable, "
            f"{len(sides)} needed. Add rows that are in no held-out file."
            + (f" {notes[-1]}" if notes else "")
        )
    for unit, draw in draws.items():
        side = "eval" if draw < EVAL_SHARE else "validation" if draw >= 1 - VALIDATION_SHARE else "train"
        sides[side if side in sides else "train"].append(unit)
    for split, units in sides.items():
        if not units:
            donor = max(sides.values(), key=len)
            place = {"eval": 0.0, "train": 0.5, "validation": 1.0}[split]
            units.append(min(donor, key=lambda unit: abs(draws[unit] - place)))
            donor.remove(units[0])
            notes.append(f"The data is so small that the {split} set was filled from another; add rows.")
    side_of = {unit: split for split, units in sides.items() for unit in units}
    return {split: [example for example in examples if side_of[_unit(example)] == split] for split in sides}


def _validation_limit(settings: DataSettings) -> int:
    if settings.validation_limit is not None:
        return settings.validation_limit
    if settings.train_limit is None:
        return MAX_VALIDATION
    return min(MAX_VALIDATION, max(32, settings.train_limit // 5))


def subset(examples: list[Example], limit: int | None, seed: int) -> list[Example]:
    """`limit` examples, in the file's order. A larger limit only adds to them."""
    if limit is None or len(examples) <= limit:
        return examples
    ranked = sorted(range(len(examples)), key=lambda index: unit_hash("subset", seed, examples[index].id))
    return [examples[index] for index in sorted(ranked[:limit])]


def _spare(
    validation: list[Example], used: list[Example], have: int, settings: DataSettings
) -> list[Example]:
    """Validation's unused share, as far as training has room. The held-out share is never lent."""
    taken = set(map(_unit, used))
    room = None if settings.train_limit is None else settings.train_limit - have
    return subset([example for example in validation if _unit(example) not in taken], room, settings.seed)
