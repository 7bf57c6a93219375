"""What became of the held-out problems that have a lesson's phrase."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rft.core.arms import BASE
from rft.core.meanings import meaning_of
from rft.core.types import Example, Lesson
from rft.report.run.problems import Effect
from rft.runs.results.caveats import Answers


@dataclass(frozen=True)
class Outcome:
    arm: str
    total: int
    before: int
    after: int
    """Right with the base model, and with `arm`."""
    effects: list[Effect]


def outcomes_by_lesson(
    held_out: Sequence[Example], answers: Answers, arm: str | None, lessons: Mapping[str, Lesson]
) -> dict[str, Outcome]:
    """Such a lesson works through its practice, so it need not have been in the prompt."""
    if arm is None or not {BASE.name, arm} <= answers.keys():
        return {}
    rows, found = list(zip(held_out, answers[BASE.name], answers[arm], strict=True)), {}
    for id, lesson in lessons.items():
        if meaning := meaning_of(lesson.lesson):
            own = [row for row in rows if meaning.is_in(row[0].question)]
            found[id] = Outcome(
                arm=arm,
                total=len(own),
                before=sum(old.grade.correct for _, old, _ in own),
                after=sum(new.grade.correct for _, _, new in own),
                effects=[
                    Effect(one.question, old.response, new.response, new.grade.correct, is_held_out=True)
                    for one, old, new in own
                    if old.grade.correct != new.grade.correct
                ],
            )
    return found
