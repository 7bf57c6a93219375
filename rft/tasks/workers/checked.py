"""What the tasks that run something share: workers side by side, and one check for one response."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import psutil

from rft.core.config.task import TaskSettings
from rft.core.identity import digest
from rft.core.types import Example, Grade
from rft.tasks.prompted import PromptedTask
from rft.tasks.protocol import SANDBOX_LACKS
from rft.tasks.workers.worker import Worker, WorkerError

LONGEST_PROGRAM = 100_000

_MOST_WORKERS = 8
_MOST_REMEMBERED = 100_000
_SPARE_SECONDS, _SPARE_MEGABYTES = 10, 512


class KnownGrades:
    """The latest grades by a key. A grader's failure may pass, and so is not kept."""

    def __init__(self) -> None:
        self._grades: OrderedDict[str, Grade] = OrderedDict()

    def get(self, key: str) -> Grade | None:
        return self._grades.get(key)

    def put(self, key: str, grade: Grade) -> None:
        if grade.verdict != "unknown" or grade.feedback.startswith(SANDBOX_LACKS):
            self._grades[key] = grade
            if len(self._grades) > _MOST_REMEMBERED:
                self._grades.popitem(last=False)


@dataclass(kw_only=True)
class CheckedTask(PromptedTask):
    worker: Worker
    _known: KnownGrades = field(default_factory=KnownGrades, init=False)
    _under_way: set[str] = field(default_factory=set, init=False)
    _finished: threading.Condition = field(default_factory=threading.Condition, init=False)

    def grade(self, example: Example, response: str) -> Grade:
        raise NotImplementedError

    def grade_all(self, responses: Iterable[tuple[Example, str]]) -> Iterator[Grade]:
        threads = ThreadPoolExecutor(self.worker.width)
        try:
            yield from threads.map(lambda one: self.grade(*one), responses)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self.worker.close()

    def check(self, about: object = None, /, **arguments: Any) -> Grade:
        """The worker's grade. Checks are the same if they are `about` the same; by default, the arguments."""
        key = digest(about or arguments)
        with self._finished:
            self._finished.wait_for(lambda: key not in self._under_way)
            if known := self._known.get(key):
                return known
            self._under_way.add(key)
        grade = Grade("unknown")
        try:
            grade = Grade(**self.worker.call(**arguments))
        except WorkerError as error:
            grade = Grade("unknown", feedback=f"The grader failed: {error}.")
        finally:
            with self._finished:
                self._known.put(key, grade)
                self._under_way.remove(key)
                self._finished.notify_all()
        return grade


def width(settings: TaskSettings) -> int:
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return settings.workers or min(cores, _MOST_WORKERS)


def backstopped_worker(factory: str, settings: TaskSettings, **setup: Any) -> Worker:
    """For a checker that stops a response at the limits itself, and calls it wrong.

    The worker's own limits lie well beyond, for a checker that fails to.
    """
    return Worker(
        factory,
        4 * settings.timeout + _SPARE_SECONDS,
        width(settings),
        2 * settings.memory_mb + _SPARE_MEGABYTES,
        seconds=settings.timeout,
        memory_mb=settings.memory_mb,
        **setup,
    )


def whole_question(example: Example) -> str:
    return "\n".join((*(turn["content"] for turn in example.context), example.question))
