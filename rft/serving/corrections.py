"""A user's correction as a lesson."""

from dataclasses import replace

from rft.core.disk.images import image_id
from rft.core.identity import problem_id
from rft.core.types import Example, Lesson, user_turn
from rft.data.parsing.problem_ids import identified, identity
from rft.memory.correcting import CORRECTS, in_force
from rft.memory.memory import Memory
from rft.memory.merging import own_id, own_problem, stamped
from rft.runs.store.answer_settings import AnswerSettings
from rft.runs.store.feedback import Feedback
from rft.tasks.protocol import Task


def to_lesson(feedback: Feedback, recipe: AnswerSettings) -> Lesson:
    """Raises InputError for an answer that does not have the task's form."""
    example = replace(feedback.example, origin="The correction")
    task = recipe.asking_task([example] if example.answer else [])
    # As a row of data, the question may come with the run's system turn or without.
    rows = identified(example), identified(replace(example, context=()))
    sources = [key for row in rows for key in row.source_keys]
    new = stamped(
        Lesson(
            lesson=feedback.lesson,
            question=task.ask(example),
            images=example.images,
            answer=example.answer,
            response=task.gold(example) if example.answer else "",
            sources=(*sources, _key(example, task)) if example.answer else tuple(sources),
        )
    )
    # With an id of its own it is not merged into a run's lesson, which would hide the user's words.
    return replace(new, id=own_id(new), wrong_answer="" if feedback.correct else feedback.response)


def correction_of(example: Example, task: Task, memory: Memory) -> Lesson | None:
    """The correction that answers this very question, after these very turns."""
    with memory.indexed() as index:
        found = [
            lesson for lesson in in_force(index, _key(example, task)) if lesson.response or lesson.answer
        ]
    # Its question may have been edited since.
    asked = problem_id(task.ask(example), *map(image_id, example.images))
    return next((lesson for lesson in reversed(found) if own_problem(lesson) == asked), None)


def _key(example: Example, task: Task) -> str:
    return CORRECTS + identity([*example.context, user_turn(task.ask(example), example.images)], ())
