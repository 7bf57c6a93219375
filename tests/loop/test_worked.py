import csv
import json

import openpyxl
import pytest

import rft
from rft import InputError
from rft.cli import main
from rft.data.files.tables import read_rows
from rft.data.files.writing import writer_for
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from tests.loop import ladder
from tests.loop.ladder import climber
from tests.scripted import MemorisingTrainer, topic_rows, write_rows

WIDE = {"memory__k": 8, "memory__min_similarity": -1}


def worked(path, rows):
    return write_rows(path / "worked.csv", rows, header=("Question", "Response"))


def test_from_a_run_that_solved_nothing_through_a_review_to_one_that_does(scripted_run, tmp_path, capsys):
    trainer, run, sheet = MemorisingTrainer(), str(tmp_path / "run"), tmp_path / "review.xlsx"
    scripted_run(climber(unaided=()), trainer, pairs__truncated=True, **ladder.settings(tmp_path) | WIDE)
    assert main(["review", run, "--count", "6", "--to", str(sheet)]) == 0

    book = openpyxl.load_workbook(sheet)
    header, *rows = book.active.iter_rows()
    assert [cell.value for cell in header] == ["id", "question", "attempt", "feedback", "response"]
    # One of each kind, before a second of any.
    assert sorted(ladder.rung_of(row[1].value) for row in rows) == list(range(6))
    rows.sort(key=lambda row: row[1].value)
    rows[0][-1].value, rows[1][-1].value = ladder.response(rows[0][1].value), "step wrong"
    book.save(sheet)
    assert main(["review", run, "--to", str(sheet)]) == 2

    for split in ("train", "validation", "eval"):
        (tmp_path / f"{split}.jsonl").unlink()
    capsys.readouterr()
    summary = rft.train({"from_run": run, "data.worked": sheet, "run_dir": tmp_path / "next", "memory.k": 8})
    said = "".join(capsys.readouterr())
    assert "accepts 1 of 2" in said and f"{rows[1][0].row} is not taught" in said
    assert summary.rounds[0].pairs["worked"] == 1 and summary.rounds[0].exploration.solved == 36
    assert "step wrong" not in repr(trainer.jobs)
    assert stored_config(RunFolder(tmp_path / "next")).pairs.truncated is True
    assert list(RunFolder(tmp_path / "next").split("eval")) == list(RunFolder(run).split("eval"))

    assert main(["review", str(tmp_path / "next"), "--to", str(tmp_path / "none.csv")]) == 0
    assert not (tmp_path / "none.csv").exists()


def test_a_worked_row_about_a_held_out_problem_is_left_out(scripted_run, tmp_path, capsys):
    asked = [ladder.question(0, 0).upper(), ladder.question(0, 91), ladder.question(0, 50)]
    rows = [(one, ladder.response(one.lower())) for one in asked]
    policy = climber(unaided=())
    summary = scripted_run(policy, **ladder.settings(tmp_path, 2, 2), data__worked=worked(tmp_path, rows))
    assert "worked.csv:3 is left out: it repeats held-out" in "".join(capsys.readouterr())
    assert (summary.rounds[0].problems, summary.rounds[0].exploration.known) == (5, 2)
    assert not any(asked[1] in ladder.shown_questions(request) for request in policy.requests)


@pytest.mark.from_base_model
def test_a_new_problem_with_a_label_is_its_own_reference(scripted_run, tmp_path):
    trainer = MemorisingTrainer()
    scripted_run(
        None, trainer, topic_rows(21), rounds=1, data__worked=worked(tmp_path, [("lost my pin", "pin")])
    )
    (pair,) = (pair for pair in trainer.jobs[-1] if pair.source == "worked")
    assert (pair.prompt[-1]["content"], pair.chosen[0]["content"]) == ("lost my pin", "pin")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,reply\na,b\n", "needs the columns question and response"),
        ("question,response\na,\n", "has no responses"),
        ("question,response\nrung 0 item 0x7,step 8\n", "worked.csv:2 is not taught"),
    ],
)
def test_a_file_without_a_usable_row_is_refused(scripted_run, tmp_path, text, message):
    (tmp_path / "worked.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        scripted_run(climber(), **ladder.settings(tmp_path), data__worked=tmp_path / "worked.csv")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_a_review_holds_text_as_text(tmp_path, suffix):
    path, row = tmp_path / f"review.{suffix}", {"id": "0012e4", "question": '=1+1 "é"\nmore', "response": ""}
    writer_for(path)([row])
    (read,) = read_rows(path).rows
    assert read.values["id"] == row["id"]
    if suffix == "csv":
        assert list(csv.reader(path.open(encoding="utf-8-sig")))[1][1] == "'" + row["question"]
    elif suffix == "xlsx":
        cell = openpyxl.load_workbook(path).active["B2"]
        assert (cell.data_type, cell.value) == ("s", row["question"])
    else:
        assert json.loads(path.read_text()) == row


def test_review_refuses_what_is_no_run_or_no_known_file(tmp_path, capsys):
    assert main(["review", str(tmp_path), "--to", str(tmp_path / "a.csv")]) == 2
    assert main(["review", str(tmp_path), "--to", str(tmp_path / "a.doc")]) == 2
    assert ".csv, .xlsx or .jsonl" in capsys.readouterr().err
