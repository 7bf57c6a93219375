"""A team's `.sql` files as questions with their queries. Only queries are run, under the usual guards."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.row_needs import SavedQuery
from rft.tasks.sql.location import open_database, settled
from rft.tasks.sql.saved.comments import questions_of
from rft.tasks.sql.saved.statements import statements_of
from rft.tasks.workers.checked import LONGEST_PROGRAM, backstopped_worker
from rft.tasks.workers.worker import WorkerError


def read_scripts(settings: TaskSettings, scripts: Mapping[str, str]) -> Iterator[SavedQuery]:
    """`scripts` are the texts by their files' names."""
    if not settings.database:
        raise InputError("Saved queries need their database. Name it, as in task.database=shop.sqlite.")
    try:
        open_database(settings.database, settings.timeout).close()
    except InputError as error:
        raise InputError(f"task.database cannot be used: {error}.") from None
    factory = "rft.tasks.sql.saved.trial:Trial"
    with closing(backstopped_worker(factory, settings, database=settled(settings.database))) as worker:
        for name, text in scripts.items():
            statements, said = statements_of(text), ""
            for statement, asked in zip(statements, questions_of(statements, name), strict=True):
                saved = SavedQuery(name, statement.line)
                if not statement.is_query:
                    said += f"{statement.text}\n" * statement.is_setting
                    yield saved
                    continue
                given = "\n".join([said, *(one.text for one in (*statement.above, *statement.beside))])
                try:
                    found = (
                        {"fault": f"it is longer than {LONGEST_PROGRAM:,} characters"}
                        if len(statement.text) > LONGEST_PROGRAM
                        else worker.call(query=statement.text, question=asked.text, given=given)
                    )
                except WorkerError as error:
                    found = {"fault": f"it does not run: {error}"}
                yield saved._replace(follows=asked.follows, **{"question": asked.text} | found)
