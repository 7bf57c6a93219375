import pytest

from rft.tasks.sql.parts import QueryParts
from tests.method.practice.library import sql_task, write_database


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    task = sql_task(write_database(tmp_path_factory.mktemp("library") / "library.sqlite"))
    yield task
    task.close()


@pytest.fixture(scope="session")
def queries(library):
    return QueryParts(library.worker, library.describe)
