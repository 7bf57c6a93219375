"""All that decides what is correct, so that a change is noticed."""

from pathlib import Path

from rft.core.config.task import TaskSettings, is_server
from rft.core.errors import InputError
from rft.runs.store.inventory import checksum
from rft.runs.store.paths import FUNCTION_KEYS
from rft.tasks.judge import rubric_file
from rft.tasks.sql.location import fingerprint
from rft.tasks.workers.worker import Worker, WorkerError

_SECONDS = 300


def grader_fingerprints(settings: TaskSettings) -> dict[str, str]:
    """Of the content of each file or database, by where it is."""
    named = (Path(name).expanduser() for name in (settings.schema, settings.tools) if name)
    code = (file for key in FUNCTION_KEYS for file in _modules(key, settings))
    files = filter(None, (*code, *named, rubric_file(settings.rubric)))
    found = {str(file): checksum(file) for file in files if file.is_file()}
    # The built-in databases are neither.
    if (database := settings.database) and (is_server(database) or Path(database).expanduser().exists()):
        try:
            found[database] = fingerprint(database)
        except InputError as error:
            raise InputError(f"task.database={database} cannot be used: {error}.") from None
    return found


def _modules(key: str, settings: TaskSettings) -> list[Path]:
    if not (spec := getattr(settings, key.removeprefix("task."), None)):
        return []
    worker = Worker("rft.tasks.custom.imports:OwnModules", _SECONDS, spec=spec, folder=str(Path.cwd()))
    try:
        return list(map(Path, worker.call()))
    except WorkerError as error:
        raise InputError(f"{key}={spec} cannot be used: {error}.") from None
    finally:
        worker.close()
