"""A user's own grader, kept in a worker so that one which raises or hangs costs only that answer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.types import Example, Grade
from rft.tasks.prompted import TaskSetup, brief
from rft.tasks.reading.extraction import final_answer, unwrap
from rft.tasks.workers.checked import CheckedTask, width
from rft.tasks.workers.worker import Worker


@dataclass(kw_only=True)
class CustomTask(CheckedTask):
    def grade(self, example: Example, response: str) -> Grade:
        extracted, row = unwrap(final_answer(response).text), asdict(example)
        grade = self.check(
            [row | {"origin": ""}, response], example=row, response=response, extracted=extracted
        )
        return replace(
            grade,
            feedback=grade.feedback
            or f"The grader's verdict is {grade.verdict}, with score {grade.score:g}.",
            extracted=grade.extracted or brief(extracted) or None,
        )


def build(setup: TaskSetup) -> CustomTask:
    worker = _worker(setup.settings, setup.examples)
    if setup.grades:
        if not setup.settings.function:
            raise InputError("task=custom needs a grader. Name it, as in task.function=grader.py:grade.")
        worker.try_starting(f"task.function={setup.settings.function}")
    return CustomTask(instruction=setup.instruction(), reasoning=setup.reasoning, worker=worker)


def _worker(settings: TaskSettings, examples: Sequence[Example]) -> Worker:
    return Worker(
        "rft.tasks.custom.user_function:UserGrader",
        settings.timeout,
        width(settings),
        settings.memory_mb,
        spec=settings.function,
        folder=str(Path.cwd()),
        threshold=settings.threshold,
        calls=settings.name == "tools",
        columns=sorted({column for example in examples for column in example.columns}),
    )
