"""What a page must not give away when it is passed around."""

import dataclasses
from dataclasses import replace

import pytest
import yaml

from rft.core.types import Grade
from rft.report import write_report
from rft.report.privacy import Privacy, shown_value
from rft.runs.diagnoses.folder import DiagnosisFolder
from tests.diagnosis.conftest import diagnose, traces  # noqa: F401
from tests.diagnosis.known import perfect
from tests.report.folders import Page, write_run, write_sweep

PRIVATE = ("dbuser", "db.invalid", "192.0.2.7", "sesame", "someone", "/home/", "/Users/")
SETTINGS = [
    "task.database=postgresql://dbuser@db.invalid:5432/shop",
    "task.database=postgres:///shop?host=db.invalid&user=dbuser",
    "task.database=/home/someone/shop.sqlite",
    "task.database='/Users/someone else/my data/shop.sqlite'",
    "task.database=/home/someone",
    "task.function=../../home/someone/grade.py:grade",
    "data.eval=../../nfs/someone/rows.csv",
    "model.name=/mnt/nfs/someone/models/small",
    "data.train=https://dbuser:sesame@db.invalid/rows.csv",
    "reflector.url=db.invalid:8000/v1",
    "reflector.api_key_env=sesame",
    "backend.args=[--api-key,sesame]",
    "dpo.extra.hub_token=sesame",
    "dpo.extra={hub_token:sesame}",
]


def leaks(path):
    source = path.read_text(encoding="utf-8")
    return [one for one in PRIVATE if one in source]


@pytest.mark.parametrize("database", SETTINGS[:2])
def test_a_run_names_no_server_user_key_or_home(tmp_path, database):
    run = write_run(tmp_path, lessons=0)
    config = yaml.safe_load(run.config.read_text())
    config["task"] |= {"database": database.partition("=")[2], "function": "/home/someone/grade.py:grade"}
    config["data"]["train"] = "/Users/someone/rows.csv"
    config["dpo"]["extra"] = {"hub_token": "sesame"}
    run.config.write_text(yaml.safe_dump(config))
    run.data_notes.write_text(f"/Users/someone/rows.csv:3 fails on {config['task']['database']}")
    grades = [
        Grade("unknown", feedback='connection to "db.invalid" (192.0.2.7) failed for user "dbuser"'),
        Grade("wrong", feedback="It returns [['dbuser']]. See /home/someone/log"),
    ]
    run.arm("dpo").write(replace(one, grade=grades[row % 2]) for row, one in enumerate(list(run.arm("dpo"))))
    page = Page(write_report(run.path))
    assert leaks(run.report) == []
    assert "…/rows.csv:3 fails on [hidden]" in page.text and "It returns" in page.source


def test_a_sweep_hides_what_it_varies_and_still_tells_the_settings_apart(tmp_path):
    sweep = write_sweep(tmp_path, [([one], None if n > 1 else {}) for n, one in enumerate(SETTINGS)])
    page = Page(write_report(sweep.path))
    assert leaks(sweep.report) == []
    assert "task.database=[hidden] #1 against task.database=[hidden] #2" in page.text


def test_a_diagnosis_hides_the_same(diagnose, tmp_path):  # noqa: F811
    diagnose(perfect())
    folder = DiagnosisFolder(tmp_path / "diagnosis")
    private = {name: f"/home/someone/{name}" for name in ("model", "run", "data")}
    folder.result.write(dataclasses.replace(folder.result.read(), **private, notes=["See /home/someone/a"]))
    assert leaks(write_report(folder.path)) == [] and str(tmp_path) not in folder.report.read_text()


def test_an_unfinished_run_does_not_say_where_it_is(tmp_path):
    run = write_run(tmp_path, lessons=0)
    run.summary.path.unlink()
    page = Page(write_report(run.path))
    assert "rft resume" in page.text and str(tmp_path) not in page.source


def test_ordinary_settings_and_messages_stay():
    values = {
        "data.question_key": "q",
        "sampling.max_tokens": 9,
        "model.name": "org/name",
        "data.train": "a/b.csv",
    }
    assert {key: shown_value(key, value) for key, value in values.items()} == values
    message = "It has 3/4 of the rows in shops/root."
    assert Privacy({"task.database": "postgresql://shop@h/db"}).message(message) == message
