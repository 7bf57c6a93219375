"""A team's `.sql` files as questions with their queries. Only queries are run, under the usual guards."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.row_needs import SavedQuery
from rft.tasks.sql.location import SECONDS_TO_DESCRIBE, databases_in, open_database, settled
from rft.tasks.sql.saved.comments import questions_of
from rft.tasks.sql.saved.statements import statements_of
from rft.tasks.workers.checked import LONGEST_PROGRAM, backstopped_worker
from rft.tasks.workers.worker import Worker, WorkerError

_NAMES_DATABASE = re.compile(r"""(?im)(?:^use|\b(?:db_id|db|database) ?:)[ \t]+[\["`]?([\w-]+)""")
_NO_DATABASE = "it names none of the databases. Put it in a folder of that name, or write above it: USE NAME"


def read_scripts(settings: TaskSettings, scripts: Mapping[str, str]) -> Iterator[SavedQuery]:
    """`scripts` are the texts by their files' names."""
    if not settings.database:
        raise InputError("Saved queries need their database. Name it, as in task.database=shop.sqlite.")
    if not (locations := databases_in(settings.database)):
        locations = {"": settled(settings.database)}
        try:
            open_database(settings.database, SECONDS_TO_DESCRIBE).close()
        except InputError as error:
            raise InputError(f"task.database cannot be used: {error}.") from None
    with closing(backstopped_worker("rft.tasks.sql.saved.trial:Trials", settings)) as worker:
        for name, text in scripts.items():
            yield from _read(name, text, locations, worker)


def _read(name: str, text: str, locations: Mapping[str, str], worker: Worker) -> Iterator[SavedQuery]:
    statements, said = statements_of(text), ""
    for statement, asked in zip(statements, questions_of(statements, name), strict=True):
        saved = SavedQuery(name, statement.line)
        if not statement.is_query:
            said += f"{statement.text}\n" * statement.is_setting
            yield saved
            continue
        given = "\n".join([said, *(one.text for one in (*statement.above, *statement.beside))])
        database = _database_of(name, given, locations)
        if database is None:
            found = {"fault": _NO_DATABASE}
        elif len(statement.text) > LONGEST_PROGRAM:
            found = {"fault": f"it is longer than {LONGEST_PROGRAM:,} characters"}
        else:
            try:
                found = worker.call(
                    database=locations[database], query=statement.text, question=asked.text, given=given
                )
            except WorkerError as error:
                found = {"fault": f"it does not run: {error}"}
        yield saved._replace(
            question=found.get("question", ""),
            query=found.get("query", ""),
            fault=found.get("fault", ""),
            follows=asked.follows,
            database=database or "",
        )


def _database_of(file: str, given: str, names: Collection[str]) -> str | None:
    """Of several: the last that is named by the file's path, by `USE`, or by a comment."""
    if "" in names:
        return ""
    spelled = {name.casefold(): name for name in names}
    named = [*file.rpartition(".")[0].split("/"), *_NAMES_DATABASE.findall(given)]
    return next(filter(None, (spelled.get(one.casefold()) for one in reversed(named))), None)
