"""Reuse: a case's query is tried on a neighbouring problem, with the words in which the questions differ.

It takes a check and no sample, so the waves' samples are left for problems that need a new query.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence

from rft.core.types import Attempt, Case, Example
from rft.tasks.protocol import Task, grade_all

# A far case is more often right by luck, so the policy gets the first try at those problems.
NEAREST_CASES, MOST_CASES = 4, 16

_SPELLINGS = (str, str.title, str.upper, str.lower)


def adapted(case: Case, question: str) -> str:
    """The case's response, with "texas" for "ohio" if that is how `question` differs from the case's."""
    old, new = (list(re.finditer(r"\w+", text)) for text in (case.question, question))
    alignment = difflib.SequenceMatcher(None, *([word[0].casefold() for word in one] for one in (old, new)))
    swaps: dict[str, str] = {}
    for change, old_start, old_end, new_start, new_end in alignment.get_opcodes():
        if change == "replace":
            before, after = _text(old[old_start:old_end]), _text(new[new_start:new_end])
            swaps = {spell(before): spell(after) for spell in reversed(_SPELLINGS)} | swaps
    if not swaps:
        return case.response
    # In one pass, so that two names can change places.
    any_of = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{any_of})(?!\w)", lambda found: swaps[found[0]], case.response)


def reuse(
    task: Task, problems: Sequence[tuple[Example, Sequence[Case]]], checked: Collection[tuple[str, str]]
) -> Iterator[Attempt]:
    """Graded, the nearest case's first. `checked` holds the ids and responses that need no second try."""
    new: dict[tuple[str, str], tuple[Example, Case]] = {}
    for example, cases in problems:
        for case in cases:
            if case.response and (key := (example.id, adapted(case, task.ask(example)))) not in checked:
                new.setdefault(key, (example, case))
    grades = grade_all(task, [(example, response) for (_, response), (example, _) in new.items()])
    for ((id, response), (_, case)), grade in zip(new.items(), grades, strict=True):
        yield Attempt(
            example_id=id, response=response, grade=grade, aid="reuse", lesson_ids=(case.lesson_id,)
        )


def _text(words: Sequence[re.Match[str]]) -> str:
    """With the marks between them, as in "St. Louis"."""
    return words[0].string[words[0].start() : words[-1].end()]
