"""Reflection fine-tuning: a model learns from its mistakes, through a memory of lessons and through DPO.

The names in `__all__` are the public interface. Every submodule is private and may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rft.core.errors import InputError, ServerError, WaitingForReplies
from rft.core.results import Accuracy, RoundResult, RunSummary
from rft.core.types import Attempt, Case, Example, Grade, Lesson, PreferencePair, Reflection
from rft.tasks.protocol import Task
from rft.tasks.reading.code_blocks import code_in

if TYPE_CHECKING:
    from rft.loop.api import train
    from rft.memory.records import Hit
    from rft.runs.purging import Memory
    from rft.serving.model import Answer, Model, load

__all__ = [
    "Accuracy",
    "Answer",
    "Attempt",
    "Case",
    "Example",
    "Grade",
    "Hit",
    "InputError",
    "Lesson",
    "Memory",
    "Model",
    "PreferencePair",
    "Reflection",
    "RoundResult",
    "RunSummary",
    "ServerError",
    "Task",
    "WaitingForReplies",
    "code_in",
    "load",
    "train",
]

# Imported on first use, so that `import rft` loads neither torch nor LanceDB.
_LAZY = {"train": "rft.loop.api", "Memory": "rft.runs.purging", "Hit": "rft.memory.records"}
_LAZY |= dict.fromkeys(["load", "Model", "Answer"], "rft.serving.model")


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'rft' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
