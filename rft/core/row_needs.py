"""What a task needs of the rows of its data, which is read before the task is built."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RowNeeds:
    whole_rows: bool = False
    """The grader may read any column, so each row is kept as `Example.columns`."""
    answer_optional: bool = False
    """Without an answer column, or with an empty cell, `Example.answer` is ""."""
    verbatim: bool = False
    """The answer is a reference, such as expected rows or tests, and is neither parted nor case-folded."""


USUAL_NEEDS = RowNeeds()
