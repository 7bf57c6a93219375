"""Settings and data -> a task."""

from collections.abc import Sequence
from pathlib import Path

from rft.errors import InputError, nearest
from rft.prompts import Prompts, read_text
from rft.tasks.labels import LabelsTask, find_labels
from rft.tasks.protocol import Task
from rft.tasks.settings import TASK_NAMES, TaskSettings
from rft.tasks.transform import TransformTask, find_signatures
from rft.types import Example


def build_task(settings: TaskSettings, examples: Sequence[Example], prompts: Prompts) -> Task:
    """`examples` are the rows of every split: labels and fields come from them, and their answers are checked."""
    _check(settings)
    reasoning = settings.name == "math" if settings.reasoning is None else settings.reasoning

    def instruction(**values: object) -> str:
        if settings.instruction is not None:
            return settings.instruction
        if settings.instruction_file is not None:
            return read_text(Path(settings.instruction_file).expanduser()).strip()
        return prompts.render(f"task_{settings.name}", reasoning=reasoning, **values)

    match settings.name:
        case "labels":
            labels = find_labels(examples)
            listed = sorted(labels.names, key=str.casefold)
            return LabelsTask(instruction=instruction(labels=listed), reasoning=reasoning, labels=labels)
        case "transform":
            return TransformTask(
                instruction=instruction(calls=find_signatures(examples)), reasoning=reasoning
            )
    raise InputError(
        f"There is no task {settings.name!r}. Did you mean {nearest(settings.name, TASK_NAMES)}? "
        f"The tasks are {', '.join(TASK_NAMES)}."
    )


def _check(settings: TaskSettings) -> None:
    if settings.instruction is not None and settings.instruction_file is not None:
        raise InputError("task.instruction and task.instruction_file are both set. Keep one.")
    for key, value, owner in (("schema", settings.schema, "json"), ("function", settings.function, "custom")):
        if value is not None and settings.name != owner:
            raise InputError(
                f"task.{key} has no effect with task={settings.name}. Set task={owner}, or remove it."
            )
    if not 0 < settings.timeout < float("inf"):
        raise InputError(f"task.timeout is {settings.timeout}. Give a number of seconds above 0.")
