"""A purged lesson is gone from the whole run folder, and the run still works."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rft
from rft import Memory
from rft.cli import main
from rft.core.types import Lesson
from rft.loop.context import PROBLEMS_PER_PART
from rft.memory.records import Entry
from rft.runs.purging import purge
from rft.runs.purging.traces import MARK, Traces
from rft.runs.store.damage import EVERYTHING, refuse_damage
from rft.runs.store.folder import RunFolder
from tests.diagnosis.known import write_jsonl
from tests.scripted import ScriptedPolicy, copies_nearest_case, topic_rows, writes_true_lesson
from tests.tiny import save_picture

pytestmark = pytest.mark.from_base_model
OLD = Path(__file__).parents[1] / "fixtures" / "format1-late"


def holders(folder, *texts):
    spellings = [one.encode() for text in texts for one in (text, json.dumps(text)[1:-1])]
    files = (path for path in folder.rglob("*") if path.is_file())
    return [str(path) for path in files if any(one in path.read_bytes() for one in spellings)]


def advising():
    def reflect(request, rng):
        return f"{writes_true_lesson(request, rng)} Mind the tälé number {rng.getrandbits(40)}."

    return ScriptedPolicy(copies_nearest_case, reflect)


def test_a_case_takes_along_the_lesson_that_was_written_on_it(scripted_run):
    run = RunFolder(scripted_run(rounds=1, method="memory_only").run_dir)
    memory = Memory.open(run.path)
    written = next(one for one in memory.lessons() if one.lesson)
    case = next(one for one in memory.lessons() if one.question == written.question and not one.lesson)
    assert not purge(memory, [case.id]).also_in
    assert not holders(run.path, written.question, written.lesson)


def test_it_is_gone_from_a_run_and_its_successor_and_both_go_on(scripted_run, tmp_path):
    shown = {"task": "exact", "memory.written": True, "pairs.prompt": "with_lessons", "rounds": 1}
    first = RunFolder(scripted_run(advising(), **shown).run_dir)
    lesson = next(one for one in Memory.open(first.path).lessons() if one.lesson and one.uses)
    second = RunFolder(
        scripted_run(advising(), from_run=first.path, run_dir=tmp_path / "next", **shown).run_dir
    )
    texts = lesson.question, lesson.lesson
    for run in (first, second):
        (run.path / "notes.txt").write_text(f"Look at: {lesson.question}!")
        assert len(holders(run.path, *texts)) > 5
        figures, problems = run.summary.read().eval, len(list(run.split("train")))
        assert Memory.open(run.path).purge(lesson.id[:10]) == [lesson.id]
        assert not holders(run.path, *texts)
        assert (run.path / "notes.txt").read_text() == f"Look at: {MARK}!"
        assert (run.summary.read().eval, len(list(run.split("train")))) == (figures, problems - 1)
        refuse_damage(run, EVERYTHING)
        assert main(["report", str(run.path)]) == 0
        assert main(["export", str(run.path), "--as", "pairs", "--to", f"{run.path}-pairs"]) == 0
        assert main(["resume", str(run.path), "rounds=2"]) == 0
        assert not holders(run.path, *texts) and not holders(Path(f"{run.path}-pairs"), MARK)
        assert Memory.open(run.path).purge(lesson.id) == [lesson.id]


def test_a_correction_goes_with_its_feedback_and_its_logged_answers(scripted_run):
    run = RunFolder(scripted_run(rounds=1).run_dir)
    question = 'Is "Zoë" <b>\nbroke?'
    with pytest.warns(UserWarning):
        rft.load(run.path, arm="memory").remember(question, answer="loan", lesson="She owes 4,711 crowns.")
    (run.path / "served").mkdir(exist_ok=True)
    with closing(sqlite3.connect(run.path / "served" / "any.db", isolation_level=None)) as log:
        log.executescript("PRAGMA journal_mode = WAL; CREATE TABLE log (record TEXT)")
        rows = [
            {"question": question},
            {"question": "Who?", "response": "she owes  4,711 crowns."},
            {"question": "Hi"},
        ]
        log.executemany("INSERT INTO log VALUES (?)", [[json.dumps(row)] for row in rows])
        memory, data = Memory.open(run.path), run.split("train").path.read_bytes()
        memory.purge(memory.lessons()[-1].id)
        assert not holders(run.path, "broke?", "4,711")
        assert log.execute("SELECT * FROM log").fetchall() == [(json.dumps(rows[-1]),)]
    assert run.feedback.all() == [] and run.split("train").path.read_bytes() == data


def test_an_image_goes_unless_another_problem_shows_it(scripted_run, tiny_model, tmp_path):
    pictures = [save_picture(tmp_path / f"{i}.png", (12 * i, 0, 0)) for i in range(21)]
    rows = [
        {"question": "What is it?", "answer": label, "images": [pictures[i], pictures[20]]}
        for i, (_, label) in enumerate(topic_rows(20))
    ]
    keys = {"data.train": write_jsonl(tmp_path / "train.jsonl", rows[:12]), "method": "memory_only"}
    keys["data.eval"] = write_jsonl(
        tmp_path / "eval.jsonl", [row | {"images": row["images"][:1]} for row in rows[12:16]]
    )
    keys["data.validation"] = write_jsonl(
        tmp_path / "v.jsonl", [row | {"images": row["images"][:1]} for row in rows[16:]]
    )
    run = RunFolder(scripted_run(rounds=1, model__name=tiny_model("idefics3"), **keys).run_dir)
    memory, before = Memory.open(run.path), len(list(run.split("train")))
    lesson = memory.lessons()[0]
    done = purge(memory, [lesson.id])
    assert [bool(list(run.path.rglob(Path(image).name))) for image in lesson.images] == [False, True]
    assert len(list(run.split("train"))) == before - 1 and "stays with them" in done.lines()[1]
    refuse_damage(run, EVERYTHING)


def test_a_purge_that_is_interrupted_leaves_a_run_that_opens_and_can_be_finished(scripted_run, monkeypatch):
    from rft.runs.purging.files import erase_traces

    run = RunFolder(scripted_run(advising(), rounds=1).run_dir)
    lesson = Memory.open(run.path).lessons()[0]

    def once(path, traces):
        erase_traces(path, traces)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rft.runs.purging.erase_traces", once)
        Memory.open(run.path).purge(lesson.id)
    refuse_damage(run, EVERYTHING)
    with run.locked(), pytest.raises(rft.InputError, match="Another process"):
        Memory.open(run.path).purge(lesson.id)
    Memory.open(run.path).purge(lesson.id)
    assert not holders(run.path, lesson.question)
    assert main(["resume", str(run.path), "rounds=2"]) == 0


def test_a_run_that_stopped_inside_a_stage_goes_on_without_the_problem(scripted_run, monkeypatch, tmp_path):
    run, policy = RunFolder(tmp_path / "run"), advising()
    generate = policy.generate

    def stopping(requests):
        if any(run.round(2).path.rglob("*.parts")):
            raise KeyboardInterrupt
        return generate(requests)

    monkeypatch.setitem(PROBLEMS_PER_PART, "transformers", 8)
    policy.generate = stopping
    with pytest.raises(KeyboardInterrupt):
        scripted_run(policy, rounds=2)
    lesson = Memory.open(run.path).lessons()[0]
    Memory.open(run.path).purge(lesson.id)
    policy.generate = generate
    assert main(["resume", str(run.path)]) == 0
    assert {one.example_id for one in run.round(2).attempts} == {one.id for one in run.split("train")}
    assert not holders(run.path, lesson.question)


@pytest.mark.parametrize("name", ["answers", "next", "waves", "stopped", "export"])
def test_a_folder_of_an_earlier_release_is_purged_too(tmp_path, name):
    run = RunFolder(shutil.copytree(OLD / name, tmp_path / name))
    memory = Memory.open(run.path)
    for lesson in (memory.lessons()[0], memory.lessons()[-1]):
        done = purge(memory, [lesson.id])
        assert bool(holders(run.path, lesson.question)) <= bool(done.also_in)
    if name != "export":
        assert not list(run.path.rglob("probe.json"))
        refuse_damage(run, EVERYTHING)
        assert main(["report", str(run.path)]) == 0


@given(
    st.text(st.characters(categories=("L", "N", "P", "S", "Zs")), min_size=8).filter(
        lambda text: len(text.strip()) > 8
    )
)
def test_a_response_that_quotes_the_lesson_loses_the_words_and_the_tokens(words):
    traces = Traces(["a"], [Entry(Lesson(id="a", question="?", lesson=words))], {}, ())
    cleaned = traces.row({"response": f"\n{words.strip()}\n", "token_ids": [1], "grade": {}})
    assert (cleaned["response"], "token_ids" in cleaned) == (f"\n{MARK}\n", False) and cleaned["grade"][
        "doubt"
    ]


def test_a_short_answer_spoils_no_other_record():
    traces = Traces(
        ["a"], [Entry(Lesson(id="a", question="Well?", lesson="", answer="correct", response="7"))], {}, ()
    )
    other = {"example_id": "b", "response": "7 is incorrect", "grade": {"verdict": "correct"}}
    assert traces.row(other) == other
