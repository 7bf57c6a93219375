"""The files that decide what is correct, so that an edit is noticed."""

from pathlib import Path

from rft.core.config.task import TaskSettings
from rft.core.identity import digest
from rft.runs.store.inventory import checksum
from rft.tasks.judge import rubric_file

GRADER = "the grader"
"""Its name among a run's fingerprints."""


def function_file(spec: str) -> Path | None:
    """Of `task.function`, found without importing anything. An installed package's module has none."""
    location = spec.rpartition(":" if ":" in spec else ".")[0]
    module = Path(*location.split("."))
    places = [location] if location.endswith(".py") else [f"{module}.py", f"{module}/__init__.py"]
    return next((path for one in places if (path := Path(one).expanduser().resolve()).is_file()), None)


def grader_fingerprint(settings: TaskSettings) -> str:
    named = (Path(name).expanduser() for name in (settings.schema, settings.database, settings.tools) if name)
    files = [function_file(settings.function or ""), *named, rubric_file(settings.rubric)]
    return digest([checksum(file) for file in files if file and file.is_file()])
