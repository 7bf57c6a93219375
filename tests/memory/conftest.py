import pytest

from rft.memory.memory import Memory
from tests.memory.embedders import WordEmbedder


@pytest.fixture
def open_memory(tmp_path):
    return lambda name="store": Memory.open(tmp_path / name, create=True, embedder=WordEmbedder())


@pytest.fixture
def memory(open_memory):
    return open_memory()
