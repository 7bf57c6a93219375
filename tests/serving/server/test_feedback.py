import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

import rft
from rft.cli import main
from rft.runs.store.folder import RunFolder
from tests.serving.server.conftest import QUESTION


def test_a_correction_holds_at_once_and_sending_it_twice_changes_nothing(served, run):
    wrong, before = served.ask(QUESTION), len(rft.Memory.open(run.path))
    assert wrong.choices[0].message.content == "card"
    first, second = (served.feedback(wrong.id, correct=False, answer="loan").json() for _ in range(2))
    assert (first["changed"], second["changed"], len(rft.Memory.open(run.path))) == (True, False, before + 1)
    assert served.answer(QUESTION) == served.answer(QUESTION.upper(), "dpo+memory") == "loan"
    with rft.load(run.path, arm="memory") as model:
        assert model.answer(QUESTION).text == "loan"

    later = served.correct(QUESTION, "pin")
    served.feedback(wrong.id, correct=False, answer="loan")
    assert served.answer(QUESTION) == "pin"
    assert main(["memory", "delete", str(run.path), later["lesson"]["id"]]) == 0
    assert served.answer(QUESTION) == "card"


def test_a_bare_verdict_is_kept_and_an_id_outlives_the_server(serve, served, run):
    ids = [served.ask(QUESTION).id for _ in range(2)]
    again = serve(run.path)
    assert [again.feedback(id, correct=bool(n)).status_code for n, id in enumerate(ids)] == [200, 200]
    assert [(one.correct, one.response) for one in run.feedback.all()] == [(False, "card"), (True, "card")]
    assert again.feedback("../manifest", correct=True).status_code == 404


def test_from_run_trains_on_every_correction_and_measures_none(served, run, tmp_path, capsys):
    held_out, trained = next(iter(run.split("eval"))), next(iter(run.split("train")))
    wanted = {f"plastic chip visa number {n}": "loan" for n in range(8)} | {
        held_out.question: "other",
        trained.question: "new",
    }
    for question, answer in wanted.items():
        served.correct(question, answer)
    taken_back = served.correct("plastic chip visa by mistake")["lesson"]["id"]
    rft.Memory.open(run.path).delete(taken_back)

    summary = rft.train({"from_run": run.path, "run_dir": tmp_path / "next", "backend": "transformers"})
    assert "1 validation or held-out problems are no longer measured" in capsys.readouterr().err
    new = RunFolder(summary.run_dir)
    assert {one.question: one.answer for one in new.split("train")} == wanted
    assert summary.eval["dpo"].total == run.summary.read().eval["dpo"].total - 1
    for arm in ("dpo", "memory"):
        with rft.load(new.path, arm=arm) as model:
            assert [one.text for one in model.answer_all(list(wanted))] == list(wanted.values())


@pytest.mark.parametrize("kind", ["pairs", "reflection-tuning", "instructions"])
def test_corrections_are_in_the_data_exports(served, run, tmp_path, kind):
    served.correct(QUESTION, lesson="Whatever is borrowed is a loan, even on a card.")
    assert main(["export", str(run.path), "--as", kind, "--to", str(tmp_path / "rows.jsonl")]) == 0
    (row,) = (line for line in (tmp_path / "rows.jsonl").read_text().splitlines() if QUESTION in line)
    taught = json.loads(row)[{"pairs": "chosen", "instructions": "messages"}.get(kind, "completion")][-1][
        "content"
    ]
    assert "loan" in taught


def test_eval_shows_what_an_edit_changed(run, capsys):
    memory = rft.Memory.open(run.path)
    for lesson in memory.lessons():
        if lesson.answer == "pin":
            memory.edit(lesson.id, answer="<loan>")
    assert main(["eval", str(run.path)]) == 0
    said = capsys.readouterr().out
    assert re.search(
        r"memory got (\d+)/\1 when the run ended.*\n  broken  code digits.*\n    was   pin\n    now   <loan>",
        said,
    )
    assert "&lt;loan&gt;" in run.report.read_text().partition('class="since"')[2].partition("</table>")[0]


@contextmanager
def process_serving(run):
    command = [
        sys.executable,
        "-m",
        "tests.serving.server.child",
        str(run.path.absolute()),
        "--arm",
        "memory",
    ]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[3], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as child:
        try:
            url = next(
                found[0] for line in child.stderr if (found := re.search(r"http://127.0.0.1:\d+", line))
            )
            threading.Thread(target=child.stderr.read, daemon=True).start()
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
                yield child, http
        finally:
            child.kill()


@pytest.mark.slow
def test_no_acknowledged_correction_is_lost_to_sigkill(run):
    """Starts are slow, so there is one kill unless RFT_KILLS asks for more; 100 corrections for each."""
    kills, acknowledged = int(os.environ.get("RFT_KILLS", "1")), {}
    numbers = range(100 * kills)

    def ask(http, number):
        messages = [{"role": "user", "content": f"question {number}"}]
        return http.post("/v1/chat/completions", json={"model": "memory", "messages": messages}).json()

    def send(child, http, number, until):
        try:
            reply = http.post(
                "/v1/feedback", json={"id": ask(http, number)["id"], "answer": f"answer {number}"}
            )
        except httpx2.TransportError:
            return
        acknowledged[number] = reply.raise_for_status().json()["lesson"]["id"]
        if len(acknowledged) >= until:
            child.kill()

    def send_the_rest(child, http, until):
        left = [number for number in numbers if number not in acknowledged]
        with ThreadPoolExecutor(8) as clients:
            sending = clients.map(lambda number: send(child, http, number, until), left)
            assert main(["memory", "list", str(run.path)]) == 0
            list(sending)

    for kill in range(kills):
        with process_serving(run) as (child, http):
            send_the_rest(child, http, 100 * kill + 50)
            assert child.wait(30) == -signal.SIGKILL
        assert set(acknowledged.values()) <= {one.id for one in rft.Memory.open(run.path).lessons()}
        assert {f"answer {number}" for number in acknowledged} <= {one.answer for one in run.feedback.all()}
    with process_serving(run) as (child, http):
        send_the_rest(child, http, len(numbers) + 1)
        assert [ask(http, n)["choices"][0]["message"]["content"] for n in numbers] == [
            f"answer {n}" for n in numbers
        ]
        child.terminate()
        assert child.wait(60) == 0
