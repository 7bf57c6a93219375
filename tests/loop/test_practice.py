"""Whole runs that learn a library's words, with a scripted reflector."""

import json
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

import rft
from rft.core.meanings import meaning_of, stems
from rft.loop import stages
from rft.loop.proposers.practise import Practise
from rft.memory.practice import is_practice
from rft.method.setup import open_reflector
from rft.models.generation.journal import Journalled
from rft.runs.store.folder import RunFolder
from tests.method.practice.library import write_database
from tests.models.generation.batch_service import answer, records
from tests.scripted import MemorisingTrainer, ScriptedPolicy, is_for_practice, is_reflection, write_rows

WORDS = {"overdue": "days > 21", "troubled": "state = 3", "pricey": "fee >= 20"}
SHAPES = {
    "How many {} are there?": "COUNT(*)",
    "Sum the renewals of {}.": "SUM(renewals)",
    "Name the ids of {}.": "id",
}
WRITTEN = {"Tally the {}.": "COUNT(*)", "Give the top renewals among {}.": "MAX(renewals)"}
MISTAKEN = "Tally the loans at Market."


def query(question, words=WORDS):
    selected = next(
        own for shape, own in (SHAPES | WRITTEN).items() if question.startswith(shape.split("{")[0])
    )
    tests = [test for word, test in words.items() if word in question]
    tests += [f"branch = '{one}'" for one in re.findall(r" at (\w+)", question)]
    return f"SELECT {selected} FROM loans" + f" WHERE {' AND '.join(tests)}" * bool(tests)


def questions(*subjects, shapes=SHAPES):
    return [shape.format(one) for shape in shapes for one in subjects]


TRAIN = [
    *questions("overdue loans", "troubled loans", "pricey loans", shapes=list(SHAPES)[:2]),
    *questions("loans at Castle", "loans"),
]
VALIDATION, HELD_OUT = (
    questions("troubled loans at Castle"),
    questions("overdue loans at Castle", "loans at Harbour"),
)


def reflects(prompt, seed):
    """It writes some held-out questions too, and one wrong response."""
    if prompt.startswith("Problem:"):
        word = next((one for one in WORDS if one in prompt), "")
        return f'Lesson: "{word} loans" means {WORDS.get(word)}'
    if asked := re.findall(r"^Question (\d+): (.+)", prompt, re.M):
        return "\n".join(f"Response {number}: {query(question)}" for number, question in asked)
    word = list(WORDS)[seed % 3]
    written = [HELD_OUT[0], VALIDATION[0].rstrip("?")]
    written += questions(f"{word} loans", "loans at Castle", shapes=WRITTEN)
    rows = [
        (MISTAKEN, query(MISTAKEN).replace("COUNT(*)", "MIN(fee)")),
        *((one, query(one)) for one in written),
    ]
    return "\n".join("Question: {}\nResponse: {}".format(*row) for row in rows)


def scripted_reflector():
    def script(request, rng):
        reflector.bought.append((request.messages[-1]["content"], request.seed))
        return reflects(*reflector.bought[-1])

    reflector = ScriptedPolicy(script, script, script)
    reflector.bought = []
    return reflector


@pytest.fixture
def train(scripted_run, tmp_path, monkeypatch):
    database = write_database(tmp_path / "library.sqlite")

    def rows(name, asked, answer):
        return write_rows(tmp_path / f"{name}.csv", [(one, answer(one)) for one in asked])

    def expected_rows(question):
        with closing(sqlite3.connect(database)) as connection:
            return json.dumps(connection.execute(query(question)).fetchall())

    def run(name="run", reflector=None, asked=TRAIN, by_rows=False, **settings):
        # It knows none of the words, but for checkers' runs, where it must find some right response.
        policy = ScriptedPolicy(lambda request, rng: guess(request.messages[-1]["content"], by_rows, rng))
        reflector, trainer = reflector or scripted_reflector(), MemorisingTrainer()
        defaults = {
            "task": "sql",
            "task__database": database,
            "rounds": 1,
            "practice__count": 24,
            "sampling__n": 2,
        }
        defaults |= {
            "reflector": "server",
            "reflector__name": "strong",
            "reflector__url": "http://unused.invalid/v1",
        }
        for split, own in {"train": asked, "validation": VALIDATION, "eval": HELD_OUT}.items():
            defaults[f"data__{split}"] = rows(split, own, expected_rows if by_rows else query)
        if settings.get("reflector__kind") == "batch":
            del settings["reflector__kind"], defaults["reflector__url"]
            defaults["reflector"] = "batch"
            monkeypatch.setattr("rft.loop.build.open_reflector", open_reflector)
        else:
            monkeypatch.setattr("rft.loop.build.open_reflector", lambda *args, **kwargs: reflector)
        summary = scripted_run(policy, trainer, run_dir=tmp_path / name, **defaults | settings)
        folder = RunFolder(summary.run_dir)
        made = [one for number in range(3) for one in folder.round(number).practice]
        return SimpleNamespace(
            folder=folder, made=made, policy=policy, reflector=reflector, jobs=trainer.jobs[1:]
        )

    return run


