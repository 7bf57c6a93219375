"""What `data.train`, `data.validation` or `data.eval` names, as problems."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.row_needs import USUAL_NEEDS, RowNeeds
from rft.core.types import Example, shown_images
from rft.data import builtins, names
from rft.data.columns import Columns, find_columns, match_column, named_columns
from rft.data.examples import examples_from_table
from rft.data.image_cells import ImageFinder
from rft.data.rows import Table
from rft.data.stamping import image_group
from rft.data.tables import read_rows


@dataclass(frozen=True)
class Source:
    """The usable problems of one source, repeats included."""

    examples: list[Example]
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """About the source as a whole."""
    problems: list[str] = field(default_factory=list)
    """About single rows."""


def read_source(source: str, split: str, settings: DataSettings, needs: RowNeeds = USUAL_NEEDS) -> Source:
    """Read `source` as the data for `split`: train, validation or eval."""
    if source.startswith("builtin:"):
        return Source(builtins.generate(source, split, settings))
    table = read_table(source, split, settings)
    notes = table.notes
    keys = settings if split == "train" else _for_held_out(settings, table, notes)
    columns = find_columns(table, keys, needs)
    finder = _image_finder(table, columns, split, settings)
    examples, problems = examples_from_table(table, columns, needs, finder=finder)
    if not examples:
        raise InputError(f"{source} has no usable rows. {problems[-1]}")
    if problems:
        notes.append(
            f"{len(problems)} of the {len(problems) + len(examples)} rows of {table.name} cannot be used."
        )
    if columns.image and (bare := [example for example in examples if not shown_images(example)]):
        notes.append(
            f"{len(bare)} of the rows of {table.name} have no image, and are asked without one; "
            f"the first is {bare[0].origin}."
        )
    if settings.group_key is None:
        examples = _grouped_by_image(examples, table.name, notes)
    if split == "train":
        notes += _advice(table, columns, needs)
    return Source(examples, columns.by_role(), notes, problems)


def read_table(source: str, split: str, settings: DataSettings) -> Table:
    expected, hub_config = named_columns(settings), settings.hub_config
    return read_rows(
        source, expected=expected, hub_config=hub_config, encoding=settings.encoding, purpose=split
    )


def _image_finder(table: Table, columns: Columns, split: str, settings: DataSettings) -> ImageFinder | None:
    if settings.image_key is not None and not columns.image:  # it is `none`
        return None
    key = "eval_image_root" if split == "eval" and settings.eval_image_root else "image_root"
    if (root := getattr(settings, key)) is None:
        return ImageFinder(table.folder)
    folder = Path(root).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"data.{key} is {folder}, which is no folder. Give the one that holds the images.")
    return ImageFinder(folder, "eval_image_root" if split == "eval" else key)


def _grouped_by_image(examples: list[Example], name: str, notes: list[str]) -> list[Example]:
    """What is learned from one question about a picture may answer the next."""
    grouped, questions = [], defaultdict(set)
    for example in examples:
        if group := image_group(shown_images(example)):
            example = replace(example, group=group)
            questions[example.group].add(example.id)
        grouped.append(example)
    if shared := sum(len(ids) for ids in questions.values() if len(ids) > 1):
        notes.append(
            f"{shared} problems of {name} share their image with another, and stay on its side of the split. "
            "data.group_key=none parts them."
        )
    return grouped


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


def _advice(table: Table, columns: Columns, needs: RowNeeds) -> list[str]:
    """Keys that the data looks as if it needs."""
    advice = []
    if names.plain_name(columns.answer or "") == "response":
        advice.append(
            f"{columns.answer!r} is taken as the correct answer. If it is a model's logged output, "
            "name the correct answers with data.answer_key"
            + (", or give data.answer_key=none." if needs.answer_optional else ".")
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
