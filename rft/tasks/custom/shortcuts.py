"""`task.repair` and `task.reuse`: responses to check that take no sample. Neither sees the reference."""

import inspect
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.types import Case, Example
from rft.tasks.custom.user_function import load_function
from rft.tasks.protocol import Repairable, Reusable, Task
from rft.tasks.workers.worker import Worker

_PARAMETERS = {"repair": ("question", "response"), "reuse": ("question", "case")}


class Shortcuts:
    """The user's functions, or else the task's own. A call that fails raises `WorkerError`."""

    def __init__(self, task: Task, settings: TaskSettings) -> None:
        self._task = task
        self._specs = {hook: spec for hook in _PARAMETERS if (spec := getattr(settings, hook))}
        self._workers = {
            hook: Worker(
                f"{__name__}:UserHook",
                settings.timeout,
                1,
                settings.memory_mb,
                hook=hook,
                spec=spec,
                folder=str(Path.cwd()),
            )
            for hook, spec in self._specs.items()
        }
        self.can_repair, self.can_reuse = isinstance(task, Repairable), isinstance(task, Reusable)
        """Without the user's functions."""

    def try_loading(self) -> None:
        for hook, worker in self._workers.items():
            worker.try_starting(f"task.{hook}={self._specs[hook]}")

    def repair(self, example: Example, response: str) -> list[str]:
        if worker := self._workers.get("repair"):
            return worker.call(question=self._task.ask(example), given=response)
        return self._task.mends(example, response) if isinstance(self._task, Repairable) else []

    def reuse(self, example: Example, case: Case) -> list[str]:
        question = self._task.ask(example)
        if worker := self._workers.get("reuse"):
            return worker.call(question=question, given=asdict(case))
        return self._task.reuses(question, case) if isinstance(self._task, Reusable) else []

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


class UserHook:
    """The worker's side."""

    def __init__(self, hook: str, spec: str, folder: str) -> None:
        self._function = load_function(spec, Path(folder))
        try:
            inspect.signature(self._function).bind(*_PARAMETERS[hook])
        except TypeError:
            raise InputError(f"it must take ({', '.join(_PARAMETERS[hook])})") from None

    def __call__(self, question: str, given: str | dict[str, Any]) -> list[str]:
        case = given if isinstance(given, str) else replace(Case(**given), images=tuple(given["images"]))
        result = self._function(question, case)
        responses: list[Any] = [result] if result is None or isinstance(result, str | dict) else list(result)
        if not all(one is None or isinstance(one, str) for one in responses):
            raise InputError(f"it returned {repr(result)[:100]}, which is not a text, a list of them or None")
        return list(filter(None, responses))
