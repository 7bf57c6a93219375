import pytest

import rft
from rft.cli import main
from rft.runs.store.folder import RunFolder
from tests.scripted import TOPICS, write_rows


def fresh_rows(count, labels=("card", "loan", "pin")):
    return [(f"{TOPICS[label]} new{i}", label) for i in range(count) for label in labels]


def test_other_data_is_asked_as_the_runs_was_without_the_rows_trained_on(finished, policy, tmp_path, capsys):
    run = finished(**{"data.question_key": "question"})
    lessons, summary = rft.Memory.open(run.path).entries(), run.summary.read()
    trained = [(one.question.upper(), one.answer) for one in run.split("train")][:3]
    data = write_rows(tmp_path / "new.csv", [*trained, *fresh_rows(8, ["pin"])], ("text", "label"))
    capsys.readouterr()
    assert main(["eval", str(run.path), f"data.eval={data}"]) == 0

    out, err = capsys.readouterr()
    (folder,) = (run.path / "evals").glob("new-*")
    result = RunFolder(folder).summary.read()
    scores = {arm: (score.correct, score.total) for arm, score in result.eval.items()}
    assert scores == {"base": (0, 8), "memory": (8, 8), "dpo": (0, 8), "dpo+memory": (8, 8)}
    assert result.against_base["memory"].p_value == pytest.approx(2 / 2**8)
    assert "8 fixed, 0 broken" in out and "rft resume" not in out and "3 of the 11 rows are left out" in err
    assert all("Labels: card, loan, pin." in one.messages[0]["content"] for one in policy.requests)
    assert (rft.Memory.open(run.path).entries(), run.summary.read()) == (lessons, summary)


def test_another_task_shows_what_was_forgotten(finished, policy, tmp_path):
    run = finished(**{"task.instruction": "Name the topic."})
    policy.script = lambda request, rng: "card" if policy.learned else request.messages[-1]["content"][5:]
    data = write_rows(tmp_path / "echo.csv", [(f"echo word{i}", f"word{i}") for i in range(9)])
    assert (
        main(
            ["eval", str(run.path), "--name", "echo", "task=exact", f"data.eval={data}", "data.eval_limit=6"]
        )
        == 0
    )
    change = run.other_eval("echo").summary.read().against_base["dpo"]
    assert (change.fixed, change.broken) == (0, 6)
    assert {one.messages[0]["content"] for one in policy.requests} == {"Reply with the answer only."}


def test_it_resumes_and_answers_again_only_what_has_changed(finished, policy, monkeypatch):
    run, generate = finished(), policy.generate
    command, count = ["eval", str(run.path), "--name", "again"], len(list(run.split("eval")))

    def interrupted(requests):
        if policy.learned:
            raise KeyboardInterrupt
        return generate(requests)

    with monkeypatch.context() as patch:
        patch.setattr(policy, "generate", interrupted)
        assert main(command) == 1
    assert main(command) == main(command) == 0
    assert len(policy.requests) == 4 * count
    assert run.other_eval("again").summary.read().eval == run.summary.read().eval

    memory = rft.Memory.open(run.path)
    memory.delete(*(lesson.id for lesson in memory.lessons()))
    assert main(command) == 0
    assert len(policy.requests) == 6 * count
    assert run.other_eval("again").summary.read().eval["memory"].correct == 0


def test_bad_input_gets_one_message(finished, tmp_path, capsys):
    run = finished()
    trained = write_rows(tmp_path / "old.csv", [(one.question, one.answer) for one in run.split("train")])
    assert main(["eval", str(run.path), "--name", "taken"]) == 0
    for words, message in [
        ([f"data.eval={trained}"], "trained on all"),
        (["data.eval=nowhere.csv"], "nowhere.csv"),
        (["data.train=other.csv"], "cannot change data.train"),
        (["memory.k=1"], "cannot change memory.k"),
        (["data.answer_key=label"], "Add data.eval"),
        (["--name", "../up"], "cannot name a folder"),
        (["--name", "taken", "data.eval_limit=2"], "other data"),
    ]:
        assert main(["eval", str(run.path), *words]) == 2
        assert message in capsys.readouterr().err.splitlines()[-1]
    assert [folder.name for folder in (run.path / "evals").iterdir()] == ["taken"]


