"""Classification in which a row may have several labels. Such an answer is kept as a JSON list."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rft.core.generation import Constraint
from rft.core.row_needs import Vetted
from rft.core.types import Example, Grade
from rft.tasks.prompted import NOT_COMMITTED, PromptedTask, brief
from rft.tasks.reading.extraction import split_explanation
from rft.tasks.reading.final_claim import committed_answer
from rft.tasks.reading.vocabulary import Vocabulary, name_key
from rft.tasks.short.forms import any_of, listed

_SEPARATORS = (";", "|", "\n", ",")
_JOINTS = {*";|,-•*[]\"'`&+.", "and"}


def is_set(answer: str) -> bool:
    return bool(_listed(answer))


def labels_in(answer: str) -> list[str]:
    """Of a task with several. A correction comes as the model would write it."""
    return _listed(answer) or _parts(answer, ";")


def vet(examples: Sequence[Example], form: str | None) -> Vetted:
    """A separator parts labels if, in most answers that have it, some part also occurs in another answer."""
    answers = {one.answer for one in examples if not is_set(one.answer)}
    for separator in _SEPARATORS if form != "as_written" else ():
        parted = {answer: _parts(answer, separator) for answer in answers}
        counts = Counter(name_key(part) for parts in parted.values() for part in set(parts))
        # A comma is common within one label, so there every part must.
        enough = all if separator == "," else any
        recurs = [
            enough(counts[name_key(p)] > 1 for p in parts) for parts in parted.values() if len(parts) > 1
        ]
        if 2 * sum(recurs) > len(recurs):
            lists = {old: json.dumps(parts, ensure_ascii=False) for old, parts in parted.items() if parts[1:]}
            note = (
                f"Rows have several labels, parted by {separator!r}, and a response must give them all. If "
                f"{brief(min(lists))!r} is one label, give data.answer_form=as_written."
            )
            return Vetted(
                [replace(one, answer=lists.get(one.answer, one.answer)) for one in examples], [note]
            )
    return Vetted(examples)


@dataclass(kw_only=True)
class LabelSetTask(PromptedTask):
    labels: Vocabulary

    def written_answer(self, example: Example) -> str:
        return _spelled(self._expected(example))

    def form(self, examples: Sequence[Example]) -> Constraint:
        most = 1 + max(len(labels_in(one.answer)) for one in examples)
        return Constraint("regex", listed(any_of(sorted(self.labels.names)), "; ", most))

    def grade(self, example: Example, response: str) -> Grade:
        expected, final = self._expected(example), committed_answer(response)
        labels = (
            self.labels
            if all(map(self.labels.canonical, expected))
            else Vocabulary([*self.labels.names, *expected])
        )
        claim, explanation = final.text, ""
        if not set(labels.besides_names(claim)) <= _JOINTS:
            claim, explanation = split_explanation(claim)
        given = set(labels.mentions(claim))
        if not given or not set(labels.besides_names(claim)) <= _JOINTS:
            feedback = f"The response is not a list of labels. The labels are {_spelled(expected)}."
            return Grade("unreadable", feedback=feedback)
        if final.is_withdrawn(explanation) or not set(labels.mentions(explanation)) <= given:
            return NOT_COMMITTED
        if given == expected:
            return Grade("correct", 1.0, "The labels are right.", _spelled(given))
        feedback = f"The labels are {_spelled(expected)}, not {brief(_spelled(given))}."
        return Grade("wrong", len(given & expected) / len(given | expected), feedback, _spelled(given))

    def _expected(self, example: Example) -> set[str]:
        return {self.labels.canonical(label) or label for label in labels_in(example.answer)}


def _spelled(labels: set[str]) -> str:
    return "; ".join(sorted(labels, key=str.casefold))


def _parts(answer: str, separator: str) -> list[str]:
    return [part.strip() for part in answer.split(separator) if part.strip()]


def _listed(answer: str) -> list[str]:
    if not re.fullmatch(r"\[.*\]", answer, re.S):
        return []
    # As JSON spells it, or as pandas writes a list into a cell.
    for text in (answer, answer.replace("'", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            items = json.loads(text, parse_int=str)
            return items if all(isinstance(item, str) for item in items) else []
    return []
