import numpy as np
import pytest

from rft.core.errors import InputError
from rft.memory.embedders import text as embedding
from rft.memory.embedders.text import SentenceEmbedder
from tests.memory.embedders import WordEmbedder


class RecordingModel:
    max_seq_length = 256

    def __init__(self):
        self.seen = []

    def encode(self, texts, **options):
        self.seen += texts
        return WordEmbedder().embed(texts)


def recording(name):
    embedder = SentenceEmbedder(name)
    embedder._model = RecordingModel()
    return embedder


def test_recent_texts_are_embedded_once(monkeypatch):
    monkeypatch.setattr(embedding, "_CACHED_TEXTS", 2)
    embedder = recording("any")
    for texts in (["a", "b", "a", "c"], ["c", "a"], ["b"]):
        assert np.array_equal(embedder.embed(texts), WordEmbedder().embed(texts))
    assert embedder._model.seen == ["a", "b", "c", "b"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("intfloat/e5-small-v2", "query: a"), ("x/multilingual-e5-base", "query: a"), ("x/base5", "a")],
)
def test_e5_models_get_their_prefix(name, text):
    embedder = recording(name)
    embedder.embed(["a"])
    assert embedder._model.seen == [text]


def test_a_missing_folder_is_the_users_to_fix(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        SentenceEmbedder(str(tmp_path / "missing")).embed(["a"])


@pytest.mark.slow
def test_a_folder_that_is_no_model_is_the_users_to_fix(tmp_path):
    with pytest.raises(InputError, match="could not be loaded"):
        SentenceEmbedder(str(tmp_path)).embed(["a"])


@pytest.mark.slow
def test_minilm_finds_paraphrases_and_reads_past_its_window():
    preamble = "Read the bank's policy with care before you answer the customer. " * 40
    texts = ["I lost my card", "My card has gone missing", "What is the exchange rate?", "", "\ud83d"]
    vectors = SentenceEmbedder().embed([*texts, *(preamble + text for text in texts[:3])])
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    for lost, missing, rate in (vectors[:3], vectors[-3:]):
        assert lost @ missing > lost @ rate + 1e-4