def test_a_run_that_builds_on_another_is_compared_with_it_and_excludes_its_rows(finished, tmp_path):
    first = finished()
    rows = [(f"{question} later{i} batch{i}", label) for i, (question, label) in enumerate(fresh_rows(10))]
    settings = {"data.train": write_rows(tmp_path / "later.csv", rows), "run_dir": tmp_path / "second"}
    second = finished(from_run=first.path, **settings)
    old = [(one.question, one.answer) for one in first.split("train")][:2]
    data = write_rows(tmp_path / "new.csv", old + fresh_rows(1))
    assert main(["eval", str(second.path), "--name", "new", f"data.eval={data}"]) == 0
    assert second.other_eval("new").summary.read().eval["previous"].total == 3
    with pytest.raises(rft.InputError, match="no arm 'previous'"):
        rft.load(second.path, arm="previous")


def test_a_run_that_trains_nothing_still_serves_the_adapter_that_it_builds_on(finished, policies, tmp_path):
    warm_up = write_rows(
        tmp_path / "own.csv", [("Sort this", "a warm one", "pin")], ("instruction", "input", "response")
    )
    first = finished(warmup__file=warm_up)
    second = finished(from_run=first.path, method="memory_only", run_dir=tmp_path / "second")
    data, made = write_rows(tmp_path / "new.csv", [("A warm one", "pin"), *fresh_rows(1)]), policies()
    for run in (first, second):
        assert main(["eval", str(run.path), "--name", "new", f"data.eval={data}"]) == 0
        assert run.other_eval("new").summary.read().eval["base"].total == 3
    assert not second.adapter.exists() and [one["lora_rank"] for one in made] == [16, 16]


def test_another_set_up_is_never_given_the_stored_answers(finished, policy):
    run = finished(method="plain_dpo")
    count = 2 * len(list(run.split("eval")))
    server = ["backend=server", "backend.url=http://127.0.0.1/never-called"]
    for words, asked in [
        ([], count),
        (["backend.batch_size=2"], 0),
        (["model.max_images=2"], count),
        (server, count),
        (["--name", "mine"], count),
        (["--name", "mine", *server], count),
    ]:
        policy.requests.clear()
        assert main(["eval", str(run.path), *words]) == 0
        assert len(policy.requests) == asked, words


def test_only_the_column_names_that_a_file_lacks_are_given_up(finished, tmp_path):
    rows = [(*row, f"user{i}") for i, row in enumerate(fresh_rows(10))]
    train = write_rows(tmp_path / "old.csv", rows, ("body", "topic", "user"))
    keys = {"question": "body", "answer": "topic", "group": "user", "image": "none"}
    run = finished(method="plain_dpo", data__train=train, **{f"data.{role}_key": keys[role] for role in keys})
    users = (next(iter(run.split("train"))).group, "stranger")
    new = [(f"Hello from {user}", "a guess", "pin", user, "lost.png") for user in users]
    data = write_rows(tmp_path / "new.csv", new, ("text", "answer", "topic", "user", "image"))
    assert main(["eval", str(run.path), "--name", "new", f"data.eval={data}"]) == 0
    assert [(one.answer, one.group) for one in run.other_eval("new").split("eval")] == [("pin", "stranger")]


def test_plain_rows_are_asked_under_the_system_turn_of_the_runs_data(briefed, policy, tmp_path):
    trained = next(iter(briefed.split("train")))
    data = write_rows(tmp_path / "new.csv", [(trained.question, trained.answer), *fresh_rows(1)])
    assert main(["eval", str(briefed.path), f"data.eval={data}"]) == 0
    assert [one.messages[0]["content"].endswith("at a bank.") for one in policy.requests] == [True] * 6
