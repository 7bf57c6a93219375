"""Whole runs from `.sql` files."""

import sqlite3
from contextlib import closing

import pytest

import rft
from rft.cli import main
from rft.core.generation import Completion
from rft.loop.inputs.unasked import _question_in
from rft.runs.store.folder import RunFolder
from tests.models.generation.batch_service import answer, records
from tests.scripted import ScriptedPolicy

ASKED = "".join(f"-- What is in box {n}?\nSELECT item FROM boxes WHERE id = {n};\n" for n in range(6))
SCRIPT = f"""{ASKED}-- And in the next?
SELECT item FROM boxes WHERE id = 6;
SELECT COUNT(*) FROM boxes;
SELECT MAX(id) FROM boxes;
SELECT MIN(id) FROM boxes;
-- Which are lost?
SELECT * FROM lost;
"""
HELD_OUT = "-- Last box?\nSELECT max(id) FROM boxes;\n-- Which box is first?\nSELECT 0 FROM boxes LIMIT 1"


@pytest.fixture
def settings(tmp_path):
    with closing(sqlite3.connect(tmp_path / "boxes.sqlite")) as database, database:
        database.execute("CREATE TABLE boxes (id INTEGER PRIMARY KEY, item TEXT)")
        database.executemany(
            "INSERT INTO boxes VALUES (?, ?)", enumerate(["ab", "cd", "ef", "gh", "ij", "kl", "mn"])
        )
    (tmp_path / "saved.sql").write_text(SCRIPT)
    (tmp_path / "held.sql").write_text(HELD_OUT)
    files = {"task.database": "boxes.sqlite", "data.train": "saved.sql", "data.eval": "held.sql"}
    others = {
        "task": "sql",
        "reflector": "batch",
        "reflector.name": "strong",
        "practice.count": 0,
        "rounds": 1,
    }
    return others | {key: str(tmp_path / name) for key, name in files.items()}


def test_written_questions_are_trained_on_once_and_never_measured(scripted_run, settings, tmp_path):
    def strong(body):
        asked = body["messages"][-1]["content"].rpartition("Response:")[2]
        return "Question: How many boxes are there?" if "COUNT" in asked else "Which box is first?"

    policy, run = ScriptedPolicy(lambda *_: "SELECT 1"), RunFolder(tmp_path / "run")
    with pytest.raises(rft.WaitingForReplies) as waiting:
        scripted_run(policy, **settings, sampling__n=1)
    # The query that is held out is not among them.
    assert len(records(waiting.value.requests)) == 2
    for number in range(1, 9):
        answer(run.batch / f"{number}.requests.jsonl", strong)
        if main(["resume", str(run.path)]) == 0:
            break
    scripted_run(policy, **settings, sampling__n=1)

    (written,) = (one for one in run.split("train") if one.model_written)
    assert (written.question, written.origin) == ("How many boxes are there?", "saved.sql:15")
    assert written.id in {one.example_id for one in run.round(0).traces}
    assert written.id not in {one.example_id for stream in run.measurements() for one in stream}
    assert "saved.sql:17 is left out: it repeats another problem." in run.data_notes.read_text()
    cases = [one.question for one in rft.Memory.open(run.path).lessons()]
    assert "What is in box 5?\nAnd in the next?" in cases


def test_check_shows_what_was_read(settings, tiny_model, capsys):
    settings |= {"model.name": tiny_model(), "data.worked": settings["data.train"]}
    assert main(["check", *(f"{key}={value}" for key, value in settings.items())]) == 0
    said = "".join(capsys.readouterr())
    assert "7 with a question, 3 without one, 1 left out" in said
    assert "saved.sql:14: What is in box 5? -> And in the next?" in said
    assert "saved.sql:19 is left out: it does not run: no such table: lost." in said


@pytest.mark.parametrize(
    ("reply", "question"),
    [
        (Completion('Here is the question:\n\n**Question:** "How many boxes?"'), "How many boxes?"),
        (Completion("<think>boxes</think>Count the boxes."), "Count the boxes."),
        (Completion("How many boxes", "length"), ""),
        (Completion("```sql\nSELECT COUNT(*) FROM boxes\n```"), ""),
        (Completion("I cannot help."), ""),
    ],
)
def test_a_reply_that_is_no_question_is_not_taught(reply, question):
    assert _question_in(reply, "SELECT COUNT(*) FROM boxes") == question
