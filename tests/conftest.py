import functools
import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

import rft
from rft.core.progress import quieten_libraries
from tests.memory.embedders import WordEmbedder
from tests.scripted import MemorisingTrainer, ScriptedPolicy, copies_nearest_case, topic_rows, write_rows

quieten_libraries()
# Tiny models gain nothing from a second thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # rft collects garbage whenever it drops a model, which would walk all that the libraries hold.
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("RFT_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; name their folder in RFT_DATA")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Makes a tiny real model, once for each set of arguments, and gives its folder."""
    from tests.tiny import save_tiny_model, save_tiny_vision_model

    @functools.cache
    def make(family="llama", **options):
        save = save_tiny_vision_model if family in ("idefics3", "qwen2_vl") else save_tiny_model
        return save(tmp_path_factory.mktemp(family), family, **options)

    return make


@pytest.fixture
def word_embedder(monkeypatch):
    monkeypatch.setattr("rft.memory.embedders.text.make_embedder", lambda config: WordEmbedder())


@pytest.fixture
def scripted_run(request, tmp_path, monkeypatch, tiny_model, word_embedder):
    """Runs `rft.train` with scripted models, and everything else real."""

    def run(policy=None, trainer=None, rows=None, **settings):
        policy, trainer = policy or ScriptedPolicy(copies_nearest_case), trainer or MemorisingTrainer()
        monkeypatch.setattr("rft.models.generation.backends.make_policy", lambda *args, **kwargs: policy)
        monkeypatch.setattr("rft.loop.build.make_trainer", lambda *args: trainer)
        defaults = {
            "task": "labels",
            "data.train": write_rows(tmp_path / "rows.csv", rows or topic_rows(45)),
            "model.name": tiny_model(),
            "backend": "transformers",
            "run_dir": tmp_path / "run",
        }
        if request.node.get_closest_marker("from_base_model"):
            defaults["warmup.answers"] = False
        return rft.train(defaults | {key.replace("__", "."): value for key, value in settings.items()})

    return run


@pytest.fixture(autouse=True)
def own_state_folder(monkeypatch, tmp_path_factory):
    """Where rft notes the code that the user has run."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(autouse=True)
def untouched_process(monkeypatch):
    """Commands that tests call directly must leave pytest's signals and allocator alone."""
    monkeypatch.setattr("rft.core.process.prepare_process", lambda: None)
