"""The corrections that a run's users have made, as problems with their right answers."""

from dataclasses import replace

from rft.core.types import Example
from rft.data.parsing.problem_ids import identified
from rft.memory.memory import Memory
from rft.runs.store.feedback import Feedback
from rft.runs.store.folder import RunFolder


def corrections_of(run: RunFolder) -> list[tuple[Example, Feedback]]:
    """The latest for each question. An edit or a retirement of its lesson holds for it too."""
    given = [one for one in run.feedback.all() if one.answer]
    if given and run.memory.exists():
        memory = Memory.open(run.memory)
        purged = memory.purged()
        with memory.indexed() as index:
            lessons = [(one, index.get(one.lesson_id)) for one in given if one.lesson_id not in purged]
        given = [
            replace(one, answer=lesson.answer) if lesson else one
            for one, lesson in lessons
            if not lesson or (lesson.status != "deleted" and lesson.answer)
        ]
    examples = (identified(one.example) for one in given)
    return list({example.id: (example, one) for example, one in zip(examples, given, strict=True)}.values())
