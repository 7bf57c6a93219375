"""Folders that the first release wrote must open and resume for good. Never write the fixture again.

It is one round on `topic_rows(18)` with the tiny Llama in `./model` and `WordEmbedder`, and the plan of a
sweep of that run over two seeds; that run's adapter and memory, exported; and a scripted model's diagnosis.
"""

import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import rft
from rft import Memory
from rft.cli import main
from rft.memory.files.importing import read_lessons
from rft.runs.diagnoses.folder import DiagnosisFolder, sweep_figures
from rft.runs.store.folder import RunFolder
from rft.runs.sweeps.table import sweep_rows
from tests.memory.embedders import WordEmbedder

STORED = Path(__file__).parent / "fixtures" / "format1"


@pytest.fixture
def elsewhere(tmp_path, monkeypatch, tiny_model, word_embedder):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(tiny_model())


def test_a_stored_memory_opens(tmp_path, capsys):
    shutil.copytree(STORED / "run" / "memory", tmp_path / "bank")
    lessons = Memory.open(tmp_path / "bank", embedder=WordEmbedder()).lessons()
    assert len(lessons) == 12
    assert ("borrow interest debt note4 item4 ref4", "loan") in [
        (one.question, one.answer) for one in lessons
    ]
    assert main(["memory", "list", str(tmp_path / "bank"), "--json"]) == 0
    assert lessons[0].id in capsys.readouterr().out


def test_a_stored_run_moves_and_gets_another_round(elsewhere):
    run, stored = RunFolder("moved here"), RunFolder(STORED / "run")
    shutil.copytree(stored.path, run.path)
    before = {one.id for one in Memory.open(run.path, embedder=WordEmbedder()).lessons()}
    assert main(["resume", str(run.path)]) == 0
    assert run.summary.path.read_bytes() == stored.summary.path.read_bytes()

    assert main(["resume", str(run.path), "rounds=2"]) == 0
    first, second = run.summary.read().rounds
    assert first == stored.summary.read().rounds[0]
    assert second.trained_pairs > 0
    assert before <= {one.id for one in Memory.open(run.path, embedder=WordEmbedder()).lessons()}
    old, new = (load_file(run.round(number).checkpoint / "adapter_model.safetensors") for number in (1, 2))
    assert old.keys() == new.keys()
    assert 0 < max(abs(new[name] - old[name]).max() for name in old) < 0.1


def test_a_stored_sweep_is_finished(elsewhere):
    shutil.copytree(STORED / "run", "sweep/0")
    shutil.copy(STORED / "sweep.json", "sweep")
    assert [(row.jobs, row.finished) for row in sweep_rows("sweep")] == [((0, 1), (0,))]
    assert main(["resume", "sweep"]) == 0
    assert [row.finished for row in sweep_rows("sweep")] == [(0, 1)]
    assert "\nseed: 1\n" in RunFolder("sweep/1").config.read_text()


def test_a_stored_export_answers_as_its_run_does(elsewhere):
    shutil.copytree(STORED / "run", "run")
    shutil.copytree(STORED / "adapter-export", "export")
    questions = list(RunFolder("run").split("eval"))
    with rft.load("run", arm="dpo+memory") as run, rft.load("export", arm="dpo+memory") as export:
        answers = export.answer_all(questions)
        assert answers == run.answer_all(questions)
    assert all(answer.lessons for answer in answers)


def test_a_stored_memory_export_imports_whole(tmp_path):
    stored = shutil.copytree(STORED / "run" / "memory", tmp_path / "stored")
    bank = Memory.open(tmp_path / "bank", create=True, embedder=WordEmbedder())
    bank.adopt(read_lessons(STORED / "lessons.jsonl").entries)
    assert bank.entries() == Memory.open(stored, embedder=WordEmbedder()).entries()


def test_a_stored_diagnosis_is_read_and_reported(tmp_path):
    folder = shutil.copytree(STORED / "diagnosis", tmp_path / "diagnosis")
    assert sweep_figures(folder)["flagged"] == (7, 7)
    assert DiagnosisFolder(folder).start().config["diagnose"]["rounds"] == 1
    assert main(["report", str(folder)]) == 0
