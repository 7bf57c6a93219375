import contextlib
import dataclasses
import json
import re
import sqlite3

import pytest

from rft.core.disk import files
from rft.runs.results.review import unsolved_problems
from rft.runs.store.folder import RunFolder
from tests.report.folders import Page
from tests.scripted import MemorisingTrainer, ScriptedPolicy, write_rows

TOWNS = {f"town{letter}": 100 + place for place, letter in enumerate("abcdefghijklmnop")}
TRAIN = list(TOWNS)[:12]


def query(town):
    return f"SELECT people FROM towns WHERE name = '{town}'"


def knows_one_town(request, rng):
    return query("towna") if "towna" in request.messages[-1]["content"] else "SELECT name FROM towns"


@pytest.fixture
def run_towns(scripted_run, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "towns.sqlite")) as database, database:
        database.execute("CREATE TABLE towns (name TEXT, people INT)")
        database.executemany("INSERT INTO towns VALUES (?, ?)", TOWNS.items())
    rows = [{"question": f"how many live in {town}", "answer": [[n]]} for town, n in TOWNS.items()]
    impossible = {"question": "how many live in no town", "answer": [[7]]}
    settings = {"task": "sql", "task__database": tmp_path / "towns.sqlite", "rounds": 1, "practice__count": 0}
    for name, own in {
        "train": [*rows[:12], impossible],
        "validation": rows[12:14],
        "eval": rows[14:],
    }.items():
        settings[f"data__{name}"] = path = tmp_path / f"{name}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in own))

    def run(policy=None, trainer=None, **more):
        return scripted_run(policy or ScriptedPolicy(knows_one_town), trainer, **settings | more)

    return run


def test_one_success_solves_its_form_without_a_sample(run_towns, tmp_path, capsys):
    trainer = MemorisingTrainer()
    found = run_towns(None, trainer).rounds[0].exploration
    first = found.waves[0]
    assert (first.samples, first.checks, first.solved, found.solved) == (0, 12, 11, 12)
    assert all(wave.problems == 1 for wave in found.waves[1:])
    taught = {pair.prompt[-1]["content"].split()[-1]: pair.chosen[0]["content"] for pair in trainer.jobs[-1]}
    assert taught == {town: query(town) for town in TRAIN[1:]}
    kept = [one for one in RunFolder(tmp_path / "run").round(1).retries if one.aid == "reuse"]
    assert len(kept) == 11 and all(one.grade.correct for one in kept)
    assert "11 by reusing a case" in "".join(capsys.readouterr())
    assert re.search(r"11\s+in 12 checks", Page(tmp_path / "run" / "report.html").text)


def test_mends_that_cannot_be_told_apart_are_not_taught_and_wait_for_review(run_towns, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "towns.sqlite")) as database, database:
        database.executescript("ALTER TABLE towns ADD trees INT; UPDATE towns SET trees = people")
    trainer = MemorisingTrainer()
    policy = ScriptedPolicy(
        lambda request, _: query(request.messages[-1]["content"].split()[-1]).replace("people", "n")
    )
    assert run_towns(policy, trainer).rounds[0].exploration.solved == 0 and trainer.jobs == ["trial"]
    waiting = [one for one in unsolved_problems(RunFolder(tmp_path / "run")) if one.attempt.grade.correct]
    assert len(waiting) == 12 and all("rules out another success" in one.feedback for one in waiting)


def capitalises(request, rng):
    town = request.messages[-1]["content"].split()[-1]
    return query(town.title()) if town < "townd" else "SELECT name FROM towns"


def test_a_mended_query_is_taught_against_its_original_and_passed_on(run_towns, capsys):
    trainer = MemorisingTrainer()
    result = run_towns(ScriptedPolicy(capitalises), trainer).rounds[0]
    steps = [(wave.shortcut, wave.solved) for wave in result.exploration.waves]
    assert steps[:2] == [("mend", 3), ("reuse", 9)]
    mended = [pair for pair in trainer.jobs[-1] if pair.source == "mend"]
    assert {(pair.chosen[0]["content"], pair.rejected[0]["content"]) for pair in mended} == {
        (query(town), query(town.title())) for town in TRAIN[:3]
    }
    assert "3 by mending a response" in "".join(capsys.readouterr())


