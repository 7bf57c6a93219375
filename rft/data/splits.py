"""The training, validation and held-out problems.

Each problem, or group, draws one number from its identity and `data.seed`. The lowest 20% of the range
is held out and the highest 15% is for validation, so a problem's side depends on no other row. Only
where a file is too small to fill every side that way are problems moved.
"""

from collections import Counter
from dataclasses import dataclass, replace

from rft.data import names
from rft.data.columns import Columns, find_columns, match_column, named_columns
from rft.data.examples import examples_from_table
from rft.data.repeats import drop_overlap, merge_repeats, report_repeats, settle_conflicts
from rft.data.rows import Table
from rft.data.settings import DataSettings
from rft.data.tables import read_rows
from rft.errors import InputError
from rft.identity import unit_hash
from rft.types import Example

EVAL_SHARE = 0.20
VALIDATION_SHARE = 0.15
MAX_VALIDATION = 500
BUILTIN = "builtin:requests"


@dataclass(frozen=True, kw_only=True)
class Splits:
    """Three sets that share no problem and no group. None is empty."""

    train: list[Example]
    validation: list[Example]
    eval: list[Example]
    """A set that was given by name is kept whole, so only here can two examples have one id."""
    columns: dict[str, str]
    """The training data's column for each role."""
    notes: list[str]
    """Everything that the user should hear about the data, in sentences."""


def load_splits(settings: DataSettings, *, keep_columns: bool = False) -> Splits:
    """Read and split the data. `keep_columns` keeps each whole row, for a custom grader."""
    settings.check()
    if settings.train is None:
        raise InputError(f"There is no training data. Give data.train=FILE, or data.train={BUILTIN}.")
    notes: list[str] = []
    sets: dict[str, list[Example]] = {}
    columns: dict[str, dict[str, str]] = {}
    for split in ("train", "validation", "eval"):
        if source := getattr(settings, split) or (settings.train == BUILTIN and BUILTIN):
            sets[split], columns[split] = _read(source, split, settings, keep_columns, notes)
            if columns[split] and columns[split]["answer"] != columns["train"].get("answer"):
                notes.append(f"The answers of data.{split} are taken from {columns[split]['answer']!r}.")

    if "eval" in sets:
        report_repeats(sets["eval"], notes)
    if "validation" in sets:
        sets["validation"] = settle_conflicts(
            drop_overlap(sets["validation"], sets.get("eval", []), notes), notes
        )
    given = sets.get("validation", []) + sets.get("eval", [])
    missing = [split for split in ("eval", "validation") if split not in sets]
    carved = _carve(
        settle_conflicts(drop_overlap(sets["train"], given, notes), notes), missing, settings, notes
    )
    sets |= carved

    # A question that two groups share can still be on two sides.
    held_out = merge_repeats(sets["eval"], notes) if "eval" in carved else sets["eval"]
    validation = merge_repeats(drop_overlap(sets["validation"], held_out, notes), notes)
    train = merge_repeats(drop_overlap(sets["train"], held_out + validation, notes), notes)

    used_validation = _subset(validation, _validation_limit(settings), settings.seed)
    train = _subset(train, settings.train_limit, settings.seed)
    if "validation" in carved:
        train += _spare(validation, used_validation, len(train), settings)
    splits = Splits(
        train=train,
        validation=used_validation,
        eval=_subset(held_out, settings.eval_limit, settings.seed),
        columns=columns["train"],
        notes=notes,
    )
    _check_sizes(splits, settings)
    return splits


def _read(
    source: str, split: str, settings: DataSettings, keep_columns: bool, notes: list[str]
) -> tuple[list[Example], dict[str, str]]:
    if source.startswith("builtin:"):
        if source != BUILTIN:
            raise InputError(f"data.{split} is {source}, but the only built-in data is {BUILTIN}.")
        from rft.data.requests import generate

        return generate(split, getattr(settings, f"{split}_limit"), settings.seed), {}
    table = read_rows(source, expected=named_columns(settings), hub_config=settings.hub_config, purpose=split)
    notes += table.notes
    columns = find_columns(table, settings if split == "train" else _for_held_out(settings, table, notes))
    examples, problems = examples_from_table(table, columns, keep_columns=keep_columns)
    if not examples:
        raise InputError(f"{source} has no usable rows. {problems[-1]}")
    if split == "train":
        notes += _advice(table, columns)
    notes += problems
    return examples, columns.by_role()


def _for_held_out(settings: DataSettings, table: Table, notes: list[str]) -> DataSettings:
    """Held-out files need not have the columns that only training uses."""
    settings = replace(settings)
    for name in ("attempts_key", "solution_key", "aliases_key", "group_key"):
        key = getattr(settings, name)
        if key and key.lower() != "none" and not any(match_column(table, c) for c in (key, *key.split("+"))):
            setattr(settings, name, None)
            if name == "group_key":
                notes.append(
                    f"{table.name} has no column {key!r}, so its groups cannot be kept out of training."
                )
    return settings


def _advice(table: Table, columns: Columns) -> list[str]:
    """Keys that the data looks as if it needs."""
    advice = []
    if names.plain_name(columns.answer) == "response":
        advice.append(
            f"{columns.answer!r} is taken as the correct answer. If it is a model's logged output, "
            "name the correct answers with data.answer_key."
        )
    passage = next((c for c in columns.question[:-1] if names.plain_name(c) in names.PASSAGE), None)
    if passage and columns.group is None:
        counts = Counter(str(text) for row in table.rows if (text := row.values.get(passage)))
        if shared := sum(count for count in counts.values() if count > 1):
            advice.append(
                f"{shared} rows share their {passage} with another row. "
                f"data.group_key={passage} keeps them on one side of the split."
            )
    return advice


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
            f"{settings.train} has too few different {kind} to fill {' and '.join(sides)}: {len(draws)} usable, "
            f"{len(sides)} needed. Add rows, or give data.validation and data.eval that do not overlap with it."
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


def _subset(examples: list[Example], limit: int | None, seed: int) -> list[Example]:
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
    return _subset([example for example in validation if _unit(example) not in taken], room, settings.seed)


def _check_sizes(splits: Splits, settings: DataSettings) -> None:
    for split in ("train", "validation", "eval"):
        count, limit = len(getattr(splits, split)), getattr(settings, f"{split}_limit")
        if not count:
            raise InputError(
                f"No {split} problem is left: each repeats a held-out one or has conflicting answers. "
                f"Give data.{split} rows of its own. {splits.notes[-1]}"
            )
        if limit is not None and count < limit:
            splits.notes.append(
                f"data.{split}_limit is {limit}, but there are only {count} {split} problems."
            )