def guess(question, knows, rng):
    try:
        return query(question, WORDS if knows and rng.random() < 0.6 else {})
    except StopIteration:
        return "SELECT 1"


def lessons(run, status="active"):
    stored = rft.Memory.open(run.folder.path).lessons(status=status)
    return {meaning.phrase: one for one in stored if (meaning := meaning_of(one.lesson))}


def text_of(requests):
    return "\n".join(turn["content"] for one in requests for turn in one.messages)


def test_mistakes_become_lessons_practice_and_pairs(train):
    run = train()
    assert {one.lesson for one in lessons(run).values()} == {
        f'"{word}" means {test}' for word, test in WORDS.items()
    }
    assert {one.source for one in run.made} == {"written", "recombined"}
    assert [len(list(run.folder.round(number).practice)) for number in (0, 1)] == [24, 24]
    for word, lesson in lessons(run).items():
        own = [one for one in run.made if word in one.question]
        assert own and all(WORDS[word] in one.response and lesson.id in one.lesson_ids for one in own)

    asked = [stems(one.question) for one in run.made]
    assert len(set(asked)) == len(asked)
    assert set(asked).isdisjoint(map(stems, [*TRAIN, *VALIDATION, *HELD_OUT, MISTAKEN]))
    assert run.folder.round(0).practice_made.read().dropped["second_answer_differs"] == 1
    assert {one.example_id for one in run.folder.arm("dpo")} == {one.id for one in run.folder.split("eval")}
    trained = "\n".join(turn["content"] for job in run.jobs for row in job for turn in row.prompt)
    assert not [
        one for one in (*VALIDATION, *HELD_OUT) if one in text_of(run.reflector.requests) or one in trained
    ]

    _, pairs = run.jobs
    assert any(one.source == "practice" and one.chosen != one.rejected for one in pairs)
    for job in run.jobs:
        seen = [row.prompt[-1]["content"] for row in job]
        assert min(map(seen.count, TRAIN)) > max(seen.count(one.question) for one in run.made)


def test_a_count_of_zero_turns_practice_off(train):
    run = train(practice__count=0)
    assert not run.made and not any(map(is_for_practice, run.reflector.requests))


def test_the_cap_on_calls_holds_for_lessons_and_practice_together(train):
    asked = train(reflector__max_calls=9).reflector.requests
    assert len(asked) in (8, 9) and any(map(is_for_practice, asked)) and any(map(is_reflection, asked))


def test_blind_practice_sees_no_mistake_and_no_lesson(train):
    run = train(method="blind_practice")
    assert {one.source for one in run.made} == {"written"} and not any(one.lesson_ids for one in run.made)
    assert not any(map(is_reflection, run.reflector.requests))
    assert not re.search("means|went wrong|must learn", text_of(run.reflector.requests))


def files_of(run):
    names = ("practice.jsonl", "practice.json", "practice_attempts.jsonl", "pairs.jsonl", "reflections.jsonl")
    paths = (path for name in names for path in run.folder.path.glob(f"rounds/*/{name}"))
    stored = sorted((one.id, one.lesson, one.response) for one in rft.Memory.open(run.folder.path).lessons())
    return {path.relative_to(run.folder.path): path.read_text() for path in paths}, stored


class Killed(BaseException):
    pass


