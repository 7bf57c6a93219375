"""Whole runs from a database and a page of definitions, with no question of the user's."""

import csv
import re
from types import SimpleNamespace

import pytest

import rft
from rft.cli import main
from rft.core.meanings import meaning_of
from rft.data.splits import SPLITS
from rft.runs.store.folder import RunFolder
from rft.runs.store.model_manifest import ModelManifest
from tests.method.practice.library import write_database
from tests.scripted import MemorisingTrainer, ScriptedPolicy, write_rows

NOTES = """
- **Overdue loan**: one that has been out for more than 21 days.
- **troubled**: a loan with `state = 3`
- **cherished**: whatever the librarians are fond of.

Fees are in cents.
"""
WRITTEN = {"Tally the loans in a bad way.": "SELECT COUNT(*) FROM loans WHERE renewals = 2"}


def reply(request, rng):
    prompt = request.messages[-1]["content"]
    reply.prompts.append(prompt)
    if term := re.match(r'Problem: Define "(.+?)"', prompt):
        days = "".join(re.findall(r"\d+", prompt)) or 7
        return f'Lesson: "{term[1]}" means days >= {days}'
    if asked := re.findall(r"^Question (\d+): (.+)", prompt, re.M):
        return "\n".join(f"Response {number}: {WRITTEN[question]}" for number, question in asked)
    return "\n".join("Question: {}\nResponse: {}".format(*row) for row in WRITTEN.items())


@pytest.fixture
def train(scripted_run, tmp_path, monkeypatch):
    database, notes = write_database(tmp_path / "library.sqlite"), tmp_path / "notes.md"
    notes.write_text(NOTES)
    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *a, **k: ScriptedPolicy(reply, reply, reply))

    def run(name="run", **settings):
        reply.prompts, trainer = [], MemorisingTrainer()
        own = {"task": "sql", "task.database": database, "task.notes": notes, "data.train": None}
        own |= {"rounds": 1, "practice.count": 24, "sampling.n": 1, "evaluation.with_memory": False}
        own |= {
            "reflector": "server",
            "reflector.name": "strong",
            "reflector.url": "http://unused.invalid/v1",
        }
        policy = ScriptedPolicy(lambda request, rng: "SELECT 1")
        summary = scripted_run(policy, trainer, run_dir=tmp_path / name, **own | settings)
        folder = RunFolder(summary.run_dir)
        lessons = rft.Memory.open(folder.path).lessons()
        stated = {one.question.partition(":")[0]: one for one in lessons if one.error_type == "definition"}
        return SimpleNamespace(
            summary=summary, folder=folder, made=list(folder.all_practice()), stated=stated
        )

    run.notes = notes
    return run


def test_definitions_are_practised_reviewed_and_changed_with_no_score_claimed(train, tmp_path, capsys):
    run = train()
    said = capsys.readouterr()
    assert run.stated["Overdue loan"].lesson == '"overdue" means days > 21'
    assert run.stated["troubled"].lesson == '"troubled" means state = 3'
    assert not meaning_of(run.stated["cherished"].lesson)
    assert "Kept in words only" in said.out + said.err
    assert sum(one.startswith("Problem: Define") for one in reply.prompts) == 2
    for word, test in {"overdue": "days > 21", "troubled": "state = 3"}.items():
        assert [one for one in run.made if word in one.question]
        assert all(test in one.response for one in run.made if word in one.question.lower())
    assert set(WRITTEN) == {one.question for one in run.made if one.source == "written"}
    writing = [one for one in reply.prompts if "new problems" in one]
    assert all("Fees are in cents." in one and "'Castle'" in one for one in writing) and writing

    summary = run.summary
    assert (summary.eval, summary.recommended) == ({}, "dpo")
    assert all(score.made_up == score.total for score in summary.validation.values())
    assert "Held-out  " not in said.out and "No question of yours was held out" in said.out
    assert "no scores on your questions" in run.folder.report.read_text()
    assert ModelManifest.of(run.folder).arms == ("base", "dpo")
    assert main(["eval", str(run.folder.path)]) == 2
    assert main(["diagnose", f"diagnose.run={run.folder.path}", f"run_dir={tmp_path / 'diagnosis'}"]) == 2
    assert capsys.readouterr().err.count("has no held-out problems") == 2

    review = tmp_path / "review.csv"
    assert main(["review", str(run.folder.path), "--count", "2", "--to", str(review)]) == 0
    first, second = csv.DictReader(review.read_text("utf-8-sig").splitlines())
    assert "days > 21" in first["attempt"] and second["question"] in WRITTEN
    # A made-up problem gives way to the user's with the same words.
    drilled = {
        next(iter(run.folder.split(name))).question: "SELECT MAX(fee) FROM loans" for name in SPLITS[:2]
    }
    mine = [(dict.fromkeys(first, "") | {"question": q, "response": r}).values() for q, r in drilled.items()]
    with review.open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                list(first),
                (first | {"confirmed": ""}).values(),
                (second | {"confirmed": "Yes"}).values(),
                *mine,
            ]
        )

    rft.Memory.open(run.folder.path).edit(run.stated["troubled"].id, lesson='"troubled" means state = 2')
    rft.Memory.open(run.folder.path).delete(run.stated["cherished"].id, run.stated["Overdue loan"].id)
    train.notes.write_text(NOTES.replace("21", "28"))
    later = train("later", from_run=run.folder.path, data__worked=review)
    assert later.stated["Overdue loan"].lesson == '"overdue" means days > 28'
    assert later.stated["troubled"].lesson == '"troubled" means state = 2'
    assert "cherished" not in later.stated
    overdue = [one.response for one in later.folder.round(1).practice if "overdue" in one.question]
    assert overdue and all("days > 28" in one for one in overdue)
    own = [one for one in later.folder.split("train") if not one.made_up]
    assert {one.question: one.response for one in own} == WRITTEN | drilled

    rft.Memory.open(later.folder.path).purge(later.stated["Overdue loan"].id)
    assert [one.term for one in later.folder.definitions if one.term] == ["troubled", "cherished"]


def test_the_users_questions_are_all_that_is_held_out_and_the_control_runs(train, tmp_path):
    asked = write_rows(tmp_path / "asked.csv", list(WRITTEN.items()))
    run = train(method="blind_practice", data__eval=asked, task__notes=None)
    assert {(score.total, score.made_up) for score in run.summary.eval.values()} == {(1, 0)}
    assert run.summary.rounds[0].practice.dropped["repeat"]
    assert not run.made
    assert main(["review", str(run.folder.path), "--to", str(tmp_path / "review.csv")]) == 0
