"""Settings and data -> a task."""

from collections.abc import Sequence

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.kinds import OWNERS, is_reasoning, kind_of
from rft.tasks.prompted import Judge, TaskSetup
from rft.tasks.protocol import Task


def build_task(
    settings: TaskSettings,
    examples: Sequence[Example],
    prompts: Prompts,
    *,
    grades: bool = True,
    judge: Judge | None = None,
) -> Task:
    """`examples` are the rows of every split. Labels and fields come from them, and they are checked.

    Without `grades` it only asks, and writes answers: it needs none of the user's files, and runs no code.
    """
    kind = kind_of(settings.name)
    if settings.instruction is not None and settings.instruction_file is not None:
        raise InputError("task.instruction and task.instruction_file are both set. Keep one.")
    for key, owner in OWNERS.items():
        if key not in kind.keys and getattr(TaskSettings, key) is None and getattr(settings, key) is not None:
            raise InputError(
                f"task.{key} has no effect with task={settings.name}. Set task={owner}, or remove it."
            )
    return kind.build(TaskSetup(settings, examples, prompts, is_reasoning(settings), grades, judge))