def test_a_run_that_is_killed_or_waits_for_batches_ends_the_same_and_buys_nothing_twice(train, monkeypatch):
    unbroken, reflector, kills = train("unbroken"), scripted_reflector(), []

    def kill_after(owner, name, moment):
        function = getattr(owner, name)

        def dying(*args):
            result = function(*args)
            if (now := moment(*args)) and now not in kills:
                kills.append(now)
                raise Killed
            return result

        monkeypatch.setattr(owner, name, dying)

    # After the first problems are written, and after their first second answers.
    kill_after(
        Journalled, "_append", lambda self, key, replies: "write" in str(self._path) and replies[0].text[:8]
    )
    kill_after(Practise, "_make", lambda step: step.name)
    kill_after(stages, "remember", lambda round, step: step.name == "write" and round.number)
    while True:
        try:
            run = train("killed", reflector)
            break
        except Killed:
            continue
    assert len(kills) == 5
    assert files_of(run) == files_of(unbroken)
    assert sorted(reflector.bought) == sorted(unbroken.reflector.bought)

    while True:
        try:
            run = train(reflector__kind="batch")
            break
        except rft.WaitingForReplies as waiting:
            answer(waiting.requests, lambda body: reflects(body["messages"][-1]["content"], body["seed"]))
    ids = [line["custom_id"] for path in run.folder.batch.glob("*.requests.jsonl") for line in records(path)]
    assert len(ids) == len(set(ids)) == len(unbroken.reflector.requests)
    assert run.made == unbroken.made


def test_a_retired_lesson_loses_its_practice_for_good(train):
    run = train()
    rft.Memory.open(run.folder.path).delete(lessons(run)["overdue"].id)
    for name in ("second", "third"):
        run = train(name, from_run=run.folder.path, practice__count=8)
        stored = rft.Memory.open(run.folder.path).lessons()
        practice = [*run.folder.all_practice(), *filter(is_practice, stored)]
        assert practice and not [one for one in practice if "overdue" in one.question]
        assert (set(lessons(run)), set(lessons(run, "deleted"))) == ({"troubled", "pricey"}, {"overdue"})


def test_an_edited_lesson_rewrites_all_that_used_its_old_meaning(train):
    first = train()
    lesson = lessons(first)["overdue"]
    # A typo must not reach the rows.
    rft.Memory.open(first.folder.path).edit(lesson.id, lesson='"overdue" means dayz > 30')
    assert_rows_stand(first, train("typo", from_run=first.folder.path, practice__count=8), "dayz")
    rft.Memory.open(first.folder.path).edit(lesson.id, lesson='"overdue" means days > 30')
    # One row with the word is in the new data, and the other only in the earlier run's.
    run = train("second", asked=[TRAIN[0], *questions("loans at Market")], from_run=first.folder.path)

    stored = rft.Memory.open(run.folder.path).lessons()
    rows = [one for split in ("train", "eval") for one in run.folder.split(split)]
    taught = [getattr(row, "chosen", None) or row.completion for job in run.jobs for row in job]
    for texts in (
        [one.answer for one in rows],
        [text for one in stored for text in (one.answer, one.response)],
        [one.response for one in run.folder.all_practice()],
        [turns[0]["content"] for turns in taught],
    ):
        assert set(re.findall(r"days > \d+", " ".join(texts))) == {"days > 30"}
    assert lessons(run)["overdue"].id == lesson.id
    assert (
        'The answers of 5 rows now follow your lesson: "overdue" means days > 30'
        in run.folder.data_notes.read_text()
    )


def test_expected_rows_cannot_follow_an_edit_and_the_user_is_told(train):
    settings = {"by_rows": True, "sampling__n": 4, "practice__count": 8}
    first = train(**settings)
    rft.Memory.open(first.folder.path).edit(lessons(first)["overdue"].id, lesson='"overdue" means days > 30')
    assert_rows_stand(first, train("second", from_run=first.folder.path, **settings), "days > 30")


def assert_rows_stand(first, second, edit):
    before, after = ([one.answer for one in run.folder.split("train")] for run in (first, second))
    assert before == after
    assert not [one for one in second.folder.all_practice() if edit in one.response]
    notes = second.folder.data_notes.read_text()
    assert re.search(r"The answers of 5 rows, such as \S*train.csv:2, cannot be made", notes)


def test_a_question_that_an_earlier_run_practised_is_not_measured(train, tmp_path):
    first = train()
    practised, new = (
        next(first.folder.all_practice()).question,
        "How many pricey loans at Market are there, please?",
    )
    held_out = write_rows(
        tmp_path / "more.csv", [(one, "SELECT COUNT(*) FROM loans") for one in (practised, new)]
    )
    run = train("second", from_run=first.folder.path, data__eval=held_out, practice__count=0)

    measured = [one.question for one in run.folder.split("eval")]
    assert new in measured and practised not in measured
