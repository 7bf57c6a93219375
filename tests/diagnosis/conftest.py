import pytest

from rft.diagnosis.api import run_diagnosis
from rft.runs.config.checks import to_config
from rft.runs.diagnoses.folder import DiagnosisFolder
from tests.diagnosis.known import RIGHT, WRONG, trace, write_jsonl
from tests.memory.embedders import WordEmbedder


@pytest.fixture
def traces(tmp_path):
    return write_jsonl(tmp_path / "traces.jsonl", map(trace, range(WRONG + RIGHT)))


@pytest.fixture
def diagnose(tmp_path, monkeypatch, traces):
    """Diagnoses a scripted model, which stands in for an endpoint. Everything else is real."""
    monkeypatch.setattr("rft.memory.memory.SentenceEmbedder", lambda *args, **kwargs: WordEmbedder())

    def run(model, **settings):
        model.probe = lambda images: None
        monkeypatch.setattr("rft.diagnosis.models.Endpoint", lambda *args: model)
        defaults = {
            "task.name": "math",
            "data.eval": traces,
            "backend.name": "server",
            "backend.url": "http://127.0.0.1/never-called",
            "run_dir": str(tmp_path / "diagnosis"),
        }
        config = to_config(defaults, {key.replace("__", "."): value for key, value in settings.items()})
        run_diagnosis(config)
        return DiagnosisFolder(config.run_dir).result.read()

    return run
