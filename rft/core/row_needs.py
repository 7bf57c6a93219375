"""What a task needs of the rows of its data, which is read before the task is built."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rft.core.types import Example


class Vetted(NamedTuple):
    rows: Sequence[Example | str]
    """Each example as the task reads it, or why it cannot be used."""
    notes: Sequence[str] = ()


class SavedQuery(NamedTuple):
    """A statement of a script. With neither query nor fault, it is of another kind."""

    file: str
    line: int
    question: str = ""
    query: str = ""
    follows: bool = False
    """Its question goes on from the one before."""
    fault: str = ""
    database: str = ""
    """Where there are several."""


@dataclass(frozen=True, kw_only=True)
class RowNeeds:
    whole_rows: bool = False
    """The grader may read any column, so each row is kept as `Example.columns`."""
    answer_optional: bool = False
    """Without an answer column, or with an empty cell, `Example.answer` is ""."""
    verbatim: bool = False
    """The answer is a reference, such as expected rows or tests, and is neither parted nor case-folded."""
    lists: Literal["whole", "aliases", "joined"] = "whole"
    """A list of texts in the answer's cell is one value, other ways to say the first, or its parts."""
    is_answer_part: Callable[[str], bool] = lambda column: False
    """Several columns with such names are together the answer, as an object, unless a key names another."""
    names_database: bool = False
    """The column `db_id` says which database each row is about."""
    shows_options: bool = False
    calls: bool = False
    """Rows have tools, and each of the assistant's turns is a problem."""
    vet: Callable[[Sequence[Example], str | None], Vetted] = lambda examples, form: Vetted(examples)
    """Settles what only a whole column of answers shows, given `data.answer_form`.

    Raises InputError in doubt. Problems that a run has stored are not vetted again.
    """
    read_scripts: Callable[[Mapping[str, str]], Iterable[SavedQuery]] | None = None
    """For a task whose answers are queries: the statements of these texts, which go by their files' names."""


USUAL_NEEDS = RowNeeds()
