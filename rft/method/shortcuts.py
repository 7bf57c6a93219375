"""Responses that take a check and no sample, so that the waves' samples go to the problems that need them.

A mend is a failed attempt that the task has repaired. A reuse is a case's response, with the words in which
the two questions differ.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from rft.core.types import Aid, Attempt, Case, Example
from rft.tasks.protocol import Repairable, Task, grade_all

# A far case is more often right by luck, so the policy gets the first try at those problems.
NEAREST_CASES, MOST_CASES = 4, 16

_SPELLINGS = (str, str.title, str.upper, str.lower)


class Candidate(NamedTuple):
    example: Example
    response: str
    aid: Aid
    lesson_ids: tuple[str, ...]


def graded(
    task: Task, candidates: Iterable[Candidate], checked: Collection[tuple[str, str]]
) -> list[Attempt]:
    """In order, and each once. `checked` holds the ids and responses that need no second try."""
    new: dict[tuple[str, str], Candidate] = {}
    for one in candidates:
        if (key := (one.example.id, one.response)) not in checked:
            new.setdefault(key, one)
    grades = grade_all(task, [(one.example, one.response) for one in new.values()])
    return [
        Attempt(example_id=example.id, response=response, grade=grade, aid=aid, lesson_ids=lesson_ids)
        for (example, response, aid, lesson_ids), grade in zip(new.values(), grades, strict=True)
    ]


def mends(task: Repairable, failed: Iterable[tuple[Example, Attempt]]) -> list[Candidate]:
    """The shortest first, which has the least in it that happens not to matter here."""
    found = (
        Candidate(example, response, "mend", attempt.lesson_ids)
        for example, attempt in failed
        for response in task.mends(example, attempt.response)
    )
    return sorted(found, key=lambda one: len(one.response))


def reuses(task: Task, problems: Iterable[tuple[Example, Sequence[Case]]]) -> Iterator[Candidate]:
    """The nearest case's first."""
    for example, cases in problems:
        question = task.ask(example)
        for case in cases:
            response = adapted(case, question)
            # A name that only the case's question has shows that the query is still about that.
            if response and not _quoted_words(response) & (_words(case.question) - _words(question)):
                yield Candidate(example, response, "reuse", (case.lesson_id,))


def adapted(case: Case, question: str) -> str:
    """The case's response, with "texas" for "ohio" if that is how `question` differs from the case's."""
    old, new = (list(re.finditer(r"\w+", text)) for text in (case.question, question))
    old_words, new_words = ([word[0].casefold() for word in one] for one in (old, new))
    alignment = difflib.SequenceMatcher(None, old_words, new_words)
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


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _quoted_words(response: str) -> set[str]:
    return _words(" ".join(re.findall(r"'[^']*'", response)))


def _text(words: Sequence[re.Match[str]]) -> str:
    """With the marks between them, as in "St. Louis"."""
    return words[0].string[words[0].start() : words[-1].end()]
