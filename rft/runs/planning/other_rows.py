"""Problems from another file, beside a run's own: reading them, which are new, and how they are asked."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.identity import fold, problem_id
from rft.core.row_needs import RowNeeds
from rft.core.types import Demonstration, Example
from rft.data.files.rows import Table
from rft.data.parsing.columns import match_column, named_columns
from rft.data.parsing.image_columns import image_candidates
from rft.data.parsing.problem_ids import identified, shared_system, under_system
from rft.data.sources import Source, read_source, read_table
from rft.data.splits import Splits
from rft.tasks.kinds import kind_of

# Held-out data may lack the other columns anyway.
_NEEDED_COLUMNS = ("question_key", "answer_key", "options_key", "image_key")


def read_other(source: str, settings: DataSettings, named: Collection[str], needs: RowNeeds) -> Source:
    """A run's column names are only a first guess at another file's. The user's `named` keys stand."""
    try:
        return read_source(source, "eval", settings, needs)
    except InputError:
        guesses = [key for key in _NEEDED_COLUMNS if getattr(settings, key) and f"data.{key}" not in named]
        if not guesses or source.startswith("builtin:"):
            raise
        table = read_table(source, "eval", settings)
        missing: dict[str, Any] = {key: None for key in guesses if not _fits(table, key, settings)}
        if not missing:
            raise
    return read_source(source, "eval", replace(settings, **missing), needs)


def beside_run(source: Source, own: Splits, warm_up: Iterable[Demonstration], task: str | None) -> Source:
    """Without what the run trained on, and with notes. `task` is the run's, or None under another."""
    examples = in_context(source.examples, own, task) if task else source.examples
    kept, total = unseen(examples, [*own.train, *own.earlier], warm_up), len(examples)
    if not kept:
        raise InputError(f"The run trained on all {total:,} of these rows. Give data that it has not seen.")
    chosen_on = {example.id for example in own.validation}
    validated = sum(not chosen_on.isdisjoint(_keys(example)) for example in kept)
    columns = ", ".join(f"{role} from {name!r}" for role, name in source.columns.items())
    notes = {
        f"{total - len(kept):,} of the {total:,} rows are left out, as the run trained on them.": (
            len(kept) < total
        ),
        f"Columns: {columns}.": columns,
        "Rows without a system turn get the one that the run's data has.": examples != source.examples,
        f"{validated:,} rows were the run's validation data, on which its choices were made.": validated,
    }
    return replace(source, examples=kept, notes=[*filter(notes.get, notes), *source.notes])


def in_context(examples: list[Example], own: Splits, task: str) -> list[Example]:
    """Under the system turn that the run's rows share, which was part of its instruction."""
    if _other_labels(examples, own, task):
        return examples
    system = shared_system([*own.train, *own.validation, *own.eval])
    return [under_system(example, system) for example in examples]


def unseen(
    examples: Sequence[Example], seen: Iterable[Example], warm_up: Iterable[Demonstration]
) -> list[Example]:
    """`examples` without the problems and groups of `seen`, and without the questions of `warm_up`."""
    keys = {key for example in seen for key in example.source_keys}
    warmed = {problem_id(text) for row in warm_up for text in _questions(row.prompt[-1]["content"])}
    return [
        example
        for example in examples
        if keys.isdisjoint(_keys(example)) and (example.images or problem_id(example.question) not in warmed)
    ]


def are_alike(examples: list[Example], own: Splits, task: str) -> bool:
    """Whether one task can serve these rows and the run's. Each file names the right option its own way."""
    return not kind_of(task).needs.shows_options and not _other_labels(examples, own, task)


def covering(examples: list[Example], own: Splits, task: str | None) -> Splits:
    """What to make the task and the plan from. `task` is the run's, or None under another.

    Labels, fields and the token limit come from the run's rows too, so that a few new rows are asked alike.
    """
    if task and are_alike(examples, own, task):
        train, validation = [*own.train, *examples], [*own.validation, *own.eval]
        return replace(own, train=train, validation=validation, eval=examples)
    return Splits(train=examples, eval=examples)


def _fits(table: Table, key: str, settings: DataSettings) -> bool:
    value = getattr(settings, key)
    text = str(value)
    if text.lower() == "none" or match_column(table, text):
        return True
    if text.endswith("?") and "{" not in text:  # one question, asked of every image
        return bool(image_candidates(table, list(table.columns)))
    return all(match_column(table, name) for name in named_columns(DataSettings(**{key: value})))


def _keys(example: Example) -> tuple[str, ...]:
    """A row that was given the run's system turn has another id among the run's own."""
    return (*example.source_keys, identified(example).id) if example.context else example.source_keys


def _questions(prompt: str) -> Iterator[str]:
    """A warm-up's prompt may be an instruction and an input, and either may be the question."""
    yield prompt
    for joint in re.finditer("\n\n", prompt):
        yield from (prompt[: joint.start()], prompt[joint.end() :])


def _other_labels(examples: list[Example], own: Splits, task: str) -> bool:
    """Whether this is another classification, in which the run's labels have no place."""
    labels = {fold(example.answer) for example in (*own.train, *own.earlier)}
    return kind_of(task).has_labels and labels.isdisjoint(fold(example.answer) for example in examples)
