"""A scripted model that fails its check, and a mock of a stronger one on the loopback address."""

import threading

import pytest

import rft
from rft.cli import main
from rft.cli.serve import _parser, _servers
from rft.core.config.model import ServerSettings
from rft.runs.store.folder import RunFolder
from rft.serving.server.guard import Access
from tests.memory.embedders import WordEmbedder
from tests.models.generation.mock_server import answer, refusal, serving

KEY, BROKEN = "sk-for-the-fallback-alone", "I do not know."


def pay_of(name):
    return f"SELECT pay FROM staff WHERE name = '{name}'"


def knows_all(route, body):
    return answer(f"```sql\n{pay_of(body['messages'][-1]['content'].split()[-1])}\n```")


@pytest.fixture
def strong(monkeypatch):
    monkeypatch.setenv("STRONG_KEY", KEY)
    with serving(knows_all) as server:
        server.settings = ServerSettings(url=server.url, api_key_env="STRONG_KEY", retries=0, timeout=2)
        yield server


def test_what_is_declined_goes_to_the_fallback_whose_failures_are_declines(
    serve, sql_run, policy, strong, caplog
):
    served = serve(sql_run.path, rows=True, fallback=("strong", strong.settings))
    assert (served.ask("wage of n1", "base").answered_by, strong.seen) == ("base", [])

    policy.script = lambda request, rng: BROKEN
    reply = served.ask("wage of n1", "base")
    assert (reply.choices[0].message.content, reply.rows) == (pay_of("n1"), [[101]])
    assert (reply.answered_by, reply.declined, reply.confidence) == ("strong", False, None)
    assert strong.keys == [f"Bearer {KEY}"]
    assert any(turn["content"].startswith("SELECT pay") for turn in strong.seen[0][1]["messages"])
    chunks = list(served.ask("wage of n2", "base", stream=True))
    assert "".join(one.choices[0].delta.content or "" for one in chunks) == pay_of("n2")

    over = threading.Event()
    for script in (
        lambda *_: answer("SELECT wage FROM staff"),
        lambda *_: answer("DROP TABLE staff"),
        lambda *_: answer("UNANSWERABLE."),
        lambda *_: answer(pay_of("n3"), finish="length"),
        lambda *_: refusal(f"Incorrect API key provided: {KEY}", 401),
        lambda *_: refusal("Overloaded", 503),
        lambda *_: None,
        lambda *_: over.wait(30) and None,
    ):
        strong.script = script
        reply = served.ask("wage of n3", "base")
        assert (reply.declined, reply.answered_by, reply.choices[0].message.content) == (True, None, "")
    over.set()
    queue = served.page("queue")["fallback"]
    assert [(one["response"], one["attempt"]) for one in queue] == [(pay_of(n), BROKEN) for n in ("n2", "n1")]
    assert KEY not in caplog.text
    assert not any(KEY.encode() in one.read_bytes() for one in sql_run.path.rglob("*") if one.is_file())

    strong.script = knows_all
    assert serve(sql_run.path, logs=False, fallback=("strong", strong.settings)).ask("wage of n4").answered_by
    assert len(sql_run.feedback.all()) == 2


def test_from_run_learns_from_the_fallback_but_the_users_word_stands(
    serve, sql_run, policy, strong, tmp_path
):
    held_out, trained = (next(iter(sql_run.split(name))) for name in ("eval", "train"))
    policy.script = lambda request, rng: BROKEN
    memory = rft.Memory.open(sql_run.path, embedder=WordEmbedder())
    memory.add([rft.Lesson(lesson='"rich" means pay > 105', question="Who is rich?")])
    served = serve(sql_run.path, fallback=("strong", strong.settings))
    for question in ("wage of n1", "wage of n1", "wage of rich n7", "wage of nobody", held_out.question):
        assert served.ask(question, "base").answered_by == "strong"
    served.ask("wage of n2", "base", user="ann")
    served.feedback(served.ask("wage of n3", "base").id, correct=False)
    served.ask("wage of n3", "base")
    served.page("answers", {"id": served.ask("wage of n4", "base").id, "dismiss": True})
    served.feedback(served.ask("wage of n5", "base").id, correct=False, answer=pay_of("n6"))
    strong.script = lambda *_: answer(pay_of("n0").replace("pay", "name", 1))
    served.ask(trained.question, "base")

    keys = {"backend": "transformers", "method": "reflect", "practice.count": 0, "data.train": None}
    summary = rft.train(keys | {"from_run": sql_run.path, "run_dir": tmp_path / "next"})
    new = RunFolder(summary.run_dir)
    rows = {one.question: (one.answer, one.origin.partition("/")[0]) for one in new.split("train")}
    assert rows == {
        "wage of n1": (pay_of("n1"), "fallback:feedback"),
        "wage of n5": (pay_of("n6"), "feedback"),
    }
    assert list(new.split("eval")) == list(sql_run.split("eval"))
    pairs = {
        one.prompt[-1]["content"]: (one.source, one.rejected[0]["content"]) for one in new.round(1).pairs
    }
    assert pairs == {"wage of n1": ("correction", BROKEN), "wage of n5": ("worked", BROKEN)}
    notes = new.data_notes.read_text()
    assert "Learning from 1 answer of the fallback strong (model-labelled)" in notes
    for reason in ("against a lesson", "unusable", "held out", "private to a caller", "answered by you"):
        assert f"1 {reason}" in notes


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        ("--fallback-url http://127.0.0.1:9/v1", "needs --fallback-url, and the model's name"),
        ("--fallback-model big", "needs --fallback-url, and the model's name"),
        ("--fallback-model big --fallback-url http://me:secret@127.0.0.1:9", "--fallback-url must look like"),
        (
            "--fallback-model big --fallback-url http://127.0.0.1:9 --fallback-key-env UNSET",
            "--fallback-key-env=UNSET names no",
        ),
    ],
)
def test_bad_flags_are_refused_before_the_run_is_opened(tmp_path, capsys, flags, cure):
    assert main(["serve", str(tmp_path), "--port", "0", *flags.split()]) == 2
    error = capsys.readouterr().err
    assert cure in error
    assert "secret" not in error


def test_the_default_key_goes_to_the_fallback_only_if_it_can_be_nobody_elses(monkeypatch):
    monkeypatch.setenv("RFT_API_KEY", KEY)

    def variables(*flags, **access):
        arguments = _parser().parse_args(["run", "--fallback-url", "http://127.0.0.1:9/v1", *flags])
        return [one.api_key_env for one in _servers(arguments, Access(**access))]

    assert variables()[1] is None
    assert variables(key=KEY) == variables("--url", "http://127.0.0.1:10/v1") == ["", ""]
