"""Users' corrections are trained on wherever they were given, and hold in every later run."""

import shutil
import warnings

import pytest

import rft
from rft.cli import main
from rft.runs.store.folder import RunFolder
from tests.runs.test_damage import AdapterTrainer
from tests.scripted import topic_rows, write_rows

QUICK = {"rounds": 1, "sampling.n": 1, "backend": "transformers", "memory.k": 2}
ROWS = topic_rows(24)


@pytest.fixture
def first(scripted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripted_run(rows=ROWS, **QUICK)
    return RunFolder("run")


def correct(folder, question, answer):
    with rft.load(folder, arm="memory") as model, warnings.catch_warnings(action="ignore"):
        model.remember(question, answer=answer)


def build_on(earlier, name, **settings):
    rft.train(QUICK | {"from_run": earlier, "run_dir": name} | settings)
    return name


def says(folder, questions):
    """What the weights and the memory say, which must agree."""
    with rft.load(folder, arm="dpo") as weights:
        said = [one.text for one in weights.answer_all(questions)]
    lessons = rft.Memory.open(folder).lessons(status="active")
    assert [{one.answer for one in lessons if one.question == q} for q in questions] == [{a} for a in said]
    return said


def test_a_correction_holds_over_the_file_until_its_row_is_edited(first, tmp_path):
    asked = [next(iter(first.split(name))).question for name in ("train", "eval")]
    for question in asked:
        correct("run", question, "other")
    again = {"data.train": "rows.csv"}
    build_on("run", "second")
    assert says(build_on("second", "third", **again), asked) == ["other", "other"]
    assert says(build_on("third", "fourth", **again), asked) == ["other", "other"]

    write_rows(tmp_path / "rows.csv", [(q, "newer" if q == asked[0] else a) for q, a in ROWS])
    taught = {
        one.question: one.answer for one in RunFolder(build_on("fourth", "fifth", **again)).split("train")
    }
    assert [taught[question] for question in asked] == ["newer", "other"]


def test_feedback_to_an_export_is_trained_on(scripted_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scripted_run(trainer=AdapterTrainer(), rows=ROWS, **QUICK)
    assert main(["export", "run", "--as", "adapter", "--to", "export", "--with-memory"]) == 0
    asked = ["plastic chip visa lost", "plastic chip visa found"]
    for question in asked:
        correct("export", question, "loan")
    correct("run", asked[1], "pin")
    assert says(build_on("run", "by run"), asked) == ["loan", "pin"]
    shutil.move("export", "moved")
    assert says(build_on("moved", "by export"), asked) == ["loan", "pin"]

    shutil.move("run", "far")
    assert main(["check", "from_run=moved"]) == 2
    assert "from_run=THAT_RUN data.feedback=moved" in capsys.readouterr().err
    assert says(build_on("far", "by name", **{"data.feedback": "moved"}), asked) == ["loan", "pin"]
