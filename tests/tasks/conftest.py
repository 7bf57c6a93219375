import pytest

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
from rft.tasks.protocol import Closable


@pytest.fixture
def make_task():
    """Builds a task and its examples from answers, or from dicts of an example's fields."""
    tasks = []

    def make(name, *rows, **settings):
        given = [row if isinstance(row, dict) else {"answer": row} for row in rows]
        examples = [
            Example(**{"id": str(n), "question": "Which?", "origin": f"train.csv:{n}", **row})
            for n, row in enumerate(given, 2)
        ]
        tasks.append(build_task(TaskSettings(name=name, **settings), examples, Prompts()))
        return tasks[-1], examples

    yield make
    for task in tasks:
        if isinstance(task, Closable):
            task.close()


@pytest.fixture(scope="session")
def math_task():
    """Shared, because its worker takes a second to start."""
    task = build_task(TaskSettings(name="math"), [], Prompts())
    yield task
    task.close()
