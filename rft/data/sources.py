"""What `data.train`, `data.validation` or `data.eval` names, as problems."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.row_needs import USUAL_NEEDS, RowNeeds
from rft.core.types import Example, shown_images
from rft.data.conversations import in_conversations
from rft.data.files.rows import Table, left_out
from rft.data.files.tables import read_rows
from rft.data.generated import builtins
from rft.data.groups import Grouping, passages_of
from rft.data.parsing import bfcl
from rft.data.parsing.advice import advice, dropped_parts
from rft.data.parsing.columns import Columns, find_columns, match_column, named_columns
from rft.data.parsing.examples import examples_from_table
from rft.data.parsing.image_cells import ImageFinder
from rft.data.parsing.tool_logs import tool_examples
from rft.data.saved_queries import read_saved, script_files


@dataclass(frozen=True)
class Source:
    """The usable problems of one source, repeats included."""

    examples: list[Example]
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """About the source as a whole."""
    problems: list[str] = field(default_factory=list)
    """About single rows."""
    name: str = ""
    passages: dict[str, str] = field(default_factory=dict)
    """The text of the passage's own column, by the row's origin."""
    is_saved_queries: bool = False
    unasked: list[Example] = field(default_factory=list)
    """Saved queries without a question."""


def read_source(source: str, split: str, settings: DataSettings, needs: RowNeeds = USUAL_NEEDS) -> Source:
    """Read `source` as the data for `split`: train, validation or eval."""
    return read_sources({split: source}, settings, needs)[split]


def read_sources(named: Mapping[str, str], settings: DataSettings, needs: RowNeeds) -> dict[str, Source]:
    """By split. The answers are vetted together, since a small file alone may not show how they are meant."""
    sources = {split: _read(source, split, settings, needs) for split, source in named.items()}
    if settings.group_key is None:
        sources |= _grouped({split: source for split, source in sources.items() if source.name}, needs)
    vetted = needs.vet([one for source in sources.values() for one in source.examples], settings.answer_form)
    rows = iter(vetted.rows)
    for split, source in sources.items():
        own = list(zip(source.examples, rows, strict=False))
        kept = [new for _, new in own if isinstance(new, Example)]
        faults = [left_out(old.origin, new) for old, new in own if isinstance(new, str)]
        if faults and len(faults) >= len(kept):
            raise InputError(
                f"The answers of {len(faults):,} of the {len(own):,} rows of {named[split]} do not fit "
                f"the task. {faults[0]} Correct them, or choose another task or data.answer_key."
            )
        problems = [*source.problems, *faults]
        count = f"{len(problems)} of the {len(problems) + len(kept)} rows of {source.name} cannot be used."
        notes = [*[count] * bool(problems and not source.is_saved_queries), *source.notes, *vetted.notes]
        sources[split] = replace(source, examples=kept, problems=problems, notes=notes)
    return sources


def _read(source: str, split: str, settings: DataSettings, needs: RowNeeds) -> Source:
    if source.startswith("builtin:"):
        return Source(builtins.generate(source, split, settings))
    if script_files(source):
        return _saved(source, split, settings, needs)
    table = read_table(source, split, settings)
    if needs.calls:
        bfcl.join_answers(table)
    notes = table.notes
    keys = settings if split == "train" else _for_held_out(settings, table, notes)
    columns = find_columns(table, keys, needs)
    finder = _image_finder(table, columns, split, settings)
    examples, problems = (
        tool_examples(table, columns)
        if needs.calls
        else examples_from_table(table, columns, needs, finder=finder)
    )
    if needs.read_scripts and settings.history_key is None:
        rows = list(in_conversations(table, examples))
        examples = [one for one in rows if isinstance(one, Example)]
        problems += [one for one in rows if isinstance(one, str)]
    if not examples:
        raise InputError(f"{source} has no usable rows. {problems[-1]}")
    if columns.image and (bare := [example for example in examples if not shown_images(example)]):
        notes.append(
            f"{len(bare)} of the rows of {table.name} have no image, and are asked without one; "
            f"the first is {bare[0].origin}."
        )
    if split == "train":
        notes += advice(table, columns, needs)
    notes += dropped_parts(table, columns, keys, needs)
    return Source(examples, columns.by_role(), notes, problems, table.name, passages_of(table, columns))


def _saved(source: str, split: str, settings: DataSettings, needs: RowNeeds) -> Source:
    saved = read_saved(source, settings.encoding, needs)
    if split != "train":
        why = "it has no question, and a model-written one is never measured"
        saved.problems += [left_out(one.origin, why) for one in saved.unasked]
        if not saved.examples:
            raise InputError(f"No query of {source} has a question. Write one in a comment above each.")
    return Source(
        saved.examples,
        notes=saved.notes,
        problems=saved.problems,
        name=source,
        unasked=saved.unasked if split == "train" else [],
        is_saved_queries=True,
    )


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


def _grouped(sources: dict[str, Source], needs: RowNeeds) -> dict[str, Source]:
    """All at once, since a held-out file may share with the training file."""
    rows = [
        (one, source.passages.get(one.origin, "")) for source in sources.values() for one in source.examples
    ]
    grouping = Grouping(rows, needs)
    return {
        split: replace(
            source,
            examples=list(map(grouping.placed, source.examples)),
            notes=[*grouping.notes(source.examples, source.name), *source.notes],
        )
        for split, source in sources.items()
    }


def _for_held_out(settings: DataSettings, table: Table, notes: list[str]) -> DataSettings:
    """Held-out files need not have the columns that only training uses."""
    settings = replace(settings)
    for name in ("attempts_key", "solution_key", "aliases_key", "group_key", "system_key", "history_key"):
        key = getattr(settings, name)
        if key and key.lower() != "none" and not any(match_column(table, c) for c in (key, *key.split("+"))):
            setattr(settings, name, None)
            if name == "group_key":
                notes.append(
                    f"{table.name} has no column {key!r}, so its groups cannot be kept out of training."
                )
    return settings
