"""Classification: the answer is one of the labels found in the data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rft.core.errors import InputError
from rft.core.generation import Constraint
from rft.core.types import Example, Grade
from rft.tasks.prompted import PromptedTask, TaskSetup, brief, place
from rft.tasks.reading.final_claim import committed_answer
from rft.tasks.reading.vocabulary import Vocabulary, name_key
from rft.tasks.short.forms import any_of
from rft.tasks.short.label_sets import LabelSetTask, is_set, labels_in


def find_labels(examples: Sequence[Example]) -> Vocabulary:
    """The data's labels, each in its commonest spelling."""
    for example in examples:
        if not name_key(example.answer):
            raise InputError(f"{place(example)}: the label is empty. Fill it in or remove the row.")
    counts = Counter(example.answer.strip() for example in examples)
    return Vocabulary(sorted(counts, key=lambda label: (-counts[label], label)))


@dataclass(kw_only=True)
class LabelsTask(PromptedTask):
    labels: Vocabulary

    def written_answer(self, example: Example) -> str:
        return self.labels.canonical(example.answer) or example.answer.strip()

    def form(self, examples: Sequence[Example]) -> Constraint:
        return Constraint("regex", any_of(sorted(self.labels.names)))

    def grade(self, example: Example, response: str) -> Grade:
        expected = self.written_answer(example)
        accepted = (expected, *example.aliases)
        labels = self.labels
        if not all(map(labels.canonical, accepted)):
            labels = Vocabulary([*labels.names, *accepted])
        reading = labels.read(committed_answer(response))
        if reading.name is None:
            fault = _fault(reading.mentioned)
            return Grade("unreadable", feedback=f"{fault} The correct label is {expected}.")
        if reading.name in map(labels.canonical, accepted):
            return Grade("correct", 1.0, "The label is right.", expected)
        return Grade("wrong", 0.0, f"The label is {expected}, not {reading.name}.", reading.name)

    def metrics(self, examples: Sequence[Example], grades: Sequence[Grade]) -> dict[str, float]:
        """Macro-F1 over the labels that are correct or given at least once."""
        from sklearn.metrics import f1_score  # slow to import

        expected = [*map(self.written_answer, examples)]
        # A response that gives no label is a miss, and no label of its own.
        given = [grade.extracted or "" for grade in grades]
        labels = sorted({*expected, *given} - {""})
        return (
            {"macro_f1": float(f1_score(expected, given, labels=labels, average="macro"))} if labels else {}
        )


def _fault(mentioned: tuple[str, ...]) -> str:
    if not mentioned:
        return "The response gives none of the labels."
    if len(mentioned) > 1:
        return f"The response names several labels ({brief(', '.join(mentioned))}) instead of one."
    return f"The response mentions {mentioned[0]} but does not give it as its one answer."


def build(setup: TaskSetup) -> LabelsTask | LabelSetTask:
    examples, several = setup.examples, any(is_set(one.answer) for one in setup.examples)
    if several:
        examples = [replace(one, answer=label) for one in examples for label in labels_in(one.answer)]
    labels = find_labels(examples)
    instruction = setup.instruction(labels=sorted(labels.names, key=str.casefold), several=several)
    return (LabelSetTask if several else LabelsTask)(
        instruction=instruction, reasoning=setup.reasoning, labels=labels
    )
