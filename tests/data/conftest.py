import pytest

from rft.core.config.data import DataSettings
from rft.data.parsing.columns import find_columns
from rft.data.parsing.examples import examples_from_table
from rft.data.sources import read_table


@pytest.fixture
def save(tmp_path):
    def save(content, name="train.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.fixture(scope="session")
def read():
    """A source's examples, and all that is said about it."""

    def read(source, **keys):
        settings = DataSettings(**keys)
        table = read_table(source, "train", settings)
        examples, problems = examples_from_table(table, find_columns(table, settings))
        return examples, table.notes + problems

    return read


@pytest.fixture(scope="session")
def pairs(read):
    return lambda source, **keys: [(e.question, e.answer) for e in read(source, **keys)[0]]
