"""Questions that differ only in their values are tests of one another's queries."""

import re
from collections.abc import Iterable, Iterator

from sqlglot import exp

from rft.core.types import Case, Example
from rft.tasks.sql.reuse import adapted
from rft.tasks.sql.syntax import parsed, text_of


def transposed(query: str, example: Example, others: Iterable[Example]) -> Iterator[tuple[Example, str]]:
    """Each of `others` that may be such a question, with the query as it would be for that."""
    tree, question = parsed(query, ""), example.question
    values = {text_of(one) for one in tree.find_all(exp.Literal)} - {""} if tree else set()
    any_of = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    frame = re.split(rf"(?<!\w)(?:{any_of})(?!\w)", question, flags=re.I) if values else []
    if len(frame) < 2:
        return
    form = re.compile(r"(\S+(?: \S+){0,3})".join(map(re.escape, frame)), re.I)
    case = Case(lesson_id="", question=question, answer="", response=query, lesson="")
    for other in others:
        if other.id != example.id and other.context == example.context and form.fullmatch(other.question):
            yield other, adapted(case, other.question)