def test_a_case_keeps_the_wrong_query_and_not_its_rows(run_towns, tmp_path, monkeypatch, tiny_model):
    monkeypatch.setattr(
        "rft.loop.build.open_reflector", lambda *args, **kwargs: ScriptedPolicy(lambda *_: query("towna"))
    )
    stuck = ScriptedPolicy(lambda *_: "SELECT name FROM towns")
    run_towns(stuck, reflector="model", reflector__name=tiny_model())
    own = RunFolder(tmp_path / "run").round(1)
    assert {one.aid for one in own.retries if one.grade.correct} == {"correction", "reuse"}
    assert {one.wrong_answer for one in own.lessons} == {"SELECT name FROM towns"}


def test_with_reference_queries_too_a_mistake_is_its_query(run_towns, tmp_path):
    rows = [(f"how many live in {town}", query(town)) for town in TOWNS]
    data = dict.fromkeys(("data__validation", "data__eval")) | {
        "data__train": write_rows(tmp_path / "q.csv", rows)
    }

    def reflect(request, rng):
        town = request.messages[-1]["content"].split()[5]
        return f"Lesson: \"in {town}\" means name = '{town}'"

    policy = ScriptedPolicy(lambda *_: "Here:\n```sql\nSELECT name FROM towns\n```", reflect)
    (result,) = run_towns(policy, warmup__answers=False, **data).rounds
    lessons = list(RunFolder(tmp_path / "run").round(1).lessons)
    # All the mistakes are alike.
    assert result.exploration is None and sum(bool(one.lesson) for one in lessons) == result.asked == 1
    assert {(one.wrong_answer, one.error_type) for one in lessons} == {
        ("SELECT name FROM towns", "dropped condition")
    }


def test_a_model_that_is_to_reason_is_not_taught_a_bare_case(run_towns):
    assert run_towns(task__reasoning=True).rounds[0].exploration.solved == 1


@pytest.mark.parametrize(
    "settings", [{"method": "rejection_sampling"}, {"method": "no_waves"}, {"sampling.shortcuts": False}]
)
def test_a_control_takes_no_shortcut(run_towns, settings):
    assert run_towns(ScriptedPolicy(capitalises), **settings).rounds[0].exploration.solved == 0


def test_rejection_sampling_can_have_the_same_mends_and_nothing_else(run_towns):
    policy, trainer = ScriptedPolicy(capitalises), MemorisingTrainer()
    summary = run_towns(policy, trainer, method="rejection_repair")
    assert [one.completion[0]["content"] for one in trainer.jobs[-1]] == list(map(query, TRAIN[:3]))
    assert {wave.shortcut for wave in summary.rounds[0].exploration.waves} == {"mend", None}
    assert summary.lessons == 0 and {len(request.messages) for request in policy.requests} == {2}


@pytest.mark.parametrize("has_answers", [False, True])
def test_every_stored_attempt_has_been_looked_at_for_luck(
    run_towns, scripted_run, tmp_path, monkeypatch, has_answers
):
    def mark_all(task, fresh, *, earlier, policy, **_):
        assert policy().count_tokens("a b") == 2
        for example, attempt in fresh:
            assert example.id == attempt.example_id and bool(earlier[example.id]) == bool(attempt.wave)
        return [dataclasses.replace(attempt.grade, feedback="seen") for _, attempt in fresh]

    monkeypatch.setattr("rft.method.luck.with_doubts", mark_all)
    if has_answers:
        scripted_run(rounds=1, warmup__answers=False)
    else:
        run_towns(ScriptedPolicy(capitalises))
    own = RunFolder(tmp_path / "run").round(1)
    stored = [*own.attempts, *own.retries, *own.resamples]
    assert {one.aid for one in stored} == {"none", "lesson", *(() if has_answers else ("mend", "reuse"))}
    assert {one.grade.feedback for one in stored} == {"seen"}


@pytest.mark.slow
def test_a_run_stopped_inside_a_shortcut_ends_like_an_unbroken_one(run_towns, tmp_path, monkeypatch):
    def run(name):
        summary = run_towns(ScriptedPolicy(capitalises), run_dir=tmp_path / name)
        own = RunFolder(tmp_path / name).round(1)
        return summary.rounds, summary.lessons, list(own.retries), list(own.pairs)

    unbroken, replace = run("unbroken"), files.Path.replace
    written = set()

    def stopping_replace(self, target):
        done = replace(self, target)
        if "steps" in target.parts and target.name in ("attempts.jsonl", "lessons.jsonl"):
            written.add(target)
            raise KeyboardInterrupt
        return done

    monkeypatch.setattr(files.Path, "replace", stopping_replace)
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            assert run("broken") == unbroken
            break
    assert {"attempts.jsonl", "lessons.jsonl"} == {path.name for path in written}
