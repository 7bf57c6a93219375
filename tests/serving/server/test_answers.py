"""One path to an answer, in a run's measurement, in Python, in the chat and in the server."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import rft
from rft.cli import main
from rft.core.generation import Completion
from rft.runs.store.folder import RunFolder
from tests.diagnosis.known import write_jsonl
from tests.scripted import MemorisingTrainer, ScriptedPolicy
from tests.serving.server.conftest import CHAT
from tests.serving.server.conftest import chat as body

MOODS = ("sure", "sure", "sure", "sure", "unsure", "misspelt", "flaky", "hopeless")
MARKUP = "<b>\x1b[31msecret"


def pay_of(name):
    return f"SELECT pay FROM staff WHERE name = '{name}'"


def by_mood(request, rng):
    mood, name = re.findall(r"(\w+) pay of (\w+)", "a pay of none " + request.messages[-1]["content"])[-1]
    text = {
        "unsure": pay_of(name).replace("pay", "name", 1),
        "misspelt": pay_of(name.upper()),
        "flaky": pay_of(name) if request.temperature else "SELECT pay FROM",
        "hopeless": "SELECT pay FROM nowhere",
        "all": "SELECT note, pay FROM staff, (SELECT 1 FROM staff LIMIT 10)",
    }.get(mood, pay_of(name))
    return Completion(
        text,
        "length" if mood == "cut" else "stop",
        reported_tokens=9,
        log_likelihood=-3.0 if mood == "unsure" else -0.01,
    )


@pytest.fixture
def policy():
    return ScriptedPolicy(by_mood)


@pytest.fixture
def staff(scripted_run, policy, tmp_path):
    """A run whose model knows nothing but its script. Each mood is an eighth of each split."""
    with closing(sqlite3.connect(tmp_path / "staff.sqlite")) as database, database:
        database.execute("CREATE TABLE staff (name TEXT, pay INT, note TEXT)")
        database.executemany(
            "INSERT INTO staff VALUES (?, ?, ?)", [(f"n{i}", 100 + i, MARKUP) for i in range(120)]
        )
    settings = {
        "task": "sql",
        "task.database": tmp_path / "staff.sqlite",
        "method": "memory_only",
        "rounds": 1,
    }
    for split, numbers in {"train": range(8), "validation": range(8, 56), "eval": range(56, 72)}.items():
        rows = [{"question": f"{MOODS[i % 8]} pay of n{i}", "answer": pay_of(f"n{i}")} for i in numbers]
        settings[f"data.{split}"] = write_jsonl(tmp_path / f"{split}.jsonl", rows)
    settings |= {"sampling.n": 1, "sampling.retries": 1, "practice.count": 0}
    return RunFolder(scripted_run(policy, MemorisingTrainer(), **settings).run_dir)


def test_what_was_measured_is_what_python_and_the_chat_give(staff, policy, chat):
    score = staff.summary.read().eval["base"]
    assert (score.total, score.correct, score.unchecked, score.withheld) == (16, 12, 8, 2)
    questions = [one.question for one in staff.split("eval")]
    with rft.load(staff.path, arm="base") as model:
        answers, pieces = model.answer_all(questions), []
        for question in (*questions[5:8], "cut pay of n1"):
            model.answer(question, stream=pieces.append)
    assert [(one.text, one.confidence, one.check) for one in answers] == [
        (one.response, one.confidence, one.check) for one in staff.arm("base")
    ]
    sure, unsure, mended, retried, hopeless = answers[3:8]
    assert (sure.columns, sure.rows, mended.rows, retried.rows) == (("pay",), ((159,),), ((161,),), ((162,),))
    assert sure.confidence > 0.9 > 0.3 > unsure.confidence > hopeless.confidence == 0
    assert (hopeless.declined, hopeless.final, str(hopeless), hopeless.rows) == (True, "", "", None)
    assert pieces == [pay_of("n61"), pay_of("n62")]

    with rft.load(staff.path, arm="base", precision=0.9) as model:
        assert [one.declined for one in model.answer_all(questions[3:5])] == [False, True]
        assert model.answer("Will the weather or a storm hit my sure pay of n1 garden soon?").declined
    with pytest.raises(rft.InputError, match=r"48 validation problems cannot support .* 0\.9\d"):
        rft.load(staff.path, arm="base", precision=0.99)
    page = staff.report.read_text()
    assert all(words in page for words in ("Right at first", "share answered", "is asked for a precision"))

    status, said, beside = chat(staff, "hopeless pay of n1\nall pay of us\n", "--arm", "base")
    assert status == 0 and said.startswith("\nSELECT note") and "Declined. The query failed" in beside
    assert "<b>\\x1b[31msecret  100" in beside and "1,200 rows, of which 20" in beside


def test_the_server_sends_no_failing_query_and_rows_only_when_told(staff, serve, capsys):
    served = serve(staff.path)
    for example, measured in list(zip(staff.split("eval"), staff.arm("base"), strict=True))[3:8]:
        wanted = "" if measured.check == "failed" else measured.response
        reply = served.ask(example.question, "base")
        assert (reply.choices[0].message.content, reply.confidence) == (wanted, measured.confidence)
        assert reply.declined == bool(reply.choices[0].message.refusal) == (not wanted)
        assert not {"rows", "columns", "feedback"} & set(reply.model_extra)
        chunks = list(served.ask(example.question, "base", stream=True))
        assert "".join(one.choices[0].delta.content or "" for one in chunks) == wanted
        assert chunks[-1].confidence == measured.confidence
        assert served.openai.responses.create(model="base", input=example.question).output_text == wanted
    assert served.ask("sure pay of n1", "base", stop="staff").declined
    assert "secret" not in json.dumps(served.page("ask", body("all pay of us", model="base")))

    served = serve(staff.path, rows=True, precision=0.9)
    assert served.ask("sure pay of n1", "base").rows == [[101]]
    unsure = served.ask("unsure pay of n1", "base")
    assert unsure.declined and unsure.rows is None and not unsure.choices[0].message.content
    reply = serve(staff.path, rows=True).http.post(CHAT, json=body("all pay of us", model="base")).json()
    assert (reply["columns"], len(reply["rows"]), reply["row_count"]) == (["note", "pay"], 1000, 1200)


def test_without_its_database_or_calibration_it_answers_and_says_what_it_lacks(staff, tmp_path, capsys):
    export, moved = tmp_path / "export", shutil.move(tmp_path / "staff.sqlite", tmp_path / "moved.sqlite")
    assert main(["export", str(staff.path), "--as", "adapter", "--to", str(export)]) == 0
    for folder in (staff.path, export):
        with rft.load(folder, arm="base") as model:
            misspelt, flaky = model.answer_all(["misspelt pay of n1", "flaky pay of n1"])
        assert "Answers are not run" in capsys.readouterr().err
        assert (misspelt.check, misspelt.rows, misspelt.final) == ("unchecked", None, pay_of("N1"))
        # Unmended, a third of the answers that look like it are wrong.
        assert 0.4 < misspelt.confidence < 0.8 and flaky.final == pay_of("n1")
        with rft.load(folder, arm="base", database=moved) as model:
            assert model.answer("misspelt pay of n1").rows == ((101,),)
    with pytest.raises(rft.InputError, match="no file"):
        rft.load(export, database=tmp_path / "staff.sqlite")
    RunFolder(export).calibration.path.unlink()
    with rft.load(export, arm="base", database=moved) as model:
        assert model.answer("sure pay of n1").confidence is None
    with pytest.raises(rft.InputError, match="no calibration"):
        rft.load(export, precision=0.8)
